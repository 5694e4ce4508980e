#include "knobs.h"
#include "model.h"
#include "traits.h"

#include "llvm/Support/CommandLine.h"

#include <mutex>

using namespace llvm;

namespace compiler_opt {

void PassPolicy::read(Reader &R) {
  if (!(Active = R.number()))
    return;
  Survey = R.number();
  Trusted = R.number();
  All.resize(R.number());
  for (Knob &K : All)
    K = {Stage(R.number()), Action(R.number()), R.number(),
         R.text(),          R.text(),           R.text()};
  for (const uint32_t Index : R.array<uint32_t>())
    Everywhere.push_back(&All[Index]);
  Rows = R.array<Row>();
  Outputs = R.array<uint32_t>();
  Chooser.read(R);
  for (const Input &I : Chooser.Inputs) {
    Columns.push_back(find(traitNames(), StringRef(I.Name)) -
                      traitNames().begin());
    if (Columns.back() == traitNames().size())
      fail("the policy wants feature '" + std::string(I.Name) +
           "' of a function, which the plugin does not supply");
  }
}

std::optional<Knobs> PassPolicy::entryFor(uint64_t Key,
                                          uint32_t Fingerprint) const {
  std::optional<Knobs> Found;
  for (const Row &R : lookup(ArrayRef(Rows.data(), Rows.size()), Key))
    if (R.Fingerprint == Fingerprint) {
      if (!Found)
        Found.emplace();
      if (R.Index < All.size())
        Found->push_back(&All[R.Index]);
    }
  return Found;
}

Knobs PassPolicy::predict(ArrayRef<float> Traits) const {
  Knobs Chosen;
  if (!Outputs.size())
    return Chosen;
  std::vector<float> Inputs;
  for (const size_t Column : Columns)
    Inputs.push_back(Traits[Column]);
  for (const auto &[Score, Index] : zip(Chooser.scores(Inputs.data()), Outputs))
    if (Score > 0)
      Chosen.push_back(&All[Index]);
  return Chosen;
}

/// Null if this LLVM has no such option, or if it has been set.
static cl::Option *setOption(const Knob &K) {
  cl::Option *Found = cl::getRegisteredOptions().lookup(K.Name);
  if (!Found || Found->getNumOccurrences())
    return nullptr;
  Found->addOccurrence(0, Found->ArgStr, K.Value);
  return Found;
}

void switchOptions(const Knobs &Wanted) {
  static thread_local Knobs Asked;
  static thread_local SmallVector<cl::Option *, 4> Changed;
  if (Asked == Wanted)
    return;
  while (!Changed.empty())
    Changed.pop_back_val()->reset();
  for (const Knob *K : Asked = Wanted)
    if (cl::Option *Option = setOption(*K))
      Changed.push_back(Option);
}

void fixOptions(const Knobs &Wanted) {
  static std::once_flag Once;
  std::call_once(Once, [&] {
    for (const Knob *K : Wanted)
      setOption(*K);
  });
}

} // namespace compiler_opt
