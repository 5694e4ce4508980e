#include "plain.h"
#include "hazards.h"
#include "model.h"

#include "llvm/Analysis/OptimizationRemarkEmitter.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/DiagnosticHandler.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;

namespace compiler_opt {
namespace {

thread_local PlainBuild *Recording = nullptr;

class RecordingAdvisor final : public InlineAdvisor {
public:
  RecordingAdvisor(Module &M, FunctionAnalysisManager &FAM, InlineParams Params,
                   InlineContext Context)
      : InlineAdvisor(M, FAM, Context), Default(M, FAM, Params, Context) {}

private:
  std::unique_ptr<InlineAdvice> getAdviceImpl(CallBase &CB) override {
    std::unique_ptr<InlineAdvice> Given = Default.getAdvice(CB);
    note(CB, Given->isInliningRecommended());
    return Given;
  }

  std::unique_ptr<InlineAdvice> getMandatoryAdvice(CallBase &CB,
                                                   bool Inline) override {
    if (Inline)
      note(CB, true);
    return InlineAdvisor::getMandatoryAdvice(CB, Inline);
  }

  static void note(const CallBase &CB, bool Inline) {
    const Function &Callee = *CB.getCalledFunction();
    PlainBuild::Edge &Edge =
        Recording->Calls[CB.getCaller()->getName()][Callee.getName()];
    Edge.Inlined.push_back(Inline);
    Edge.CopiedHazard |= Inline && hazardsIn(Callee);
  }

  DefaultInlineAdvisor Default;
};

/// The real build reports whatever there is to report.
struct Silence final : DiagnosticHandler {
  bool handleDiagnostics(const DiagnosticInfo &) override { return true; }
};

} // namespace

PlainBuild::PlainBuild(StringRef Bitcode, PassBuilder &Builder,
                       function_ref<ModulePassManager()> Pipeline) {
  const SaveAndRestore During(Recording, this);
  LLVMContext Apart;
  Apart.setDiagnosticHandler(std::make_unique<Silence>());
  Expected<std::unique_ptr<Module>> Copy =
      parseBitcodeFile({Bitcode, "plain"}, Apart);
  if (!Copy)
    fail("cannot copy the module: " + toString(Copy.takeError()));

  LoopAnalysisManager LAM;
  FunctionAnalysisManager FAM;
  CGSCCAnalysisManager CGAM;
  ModuleAnalysisManager MAM;
  // Registered first, these keep the real build's instrumentation out.
  auto Uninstrumented = [] { return PassInstrumentationAnalysis(); };
  LAM.registerPass(Uninstrumented);
  FAM.registerPass(Uninstrumented);
  CGAM.registerPass(Uninstrumented);
  MAM.registerPass(Uninstrumented);
  Builder.registerModuleAnalyses(MAM);
  Builder.registerCGSCCAnalyses(CGAM);
  Builder.registerFunctionAnalyses(FAM);
  Builder.registerLoopAnalyses(LAM);
  Builder.crossRegisterProxies(LAM, FAM, CGAM, MAM);
  Pipeline().run(**Copy, MAM);
  for (const GlobalValue &G : (*Copy)->global_values())
    if (!G.isDeclaration() || !G.use_empty())
      Survivors.insert(G.getName());
}

InlineAdvisor *PlainBuild::advisor(Module &M, FunctionAnalysisManager &FAM,
                                   InlineParams Params, InlineContext Context) {
  return new RecordingAdvisor(M, FAM, Params, Context);
}

bool PlainBuild::isRunning() { return Recording; }

std::string bitcodeOf(const Module &M) {
  std::string Bitcode;
  raw_string_ostream Out(Bitcode);
  WriteBitcodeToFile(M, Out, /*ShouldPreserveUseListOrder=*/true);
  return Bitcode;
}

} // namespace compiler_opt
