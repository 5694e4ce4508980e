#include "cold.h"

#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/ProfileSummaryInfo.h"
#include "llvm/IR/InstIterator.h"

using namespace llvm;

namespace compiler_opt {

/// Where a few loops take nearly all of a run, LLVM's threshold for cold is as
/// high as that for hot. So a count must also be far from hot.
static bool isRare(uint64_t Count, const ProfileSummaryInfo &Profile) {
  constexpr uint64_t Margin = 100;
  return Profile.isColdCount(Count) &&
         !Profile.isHotCount(SaturatingMultiply(Count, Margin));
}

StringSet<> coldFunctions(Module &M, PassBuilder &Builder) {
  StringSet<> Cold;
  const ProfileSummaryInfo Profile(M);
  if (!Profile.hasProfileSummary())
    return Cold;
  // Some passes use an analysis only if it is cached, so these are kept apart
  // from the pipeline's.
  FunctionAnalysisManager Apart;
  Builder.registerFunctionAnalyses(Apart);
  SmallVector<const Function *> CalledOften;
  for (Function &F : M) {
    if (F.isDeclaration() || !F.getEntryCount())
      continue;
    BlockFrequencyInfo &Blocks = Apart.getResult<BlockFrequencyAnalysis>(F);
    // The entry's count is not enough: `main` is entered once, whatever its
    // loops do. Nor is the `cold` attribute, which may be a programmer's guess.
    bool Rare = F.hasName() && !F.hasFnAttribute(Attribute::Hot);
    for (const BasicBlock &Block : F) {
      const auto Runs = Blocks.getBlockProfileCount(&Block);
      Rare &= Runs && isRare(*Runs, Profile);
      for (const Instruction &I : Block) {
        const auto *Call = dyn_cast<CallBase>(&I);
        // With samples, a call has a count of its own.
        const auto Calls =
            Call ? Profile.getProfileCount(*Call, &Blocks) : std::nullopt;
        if (!Calls || isRare(*Calls, Profile))
          continue;
        Rare = false;
        if (const Function *Callee = Call->getCalledFunction())
          CalledOften.push_back(Callee);
      }
    }
    if (Rare)
      Cold.insert(F.getName());
    Apart.clear();
  }
  // A callee's own counts can miss such a call: the profiled program may have
  // run a library's copy of it, or no sample fell in it. LLVM may yet inline it
  // there, with all that it calls.
  while (!CalledOften.empty())
    if (const Function *F = CalledOften.pop_back_val();
        Cold.erase(F->getName()))
      for (const Instruction &I : instructions(F))
        if (const auto *Call = dyn_cast<CallBase>(&I);
            Call && Call->getCalledFunction())
          CalledOften.push_back(Call->getCalledFunction());
  return Cold;
}

} // namespace compiler_opt
