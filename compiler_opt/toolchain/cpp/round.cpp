#include "round.h"
#include "advisor.h"
#include "host.h"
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

using Filter = std::function<bool(const Function &)>;

/// Runs function passes on some functions only.
struct FilteredPass : PassBase<FilteredPass> {
  FilteredPass(FunctionPassManager Passes, Filter Wanted)
      : Passes(std::move(Passes)), Wanted(Wanted) {}

  PreservedAnalyses run(Function &F, FunctionAnalysisManager &FAM) {
    return Wanted(F) ? Passes.run(F, FAM) : PreservedAnalyses::all();
  }

  FunctionPassManager Passes;
  Filter Wanted;
};

struct MergePass : PassBase<MergePass> {
  MergePass(StackRule &Stack, Filter Wanted) : Stack(Stack), Wanted(Wanted) {}

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    if (linkHasLayoutScript())
      return PreservedAnalyses::all();
    mergeIdentical(M, Wanted, [&](Function &Kept, Function &Twin) {
      Stack.recordMerge(Kept, Twin);
    });
    return PreservedAnalyses::none();
  }

  StackRule &Stack;
  Filter Wanted;
};

/// The link's own inliner simplifies nothing between decisions, and counts the
/// calls of identical functions apart. This one does better on both counts.
struct RoundPass : PassBase<RoundPass> {
  RoundPass(Session &Run, InlineParams Params) : Run(Run), Params(Params) {}

  FilteredPass simplification(Filter Wanted) {
    return {Run.Builder.buildFunctionSimplificationPipeline(
                SizeLevel, ThinOrFullLTOPhase::FullLTOPreLink),
            Wanted};
  }

  ModuleInlinerWrapperPass inliner(Filter Wanted) {
    constexpr unsigned Devirtualisations = 4; // as in a compile
    ModuleInlinerWrapperPass Inliner(
        Params, /*MandatoryFirst=*/false,
        {ThinOrFullLTOPhase::FullLTOPostLink, InlinePass::CGSCCInliner},
        InliningAdvisorMode::Default, Devirtualisations);
    Run.add(Inliner.getPM(), "function-attrs");
    Inliner.getPM().addPass(createCGSCCToFunctionPassAdaptor(
        simplification(Wanted), /*EagerlyInvalidate=*/true, /*NoRerun=*/true));
    Run.add(Inliner.getPM(),
            "function-attrs,function(require<should-not-run-function-passes>)");
    return Inliner;
  }

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &MAM) {
    ModuleState &State = Run.stateOf(M, Phase::FullLink);
    const Filter Wanted = [&](const Function &F) {
      return !F.isDeclarationForLinker() && wantsSize(F, Params) &&
             !State.Protected.covers(F);
    };
    if (!model().LinkRound || none_of(M, Wanted))
      return PreservedAnalyses::all();
    ModulePassManager Start, Passes;
    Run.add(Start, "globaldce,inferattrs");
    Start.run(M, MAM);
    forbidNewLibraryCalls(M, MAM, [&](const Function &F) {
      return !F.isDeclaration() && wantsSize(F, Params);
    });
    StackRule &Stack = State.Stack;
    Stack.findOnlyCallers(M);
    for (Function &F : make_filter_range(M, Wanted))
      Stack.recordChange(F);

    // Merging comes before constants are passed into functions, which would
    // set the instances of a template apart.
    Run.add(Passes, "constmerge");
    Passes.addPass(MergePass(Stack, Wanted));
    Run.add(Passes,
            "globaldce,ipsccp,globalopt,deadargelim,require<globals-aa>,"
            "function(invalidate<aa>),require<profile-summary>");
    Passes.addPass(inliner(Wanted));
    Run.add(Passes, "function(invalidate<should-not-run-function-passes>),"
                    "invalidate<globals-aa>,deadargelim,globalopt,globaldce");
    // The link's own inliner follows, and gets true counts too.
    Passes.addPass(MergePass(Stack, Wanted));
    Run.add(Passes, "globaldce");
    const SaveAndRestore During(Run.InRound, true);
    Passes.run(M, MAM);
    return PreservedAnalyses::none();
  }

  Session &Run;
  InlineParams Params;
};

} // namespace

void addLinkStart(Session &Run, ModulePassManager &Link) {
  const OptimizationLevel Level = Run.Level;
  // Below -O2 a link does not inline.
  if (Level != OptimizationLevel::O0 && Level != OptimizationLevel::O1)
    Link.addPass(
        RoundPass(Run, paramsAt(Level == OptimizationLevel::O3 ? 3 : 2)));
}

} // namespace compiler_opt
