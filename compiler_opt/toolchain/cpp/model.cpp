#include "model.h"

#include "llvm/Support/CommandLine.h"

#include <cstdio>
#include <cstdlib>

using namespace llvm;

namespace compiler_opt {

void fail(const std::string &Message) {
  std::fprintf(stderr, "error: compiler-opt plugin: %s\n", Message.c_str());
  std::_Exit(1);
}

namespace {

template <typename T> ArrayRef<T> table(Reader &R) {
  const Span<T> Items = R.array<T>();
  return {Items.data(), Items.size()};
}

/// LLVM stops inlining in a module whose IR has doubled. It does not count
/// inline functions as gone once inlined, so a good policy can get there.
cl::opt<float> *growthOption() {
  static cl::Option *const Found =
      cl::getRegisteredOptions().lookup("ml-advisor-size-increase-threshold");
  return static_cast<cl::opt<float> *>(Found);
}

/// How many trailing path components two paths share.
unsigned sharedTail(StringRef A, StringRef B) {
  unsigned Shared = 0;
  while (!A.empty() && !B.empty()) {
    size_t I = A.rfind('/') + 1, J = B.rfind('/') + 1; // npos wraps to 0
    if (A.substr(I) != B.substr(J))
      break;
    ++Shared;
    A = A.take_front(I ? I - 1 : 0);
    B = B.take_front(J ? J - 1 : 0);
  }
  return Shared;
}

} // namespace

Model::Model(StringRef Bytes) {
  Reader R(Bytes);
  KnowsPhases = R.number();
  for (Mode &InPhase : Modes)
    InPhase = Mode(R.number());
  LinkRound = R.number();
  ColdOnly = R.number();
  GrowthLimit = R.number();
  MaxFrameGrowth = R.number();
  read(R);
  Programs.resize(R.number());
  for (auto &Census : Programs)
    Census = table<Facts>(R);
  Sources.resize(R.number());
  for (Source &S : Sources) {
    S.Path = R.text();
    S.Program = R.number();
    S.Overrides = table<Override>(R);
  }
}

/// Null if no source ends like `Path`, or if several do so equally.
const Model::Source *Model::closest(StringRef Path, bool OfLink) const {
  const Source *Best = nullptr;
  unsigned BestShared = 0;
  for (const Source &S : Sources) {
    StringRef Recorded = S.Path;
    if (Recorded.consume_front(LinkPrefix) != OfLink)
      continue;
    unsigned Shared = Recorded == Path ? ~0u : sharedTail(Recorded, Path);
    if (Shared > BestShared)
      Best = &S, BestShared = Shared;
    else if (Shared == BestShared)
      Best = nullptr;
  }
  return Best;
}

SourceTables Model::tablesFor(StringRef Path) const {
  const bool OfLink = Path.consume_front(LinkPrefix);
  const Source *Best = closest(Path, OfLink);
  SourceTables Tables;
  if (Best)
    Tables.Overrides = Best->Overrides;
  if (!Best || Best->Program >= Programs.size())
    Best = closest(Path, !OfLink); // a file is in one program in every phase
  if (Programs.size() == 1)
    Tables.Census = Programs.front(); // a new file of the only program
  else if (Best && Best->Program < Programs.size())
    Tables.Census = Programs[Best->Program];
  return Tables;
}

float growthLimit() { return growthOption() ? growthOption()->getValue() : 2; }

const Model &model() {
  static const Model Loaded = [] {
    Model Read(settings().ModelBytes);
    if (cl::Option *Limit = growthOption();
        Limit && !Limit->getNumOccurrences())
      Limit->addOccurrence(0, Limit->ArgStr, std::to_string(Read.GrowthLimit));
    if (!growthOption() && Read.GrowthLimit != growthLimit())
      std::fprintf(stderr,
                   "warning: compiler-opt plugin: this LLVM's limit on growth "
                   "cannot be set, so inlining stops once a module's IR has "
                   "doubled, not at the policy's factor of %s. Code may be "
                   "larger.\n",
                   std::to_string(Read.GrowthLimit).c_str());
    return Read;
  }();
  return Loaded;
}

} // namespace compiler_opt
