#include "session.h"
#include "survey.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;

namespace compiler_opt {

static std::string sourceOf(const Module &M, Phase Now) {
  const bool Apart = isLink(Now) && model().KnowsPhases;
  return (Apart ? LinkPrefix.str() : "") + M.getSourceFileName();
}

ModuleState::ModuleState(Module &M, Phase Now)
    : M(M), Now(Now), Source(sourceOf(M, Now)),
      Tables(model().tablesFor(Source)), Stack(M, model().MaxFrameGrowth),
      Random(settings().Seed) {
  if (!settings().LogPath.empty())
    Logged.emplace();
}

ModuleState::~ModuleState() {
  if (Logged && Known)
    Logged->write(settings().LogPath, Source, Now, *Known);
}

Functions &ModuleState::functions() {
  // The module of a full link is the whole program, and its own best census.
  const bool Whole = Now == Phase::FullLink && model().KnowsPhases;
  if (!Known)
    survey(M, Known.emplace(M, Whole ? ArrayRef<Facts>() : Tables.Census));
  return *Known;
}

ModuleState &Session::stateOf(Module &M, Phase Now) {
  if (!State || &State->M != &M || State->Now != Now)
    State.emplace(M, Now);
  return *State;
}

void Session::inlinePlainly(Module &Copy, ThinOrFullLTOPhase When) {
  const SaveAndRestore Plainly(Replaying, true);
  LoopAnalysisManager LAM;
  FunctionAnalysisManager FAM;
  CGSCCAnalysisManager CGAM;
  ModuleAnalysisManager MAM;
  Builder.registerModuleAnalyses(MAM);
  Builder.registerCGSCCAnalyses(CGAM);
  Builder.registerFunctionAnalyses(FAM);
  Builder.registerLoopAnalyses(LAM);
  Builder.crossRegisterProxies(LAM, FAM, CGAM, MAM);
  ModulePassManager Passes;
  Passes.addPass(Builder.buildInlinerPipeline(Level, When));
  add(Passes, "deadargelim,globalopt,elim-avail-extern,"
              "function(lower-constant-intrinsics,simplifycfg),globaldce");
  Passes.run(Copy, MAM);
}

} // namespace compiler_opt
