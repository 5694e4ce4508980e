// Release mode without a build of LLVM: its own MLInlineAdvisor and
// ReleaseModeModelRunner around the AOT object, as getReleaseModeAdvisor joins
// them. Nothing of the policy's own plugin is used, so each tests the other.
#include "compiled_model.h"

#include "llvm/Analysis/InlineModelFeatureMaps.h"
#include "llvm/Analysis/MLInlineAdvisor.h"
#include "llvm/Analysis/ReleaseModeModelRunner.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

using namespace llvm;

// The factory is not handed the module's analyses.
static thread_local ModuleAnalysisManager *ModuleAnalyses;

static InlineAdvisor *factory(Module &M, FunctionAnalysisManager &FAM,
                              InlineParams Params, InlineContext Context) {
  auto MakeRunner = [&M](const std::vector<TensorSpec> &Features) {
    return std::make_unique<
        ReleaseModeModelRunner<compiler_opt::CompiledModel>>(
        M.getContext(), Features, DecisionName);
  };
  auto Default =
      std::make_shared<DefaultInlineAdvisor>(M, FAM, Params, Context);
  auto Heuristic = [Default](CallBase &CB) {
    std::unique_ptr<InlineAdvice> Given = Default->getAdvice(CB);
    Given->recordUnattemptedInlining();
    return Given->isInliningRecommended();
  };
#if LLVM_VERSION_MAJOR >= 22
  return new MLInlineAdvisor(M, *ModuleAnalyses, MakeRunner, Heuristic);
#else
  return new MLInlineAdvisor(M, *ModuleAnalyses, MakeRunner(FeatureMap),
                             Heuristic);
#endif
}

extern "C" __attribute__((visibility("default"))) PassPluginLibraryInfo
llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "compiler-opt-release", LLVM_VERSION_STRING,
          [](PassBuilder &Builder) {
            Builder.registerAnalysisRegistrationCallback(
                [](ModuleAnalysisManager &MAM) {
                  ModuleAnalyses = &MAM;
                  MAM.registerPass(
                      [] { return PluginInlineAdvisorAnalysis(factory); });
                });
          }};
}
