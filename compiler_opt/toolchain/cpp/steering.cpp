#include "steering.h"
#include "host.h"
#include "jumps.h"
#include "pass.h"
#include "session.h"
#include "traits.h"

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/Regex.h"

using namespace llvm;

namespace compiler_opt {
namespace {

constexpr StringLiteral StageNames[] = {"compile", "round", "link", "code"};

/// At -O2 clang marks cold functions `optsize`; that is no request for size.
bool takesKnobs(const Function &F) {
  return !F.isDeclaration() && !F.hasOptNone() &&
         (F.hasMinSize() ||
          (F.hasOptSize() && !F.hasFnAttribute(Attribute::Cold)));
}

/// Whether a pragma asks for a loop to be unrolled or vectorised. Clang warns
/// if that fails, and it may depend on any pass.
bool demandsTransformation(const Function &F) {
  static const Regex Demand("^llvm\\.loop\\..*\\.(enable|full|count|width)$");
  for (const BasicBlock &Block : F)
    if (const MDNode *Hints =
            Block.getTerminator()->getMetadata(LLVMContext::MD_loop))
      for (const MDOperand &Hint : drop_begin(Hints->operands()))
        if (const auto *Node = dyn_cast<MDTuple>(Hint);
            Node && Node->getNumOperands())
          if (const auto *Name = dyn_cast<MDString>(Node->getOperand(0));
              Name && Demand.match(Name->getString()))
            return true;
  return false;
}

struct LastPasses : PassBase<LastPasses> {
  explicit LastPasses(Session &Run) : Run(Run) {}

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &MAM) {
    Steering *Steered = Run.steering();
    if (!Steered)
      return PreservedAnalyses::all();
    Steered->finish(Run, MAM);
    return PreservedAnalyses::none();
  }

  Session &Run;
};

} // namespace

Steering::Steering(Module &M, Phase Now, const std::string &Source,
                   const Protection &Protected)
    : M(M), Now(Now), Source(Source), Protected(Protected),
      FingerprintKind(M.getMDKindID("compiler-opt.fingerprint")) {
  LLVMContext &Context = M.getContext();
  for (Function &F : M)
    if (takesKnobs(F) && !F.getMetadata(FingerprintKind)) {
      Constant *Value =
          ConstantInt::get(Type::getInt32Ty(Context), fingerprintOf(F));
      F.setMetadata(FingerprintKind,
                    MDNode::get(Context, ConstantAsMetadata::get(Value)));
    }
}

Steering::~Steering() {
  switchOptions({});
  for (const auto &InStage : Visits)
    for (const auto &[Name, Visited] : InStage)
      if (Visited && !Visited->Line.empty())
        Surveyed += Visited->Line + "\n";
  if (model().Passes.Survey)
    Surveyed += "features\t" + join(traitNames(), " ") + "\n";
  if (!Surveyed.empty())
    logSurvey(Source, Surveyed);
}

static uint32_t fingerprintIn(const MDNode *Mark) {
  return Mark ? mdconst::extract<ConstantInt>(Mark->getOperand(0))
                    ->getZExtValue()
              : 0;
}

std::optional<Knobs> Steering::entryFor(const Function &F) const {
  return model().Passes.entryFor(keyOf(F.getName()),
                                 fingerprintIn(F.getMetadata(FingerprintKind)));
}

bool Steering::skipsPasses() const {
  auto IsOfPhase = [&](const Knob *K) {
    return K->In != Stage::Code && (K->In != Stage::Compile) == isLink(Now);
  };
  return model().Passes.Survey || any_of(M, [&](const Function &F) {
           return takesKnobs(F) &&
                  any_of(entryFor(F).value_or(Knobs()), IsOfPhase);
         });
}

/// The start of a survey's line. Empty if no entry could name the function.
std::string Steering::describe(const Function &F, Stage In) const {
  const uint32_t Fingerprint = fingerprintIn(F.getMetadata(FingerprintKind));
  if (!model().Passes.Survey || !Fingerprint || !F.hasName() ||
      F.getName().find_first_of("\t\n") != StringRef::npos)
    return "";
  std::string Line;
  raw_string_ostream Out(Line);
  Out << StageNames[size_t(In)] << '\t' << F.getName() << '\t' << Fingerprint
      << '\t';
  for (const float Value : traitsOf(F, Now))
    Out << format("%.9g ", Value);
  return Line + "\t";
}

/// Null if the function must take the default pipeline.
Steering::Visit *Steering::visitOf(const Function &F, Stage In) {
  auto [Entry, IsNew] = Visits[size_t(In)].try_emplace(F.getName());
  std::optional<Visit> &Visited = Entry->second;
  if (IsNew && takesKnobs(F) && !Protected.needsPasses(F))
    if (const std::optional<Knobs> Tuned = entryFor(F);
        (Tuned || model().Passes.Survey) && !mayLoopByJumps(F) &&
        !demandsTransformation(F))
      Visited = {Course(Tuned.value_or(Knobs()), In, Now), describe(F, In)};
  return Visited ? &*Visited : nullptr;
}

