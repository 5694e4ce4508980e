#include "round.h"
#include "advisor.h"
#include "merge.h"

#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Transforms/IPO/Inliner.h"

using namespace llvm;

namespace compiler_opt {
namespace {

/// Runs function passes on the functions that are optimised for size.
struct ForSizePass : PassInfoMixin<ForSizePass> {
  ForSizePass(FunctionPassManager Passes, InlineParams Params)
      : Passes(std::move(Passes)), Params(Params) {}

  PreservedAnalyses run(Function &F, FunctionAnalysisManager &FAM) {
    return wantsSize(F, Params) ? Passes.run(F, FAM) : PreservedAnalyses::all();
  }

  FunctionPassManager Passes;
  InlineParams Params;
};

struct MergePass : PassInfoMixin<MergePass> {
  MergePass(Session &Run, InlineParams Params) : Run(Run), Params(Params) {}

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    StackRule &Stack = Run.stateOf(M, Phase::FullLink).Stack;
    mergeIdentical(
        M, [&](const Function &F) { return wantsSize(F, Params); },
        [&](Function &Kept, Function &Twin) { Stack.recordMerge(Kept, Twin); });
    return PreservedAnalyses::none();
  }

  Session &Run;
  InlineParams Params;
};

/// The link's own inliner simplifies nothing between decisions, and counts the
/// calls of identical functions apart. This one does better on both counts.
struct RoundPass : PassInfoMixin<RoundPass> {
  RoundPass(Session &Run, InlineParams Params) : Run(Run), Params(Params) {}

  ForSizePass simplification() {
    return {Run.Builder.buildFunctionSimplificationPipeline(
                OptimizationLevel::Oz, ThinOrFullLTOPhase::FullLTOPreLink),
            Params};
  }

  ModuleInlinerWrapperPass inliner() {
    constexpr unsigned Devirtualisations = 4; // as in a compile
    ModuleInlinerWrapperPass Inliner(
        Params, /*MandatoryFirst=*/false,
        {ThinOrFullLTOPhase::FullLTOPostLink, InlinePass::CGSCCInliner},
        InliningAdvisorMode::Default, Devirtualisations);
    Run.add(Inliner.getPM(), "function-attrs");
    Inliner.getPM().addPass(createCGSCCToFunctionPassAdaptor(
        simplification(), /*EagerlyInvalidate=*/true, /*NoRerun=*/true));
    Run.add(Inliner.getPM(),
            "function-attrs,function(require<should-not-run-function-passes>)");
    return Inliner;
  }

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &MAM) {
    auto ForSize = [&](const Function &F) {
      return !F.isDeclaration() && wantsSize(F, Params);
    };
    if (none_of(M, ForSize))
      return PreservedAnalyses::all();
    ModulePassManager Start, Passes;
    Run.add(Start, "globaldce");
    Start.run(M, MAM);
    StackRule &Stack = Run.stateOf(M, Phase::FullLink).Stack;
    for (Function &F : make_filter_range(M, ForSize))
      Stack.recordChange(F);

    Run.add(Passes, "constmerge");
    Passes.addPass(MergePass(Run, Params));
    Run.add(Passes, "globaldce,require<globals-aa>,function(invalidate<aa>),"
                    "require<profile-summary>");
    Passes.addPass(inliner());
    Run.add(Passes, "function(invalidate<should-not-run-function-passes>),"
                    "invalidate<globals-aa>");
    const SaveAndRestore During(Run.InRound, true);
    Passes.run(M, MAM);
    return PreservedAnalyses::none();
  }

  Session &Run;
  InlineParams Params;
};

} // namespace

void addLinkRound(Session &Run, ModulePassManager &Link,
                  OptimizationLevel Level) {
  // Below -O2 a link does not inline.
  if (Level.getSpeedupLevel() >= 2 && model().LinkRound)
    Link.addPass(RoundPass(Run, getInlineParams(Level.getSpeedupLevel(), 0)));
}

} // namespace compiler_opt
