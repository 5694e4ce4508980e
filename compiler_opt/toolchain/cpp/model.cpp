#include "model.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MD5.h"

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

/// Whether `Recorded` is the name of this folder, or its hash.
bool standsFor(StringRef Recorded, StringRef Folder) {
  uint32_t Hash;
  return Recorded == Folder ||
         (Recorded.consume_front("#") && !Recorded.getAsInteger(16, Hash) &&
          Hash == uint32_t(MD5Hash(Folder)));
}

/// Twice the number of trailing components that the paths share, and one more
/// if those are all that `Recorded` has. policy/sources.py ranks them alike.
unsigned likeness(StringRef Recorded, StringRef Path) {
  auto Name = [](StringRef P) { return P.substr(P.rfind('/') + 1); };
  if (Name(Recorded) != Name(Path))
    return 0;
  SmallVector<StringRef> A, B;
  Recorded.split(A, '/');
  Path.split(B, '/');
  auto End =
      std::mismatch(A.rbegin(), A.rend(), B.rbegin(), B.rend(), standsFor);
  return 2 * (End.first - A.rbegin()) + (End.first == A.rend());
}

} // namespace

Model::Model(StringRef Bytes) {
  Reader R(Bytes);
  KnowsPhases = R.number();
  for (Mode &InPhase : Modes)
    InPhase = Mode(R.number());
  LinkRound = R.number();
  ColdOnly = R.number();
  Rules = R.number();
  Placed = table<uint64_t>(R);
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
  Passes.read(R);
}

/// Null if no source ends like `Path`, or if several do so equally.
const Model::Source *Model::closest(StringRef Path, bool OfLink) const {
  const Source *Best = nullptr;
  unsigned BestShared = 0;
  for (const Source &S : Sources) {
    StringRef Recorded = S.Path;
    if (Recorded.consume_front(LinkPrefix) != OfLink)
      continue;
    unsigned Shared = likeness(Recorded, Path);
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

const Model &model() {
  static const Model Loaded = [] {
    Model Read(settings().ModelBytes);
    if (cl::Option *Limit = growthOption();
        Limit && !Limit->getNumOccurrences())
      Limit->addOccurrence(0, Limit->ArgStr, std::to_string(Read.GrowthLimit));
    constexpr unsigned LlvmsOwnLimit = 2;
    if (!growthOption() && Read.GrowthLimit != LlvmsOwnLimit)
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