bool Steering::shouldRun(StringRef Pass, const Any &Unit, bool InRound) {
  if (Finished)
    return true;
  const Function *const *Whole = any_cast<const Function *>(&Unit);
  const Loop *const *Part = any_cast<const Loop *>(&Unit);
  const Function *F = Whole  ? *Whole
                      : Part ? (*Part)->getHeader()->getParent()
                             : nullptr;
  const Stage In = InRound       ? Stage::Round
                   : isLink(Now) ? Stage::Link
                                 : Stage::Compile;
  if (!(Running = F ? visitOf(*F, In) : nullptr)) {
    switchOptions({});
    return true;
  }
  // A pass has one number for all the loops that it visits in turn.
  if (Part && !LastLoop)
    RunsBeforeLoops = Running->Way.Runs;
  else if (Part && LastLoop != *Part)
    Running->Way.Runs = RunsBeforeLoops;
  if (Part)
    LastLoop = *Part;
  RunningPass = Pass;
  return Running->Way.shouldRun(Pass);
}

void Steering::afterPass(StringRef Pass, bool Changed) {
  if (Changed && Running && !Running->Line.empty() && Pass == RunningPass)
    Running->Line += (Pass + "#" + Twine(Running->Way.Runs[Pass]) + " ").str();
  Running = nullptr;
}

/// Its entry, or else the network's choice.
Knobs Steering::lastKnobsOf(const Function &F) const {
  std::optional<Knobs> Chosen = entryFor(F);
  if (!Chosen) // the network knows only -Oz
    Chosen =
        F.hasMinSize() ? model().Passes.predict(traitsOf(F, Now)) : Knobs();
  // These two have a say in which calls become jumps.
  erase_if(*Chosen, [&](const Knob *K) {
    return (K->Does == Action::Again || K->Name == "codegenprepare") &&
           mayLoopByJumps(F);
  });
  return *Chosen;
}

void Steering::finish(Session &Run, ModuleAnalysisManager &MAM) {
  if (Now == Phase::ThinPreLink || Now == Phase::FullPreLink ||
      std::exchange(Finished, true))
    return;
  switchOptions({});
  StringMap<Course> Courses;
  MapVector<Function *, std::string> Again; // pipelines
  for (Function &F : M) {
    if (!takesKnobs(F) || Protected.needsPlainCode(F))
      continue;
    const Knobs Chosen = lastKnobsOf(F);
    if (std::string Line = describe(F, Stage::Code); !Line.empty()) {
      for (const Knob *K : Chosen)
        Line += K->Text.str() + " ";
      Surveyed += Line + "\n";
    }
    for (const Knob *K : Chosen)
      if (K->Does == Action::Again)
        Again[&F] += (Again[&F].empty() ? "" : ",") + K->Name.str();
    if (F.hasName() && (!Chosen.empty() || model().Passes.Survey))
      Courses[F.getName()] = Course(Chosen, Stage::Code, Now);
  }
  if (isLink(Now) && !Again.empty())
    forbidNewLibraryCalls(M, MAM, [&](const Function &F) {
      return Again.count(const_cast<Function *>(&F));
    });
  for (const auto &[F, Pipeline] : Again) {
    FunctionPassManager Passes;
    Run.add(Passes, Pipeline);
    Passes.run(
        *F, MAM.getResult<FunctionAnalysisManagerModuleProxy>(M).getManager());
  }
  if (!Courses.empty())
    installGate(M, std::move(Courses), Source);
}

void watchPasses(std::shared_ptr<Session> Shared) {
  PassInstrumentationCallbacks *Callbacks =
      Shared->Builder.getPassInstrumentationCallbacks();
  if (!Callbacks || !model().Passes.Active)
    return;
  fixOptions(model().Passes.Everywhere);
  // The callbacks outlive the builder, with which the session must end.
  const std::weak_ptr<Session> Run = Shared;
  auto Steered = [Run] {
    const std::shared_ptr<Session> Alive = Run.lock();
    return Alive ? Alive->steering() : nullptr;
  };
  Callbacks->registerShouldRunOptionalPassCallback(
      [=](StringRef Pass, Any Unit) {
        Steering *S = Steered();
        return !S || S->shouldRun(Pass, Unit, Run.lock()->InRound);
      });
  Callbacks->registerBeforeNonSkippedPassCallback([=](StringRef Pass, Any) {
    if (Steering *S = Pass == "FunctionToLoopPassAdaptor" ? Steered() : nullptr)
      S->beginLoops();
  });
  if (!model().Passes.Survey)
    return;
  Callbacks->registerAfterPassCallback(
      [=](StringRef Pass, Any, const PreservedAnalyses &Kept) {
        if (Steering *S = Steered())
          S->afterPass(Pass, !Kept.areAllPreserved());
      });
  Callbacks->registerAfterPassInvalidatedCallback(
      [=](StringRef Pass, const PreservedAnalyses &) {
        if (Steering *S = Steered())
          S->afterPass(Pass, true);
      });
}

void addLastPasses(Session &Run, ModulePassManager &Passes) {
  if (model().Passes.Active && !PlainBuild::isRunning())
    Passes.addPass(LastPasses(Run));
}

} // namespace compiler_opt
