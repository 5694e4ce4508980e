#include "round.h"
#include "advisor.h"
#include "merge.h"
#include "pass.h"

#include "llvm/Config/llvm-config.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Transforms/IPO/Inliner.h"

using namespace llvm;

namespace compiler_opt {
namespace {

#if LLVM_VERSION_MAJOR >= 23 // where only a function's attributes ask for size
const OptimizationLevel SizeLevel = OptimizationLevel::O2;
InlineParams paramsAt(unsigned Level) {
  return getInlineParamsFromOptLevel(Level);
}
#else
const OptimizationLevel &SizeLevel = OptimizationLevel::Oz;
InlineParams paramsAt(unsigned Level) { return getInlineParams(Level, 0); }
#endif

/// Runs function passes on the functions that are optimised for size.
struct ForSizePass : PassBase<ForSizePass> {
  ForSizePass(FunctionPassManager Passes, InlineParams Params)
      : Passes(std::move(Passes)), Params(Params) {}

  PreservedAnalyses run(Function &F, FunctionAnalysisManager &FAM) {
    return wantsSize(F, Params) ? Passes.run(F, FAM) : PreservedAnalyses::all();
  }

  FunctionPassManager Passes;
  InlineParams Params;
};

struct MergePass : PassBase<MergePass> {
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
struct RoundPass : PassBase<RoundPass> {
  RoundPass(Session &Run, InlineParams Params) : Run(Run), Params(Params) {}

  ForSizePass simplification() {
    return {Run.Builder.buildFunctionSimplificationPipeline(
                SizeLevel, ThinOrFullLTOPhase::FullLTOPreLink),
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
      return !F.isDeclarationForLinker() && wantsSize(F, Params);
    };
    if (none_of(M, ForSize))
      return PreservedAnalyses::all();
    ModulePassManager Start, Passes;
    Run.add(Start, "globaldce");
    Start.run(M, MAM);
    StackRule &Stack = Run.stateOf(M, Phase::FullLink).Stack;
    for (Function &F : make_filter_range(M, ForSize))
      Stack.recordChange(F);

    // Merging comes before constants are passed into functions, which would
    // set the instances of a template apart.
    Run.add(Passes, "inferattrs,constmerge");
    Passes.addPass(MergePass(Run, Params));
    Run.add(Passes,
            "globaldce,ipsccp,globalopt,deadargelim,require<globals-aa>,"
            "function(invalidate<aa>),require<profile-summary>");
    Passes.addPass(inliner());
    Run.add(Passes, "function(invalidate<should-not-run-function-passes>),"
                    "invalidate<globals-aa>,deadargelim,globalopt,globaldce");
    // The link's own inliner follows, and gets true counts too.
    Passes.addPass(MergePass(Run, Params));
    Run.add(Passes, "globaldce");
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
  if (Level != OptimizationLevel::O0 && Level != OptimizationLevel::O1 &&
      model().LinkRound)
    Link.addPass(
        RoundPass(Run, paramsAt(Level == OptimizationLevel::O3 ? 3 : 2)));
}

} // namespace compiler_opt
