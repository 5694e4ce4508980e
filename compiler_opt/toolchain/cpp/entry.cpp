// What clang and lld call when they load the plugin.
#include "advisor.h"
#include "lifetimes.h"
#include "model.h"
#include "round.h"
#include "session.h"
#include "skipping.h"

#include "llvm/Config/llvm-config.h"
#include "llvm/Passes/PassBuilder.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

using namespace llvm;

extern "C" __attribute__((weak)) void LLVMGetVersion(unsigned *, unsigned *,
                                                     unsigned *);

// The factory is a plain function, and ThinLTO runs one pipeline on each
// thread.
static thread_local std::weak_ptr<compiler_opt::Session> CurrentSession;

static InlineAdvisor *factory(Module &M, FunctionAnalysisManager &FAM,
                              InlineParams Params, InlineContext Context) {
  return compiler_opt::makeAdvisor(CurrentSession.lock(), M, FAM, Params,
                                   Context);
}

/// The callbacks own the session, so it ends with the pipeline's builder.
static void registerCallbacks(PassBuilder &Builder) {
  auto Run = std::make_shared<compiler_opt::Session>(Builder);
  Builder.registerAnalysisRegistrationCallback(
      [Run](ModuleAnalysisManager &MAM) {
        CurrentSession = Run;
        if (!compiler_opt::PlainBuild::isRunning())
          Run->Analyses = &MAM;
        MAM.registerPass([] { return PluginInlineAdvisorAnalysis(factory); });
      });
  Builder.registerPipelineEarlySimplificationEPCallback(
      [Run](ModulePassManager &, OptimizationLevel Level, auto...) {
        Run->Level = Level;
      });
  compiler_opt::watchPasses(Run);
  Builder.registerOptimizerLastEPCallback(
      [Run](ModulePassManager &MPM, auto...) {
        if (compiler_opt::PlainBuild::isRunning())
          return;
        compiler_opt::addSkipping(MPM);
        compiler_opt::addLastPasses(*Run, MPM);
        compiler_opt::addSlotSharing(MPM);
      });
  Builder.registerFullLinkTimeOptimizationEarlyEPCallback(
      [Run](ModulePassManager &MPM, OptimizationLevel Level) {
        Run->Level = Level;
        if (!compiler_opt::PlainBuild::isRunning())
          compiler_opt::addLinkStart(*Run, MPM);
      });
  Builder.registerFullLinkTimeOptimizationLastEPCallback(
      [Run](ModulePassManager &MPM, OptimizationLevel) {
        compiler_opt::addLastPasses(*Run, MPM);
        compiler_opt::addSlotSharing(MPM);
      });
}

// The build makes every reference to LLVM weak, so that the plugin loads into
// any version far enough to get here.
static void refuseOtherVersions() {
  const std::string Built = std::to_string(LLVM_VERSION_MAJOR);
  void *volatile Symbol = &PluginInlineAdvisorAnalysis::Key;
  if (!Symbol)
    compiler_opt::fail("this compiler does not export LLVM " + Built +
                       "'s symbols to plugins");
  unsigned Major = LLVM_VERSION_MAJOR, Minor, Patch;
  if (LLVMGetVersion)
    LLVMGetVersion(&Major, &Minor, &Patch);
  if (Major != LLVM_VERSION_MAJOR)
    compiler_opt::fail(
        "built for LLVM " + Built + " but loaded into LLVM " +
        std::to_string(Major) +
        "\n  Fix: compiler-opt plugin POLICY --clang THIS_CLANG --out FILE");
}

extern "C" __attribute__((visibility("default"))) PassPluginLibraryInfo
llvmGetPassPluginInfo() {
  refuseOtherVersions();
  return {LLVM_PLUGIN_API_VERSION, "compiler-opt", LLVM_VERSION_STRING,
          registerCallbacks};
}
