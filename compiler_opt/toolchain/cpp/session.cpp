#include "session.h"
#include "survey.h"

using namespace llvm;

namespace compiler_opt {

/// LLVM's names for the phases, in the order of `Phase`.
static constexpr ThinOrFullLTOPhase LtoPhases[] = {
    ThinOrFullLTOPhase::None, ThinOrFullLTOPhase::ThinLTOPreLink,
    ThinOrFullLTOPhase::ThinLTOPostLink, ThinOrFullLTOPhase::FullLTOPreLink,
    ThinOrFullLTOPhase::FullLTOPostLink};

Phase phaseOf(ThinOrFullLTOPhase Given) {
  return Phase(find(LtoPhases, Given) - LtoPhases);
}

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
    Logged->write(settings().LogPath, Source, Now, *Known, Protected.Hazards);
}

Functions &ModuleState::functions() {
  // The module of a full link is the whole program, and its own best census.
  const bool Whole = Now == Phase::FullLink && model().KnowsPhases;
  if (!Known)
    survey(M, Known.emplace(M, Whole ? ArrayRef<Facts>() : Tables.Census));
  return *Known;
}

ModuleState &Session::stateOf(Module &M, Phase Now) {
  if (State && &State->M == &M && State->Now == Now)
    return *State;
  State.emplace(M, Now);
  // LLVM outlines nothing from a function whose section it can see.
  for (Function &F : M)
    if (!F.isDeclaration() && binary_search(model().Placed, keyOf(F.getName())))
      F.addFnAttr("nooutline");
  const PassPolicy &Passes = model().Passes;
  if (Passes.Active)
    State->Steered.emplace(M, Now, State->Source, State->Protected);
  if (model().Rules && model().actsIn(Now))
    State->Protected = Protection(
        M, Passes.Active && !Passes.Trusted && State->Steered->skipsPasses(),
        [&] { return replay(bitcodeOf(M), Now); });
  return *State;
}

Steering *Session::steering() {
  const bool Steers = State && State->Steered && !PlainBuild::isRunning();
  return Steers ? &*State->Steered : nullptr;
}

PlainBuild Session::replay(StringRef Bitcode, Phase Now) {
  return PlainBuild(Bitcode, Builder, [&] {
    if (Now == Phase::FullLink)
      return Builder.buildLTODefaultPipeline(Level, nullptr);
    ModulePassManager Passes;
    Passes.addPass(Builder.buildInlinerPipeline(Level, LtoPhases[size_t(Now)]));
    add(Passes, "deadargelim,globalopt,elim-avail-extern");
    if (model().Passes.Active && Now != Phase::ThinPreLink)
      Passes.addPass(Builder.buildModuleOptimizationPipeline(
          Level, LtoPhases[size_t(Now)]));
    add(Passes, "function(lower-constant-intrinsics,instsimplify,simplifycfg),"
                "globaldce");
    return Passes;
  });
}

} // namespace compiler_opt
