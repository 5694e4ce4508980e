// LLVM's ML inline advisor, with the policy's network in place of a model.
#include "advisor.h"
#include "cold.h"
#include "counting.h"
#include "hazards.h"
#include "linking.h"
#include "site.h"

#include "llvm/Analysis/AssumptionCache.h"
#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/OptimizationRemarkEmitter.h"
#include "llvm/Analysis/ProfileSummaryInfo.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/MD5.h"

#include <cmath>

using namespace llvm;

namespace compiler_opt {
namespace {

/// Owns the buffers that LLVM writes its features into. It is never evaluated.
class Buffers final : public MLModelRunner {
public:
  Buffers(LLVMContext &Context, const std::vector<TensorSpec> &Specs)
      : MLModelRunner(Context, Kind::NoOp, Specs.size()) {
    for (size_t I = 0; I < Specs.size(); ++I)
      setUpBufferForTensor(I, Specs[I], nullptr);
  }

private:
  void *evaluateUntyped() override { fail("LLVM ran the model by itself"); }
};

#if LLVM_VERSION_MAJOR >= 22
auto buffersFor(Module &M) {
  return [&M](const std::vector<TensorSpec> &Specs) {
    return std::make_unique<Buffers>(M.getContext(), Specs);
  };
}
#else
auto buffersFor(Module &M) {
  return std::make_unique<Buffers>(M.getContext(), FeatureMap);
}
#endif

const char *typeName(const TensorSpec &Spec) {
#define NAME_IF(Type, Name)                                                    \
  if (Spec.type() == TensorType::Name)                                         \
    return #Type;
  SUPPORTED_TENSOR_TYPES(NAME_IF)
#undef NAME_IF
  return "unknown";
}

/// Whether only one of the caller and the callee asks for a stack protector.
/// The inlined code would then lose its guard, or gain one that it declined.
bool changesGuarding(const CallBase &Call) {
  return model().Rules &&
         Call.getCaller()->hasStackProtectorFnAttr() !=
             Call.getCalledFunction()->hasStackProtectorFnAttr();
}

class Advisor final : public CountingAdvisor {
public:
  Advisor(std::shared_ptr<Session> Run, Module &M, InlineParams Params,
          InlineContext Context, StringSet<> Cold)
      : CountingAdvisor(M, *Run->Analyses, buffersFor(M),
                        [this](CallBase &CB) {
                          const Verdict V = weigh(CB, true);
                          return V.Heuristic && V.Fits;
                        }),
        Run(Run), Params(Params), Context(Context), Cold(std::move(Cold)),
        Default(M, FAM, Params, Context),
        Profile(Run->Analyses->getResult<ProfileSummaryAnalysis>(M)),
        State(Run->stateOf(M, phaseOf(Context.LTOPhase))),
        Deciding(model().modeIn(State.Now)), Known(State.functions()),
        Logged(State.Logged), Stack(State.Stack), Linking(M, State.Now) {
    Known.forgetBodies();
    Stack.startWalk(M, Run->Analyses->getResult<LazyCallGraphAnalysis>(M));
    bindInputs();
    for (const Function &F : M)
      if (Logged && Linking.mayNeedCopy(F))
        State.Protected.Hazards[F.getName()] |= InlineOnly;
    if (Logged && !Logged->described()) {
      for (const TensorSpec &Spec : FeatureMap)
        Logged->describe(Spec.name(), typeName(Spec), Spec.getElementCount());
      for (const Binding &B : Bindings)
        if (B.Own)
          Logged->describe(B.Own->Name, "", B.Own->Width);
    }
  }

  // LLVM offers no other hook between the inliner and the pass that drops
  // available_externally bodies.
  ~Advisor() override {
    if (Stack.anyDeparture())
      Linking.defineMissing(
          [&](StringRef Bitcode) { return Run->replay(Bitcode, State.Now); });
  }

  void onPassEntry(LazyCallGraph::SCC *SCC) override {
    CountingAdvisor::onPassEntry(SCC);
    forgetBodies(SCC);
  }

  void onPassExit(LazyCallGraph::SCC *SCC) override {
    MLInlineAdvisor::onPassExit(SCC);
    forgetBodies(SCC);
  }

private:
  class Advice;
  using Verdict = StackRule::Verdict;

  /// Where one of the model's inputs comes from.
  struct Binding {
    size_t Column;
    const Feature *Own; // null for one of LLVM's
    size_t Tensor;
  };

  void bindInputs() {
    for (const Input &I : model().Inputs) {
      const size_t Column = Row.size();
      Row.resize(Column + I.Width);
      auto Spec = find_if(
          FeatureMap, [&](const TensorSpec &S) { return S.name() == I.Name; });
      const Feature *Own = Feature::First;
      while (Own && I.Name != Own->Name)
        Own = Own->Next;
      if (Spec != FeatureMap.end() && Spec->getElementCount() == I.Width)
        Bindings.push_back(
            {Column, nullptr, size_t(Spec - FeatureMap.begin())});
      else if (Own && Own->Width == I.Width)
        Bindings.push_back({Column, Own, 0});
      else
        fail("the policy wants feature '" + std::string(I.Name) + "' with " +
             std::to_string(I.Width) +
             " value(s), which neither this clang nor the plugin supplies");
    }
  }

  void readTensor(size_t Index, float *Out) const {
    const TensorSpec &Spec = FeatureMap[Index];
    const size_t Count = Spec.getElementCount();
    switch (Spec.type()) {
#define READ_AS(Type, Name)                                                    \
  case TensorType::Name:                                                       \
    std::copy_n(ModelRunner->getTensor<Type>(Index), Count, Out);              \
    break;
      SUPPORTED_TENSOR_TYPES(READ_AS)
#undef READ_AS
    default:
      fail("feature '" + Spec.name() + "' has an unknown type");
    }
  }

  void forgetBodies(LazyCallGraph::SCC *SCC) {
    LocalUses.clear();
    if (!SCC)
      return;
    for (LazyCallGraph::Node &N : *SCC) {
      Record &R = Known[N.getFunction()];
      R.AsCallee.reset();
      R.AsCaller.reset();
      Stack.remeasure(N.getFunction());
    }
  }

  bool decidesIn(const Function &F) const {
    return model().ColdOnly ? Cold.contains(F.getName()) : wantsSize(F, Params);
  }

  bool isPolicys(CallBase &CB) {
    // LLVM's inlining in hot code may use up the module's limit on growth. That
    // must not end all inlining in the cold code.
    if (model().ColdOnly && isForcedToStop())
      return false;
    return Deciding != Mode::Unlisted && decidesIn(*CB.getCaller()) &&
           !Linking.concerns(CB) && !changesGuarding(CB);
  }

  /// What LLVM would do. It explains itself in remarks only where it decides.
  bool heuristic(CallBase &CB) {
    if (Deciding == Mode::Heuristic || !isPolicys(CB)) {
      std::unique_ptr<InlineAdvice> Given = Default.getAdvice(CB);
      Given->recordUnattemptedInlining();
      return Given->isInliningRecommended();
    }
    return bool(getInlineCost(
        CB, Params, FAM.getResult<TargetIRAnalysis>(*CB.getCalledFunction()),
        [&](Function &F) -> AssumptionCache & {
          return FAM.getResult<AssumptionAnalysis>(F);
        },
        [&](Function &F) -> const TargetLibraryInfo & {
          return FAM.getResult<TargetLibraryAnalysis>(F);
        },
        [&](Function &F) -> BlockFrequencyInfo & {
          return FAM.getResult<BlockFrequencyAnalysis>(F);
        },
        &Profile));
  }

  /// The verdict's `Heuristic` may be left false unless `WithHeuristic`.
  Verdict weigh(CallBase &CB, bool WithHeuristic) {
    WithHeuristic |=
        Deciding == Mode::Heuristic || Stack.dependsOnHeuristic(CB);
    Verdict V = Stack.weigh(CB, WithHeuristic && heuristic(CB));
    // Not even the stack rule overrules LLVM in code that has to be fast.
    V.Fits |= model().ColdOnly && !decidesIn(*CB.getCaller());
    return V;
  }

  void record(CallBase &CB, const Verdict &V, bool Inline) {
    Stack.record(CB, V, Inline, decidesIn(*CB.getCaller()));
    if (Inline && Logged)
      Logged->Inlinings.push_back(
          {Known[*CB.getCaller()].Index, Known[*CB.getCalledFunction()].Index});
  }

  /// Advice that the model had no part in, but that LLVM's counts must follow.
  std::unique_ptr<InlineAdvice> plainAdvice(CallBase &CB, bool Inline) {
    if (Inline && !isForcedToStop())
      return std::make_unique<CountedAdvice>(*this, CB, true);
    return std::make_unique<InlineAdvice>(this, CB, getCallerORE(CB), Inline);
  }

  std::unique_ptr<InlineAdvice> getAdviceImpl(CallBase &CB) override {
    // The round is no part of the plain build, so it leaves all this alone.
    if (Run->InRound &&
        (!wantsSize(*CB.getCaller(), Params) ||
         State.Protected.covers(*CB.getCaller()) || State.Protected.pins(CB)))
      return plainAdvice(CB, false);
    if (const std::optional<bool> Inline = State.Protected.decide(CB)) {
      record(CB, Stack.weigh(CB, *Inline), *Inline);
      return plainAdvice(CB, *Inline);
    }
    if (!isPolicys(CB)) {
      const Verdict V = weigh(CB, true);
      record(CB, V, V.Heuristic && V.Fits);
      return plainAdvice(CB, V.Heuristic && V.Fits);
    }
    if (Stack.keepingCostsStack(CB))
      if (const Verdict V = weigh(CB, true); V.Heuristic && V.Fits) {
        record(CB, V, true);
        return plainAdvice(CB, true);
      }
    Asked = false;
    std::unique_ptr<InlineAdvice> Given = CountingAdvisor::getAdviceImpl(CB);
    if (Asked)
      return Given;
    // LLVM settles some calls without asking a model, and not always as its
    // heuristic would. Following the heuristic must give plain -Oz exactly.
    const Verdict V = weigh(CB, false);
    const bool Inline = Deciding == Mode::Heuristic
                            ? V.Heuristic && V.Fits
                            : Given->isInliningRecommended();
    record(CB, V, Inline);
    if (Inline == Given->isInliningRecommended())
      return Given;
    Given->recordUnattemptedInlining();
    return plainAdvice(CB, Inline);
  }

  static const Override *overrideIn(ArrayRef<Override> Table, uint64_t Caller,
                                    uint64_t Callee, uint32_t Fingerprint) {
    for (uint64_t Key : {mix(Caller, Callee), mix(0, Callee)})
      for (const Override &O : reverse(lookup(Table, Key)))
        if (!O.Fingerprint || O.Fingerprint == Fingerprint)
          return &O;
    return nullptr;
  }

  const Override *overrideFor(const Record &Caller, const Record &Callee) {
    if (const Override *O = overrideIn(settings().Forced, Caller.Key,
                                       Callee.Key, Callee.Fingerprint))
      return O;
    ArrayRef<Override> Tuned = State.Tables.Overrides;
    if (model().KnowsPhases || Tuned.empty())
      return overrideIn(Tuned, Caller.Key, Callee.Key, Callee.Fingerprint);
    // Format 1 tells `f.1` from `f.2`.
    return overrideIn(Tuned, MD5Hash(Caller.Name), MD5Hash(Callee.Name),
                      Callee.Fingerprint);
  }

  void logRow() {
    std::vector<float> &Values = Logged->Values;
    for (size_t I = 0; I < FeatureMap.size(); ++I) {
      const size_t Start = Values.size();
      Values.resize(Start + FeatureMap[I].getElementCount());
      readTensor(I, &Values[Start]);
    }
    for (const Binding &B : Bindings)
      if (B.Own)
        Values.insert(Values.end(), Row.begin() + B.Column,
                      Row.begin() + B.Column + B.Own->Width);
  }

  std::unique_ptr<MLInlineAdvice>
  getAdviceFromModel(CallBase &CB, OptimizationRemarkEmitter &ORE) override;

  const std::shared_ptr<Session> Run;
  const InlineParams Params;
  const InlineContext Context;
  const StringSet<> Cold; // as the walk began; empty unless cold-only
  DefaultInlineAdvisor Default;
  ProfileSummaryInfo &Profile;
  ModuleState &State;
  const Mode Deciding;
  Functions &Known;
  std::optional<Log> &Logged;
  StackRule &Stack;
  LinkingRule Linking;
  UseCounts LocalUses;
  std::vector<Binding> Bindings;
  std::vector<float> Row;
  bool Asked = false;
};

/// Keeps the records and the log true to what the inliner did, and says so in
/// -Rpass=inline and -Rpass-missed=inline remarks.
class Advisor::Advice final : public CountedAdvice {
public:
  Advice(compiler_opt::Advisor &Owner, Site &S, const Decision &Made, bool Fits)
      : CountedAdvice(Owner, S.Call, Made.Inline), Owner(Owner),
        CallerRecord(S.CallerRecord), CalleeRecord(S.CalleeRecord), Made(Made),
        Fits(Fits),
        Position(Owner.Logged ? Owner.Logged->Decisions.size() - 1 : 0) {}

  void recordUnattemptedInliningImpl() override {
    ++CalleeRecord.Kept;
    remark<OptimizationRemarkMissed>("NotInlined", "' not inlined into '");
  }

private:
  void inlined(bool CalleeDeleted) override {
    ++CalleeRecord.Inlined;
    ++CallerRecord.Absorbed;
    CallerRecord.AsCallee.reset();
    if (Owner.Logged)
      Owner.Logged->Decisions[Position].Done = true;
    remark<OptimizationRemark>("Inlined", "' inlined into '");
    CountedAdvice::inlined(CalleeDeleted);
  }

  template <typename Kind> void remark(const char *Name, const char *Verb) {
    ORE.emit([&] {
      std::string Reason =
          Fits ? "tuned by name" : "the frame would grow too much";
      if (Fits && !Made.Forced) {
        Reason = "score ";
        raw_string_ostream(Reason) << format("%+.2f", Made.Score);
      }
      return Kind("inline", Name, DLoc, Block)
             << "'" << ore::NV("Callee", Callee) << Verb
             << ore::NV("Caller", Caller) << "' by the compiler-opt policy ("
             << ore::NV("Reason", Reason) << ")";
    });
  }

  compiler_opt::Advisor &Owner;
  Record &CallerRecord, &CalleeRecord;
  const Decision Made;
  const bool Fits; // if not, the stack rule kept the call, and no log has it
  const size_t Position;
};

std::unique_ptr<MLInlineAdvice>
Advisor::getAdviceFromModel(CallBase &CB, OptimizationRemarkEmitter &) {
  Asked = true;
  Function &Caller = *CB.getCaller(), &Callee = *CB.getCalledFunction();
  const Verdict V = weigh(CB, Logged.has_value());
  auto Plainly = [&] { return Logged ? V.Heuristic : heuristic(CB); };
  Site S{CB,           Caller,       Callee,       Known[Caller], Known[Callee],
         FAM,          *this,        FunctionUses, LocalUses,     State.Now,
         Run->InRound, Known.Target, Plainly};
  Decision Made{
      S.CallerRecord.Index, S.CalleeRecord.Index, 0, V.Heuristic, 0, 0, 0};
  if (!V.Fits) {
    record(CB, V, false);
    return std::make_unique<Advice>(*this, S, Made, false);
  }

  if (Logged || Deciding == Mode::Network) {
    std::fill(Row.begin(), Row.end(), 0);
    for (const Binding &B : Bindings)
      if (B.Own)
        B.Own->Fill(S, &Row[B.Column]);
      else
        readTensor(B.Tensor, &Row[B.Column]);
  }
  Made.Inline = Deciding == Mode::Heuristic && V.Heuristic;
  if (Deciding == Mode::Network) {
    Made.Score = model().score(Row.data());
    Made.Inline = Made.Score > 0;
    if (settings().Sample)
      Made.Inline =
          (State.Random() >> 11) * 0x1p-53 < 1 / (1 + std::exp(-Made.Score));
  }
  if (const Override *O = overrideFor(S.CallerRecord, S.CalleeRecord))
    Made.Inline = O->Inline, Made.Forced = true;
  if (Logged) {
    Logged->Decisions.push_back(Made);
    logRow();
  }
  record(CB, V, Made.Inline);
  return std::make_unique<Advice>(*this, S, Made, true);
}

} // namespace

/// Whether the module of `F` is compiled with -Os or -Oz.
static bool isSizeBuild(const Function &F, const InlineParams &Params) {
#if LLVM_VERSION_MAJOR >= 23 // where those no longer lower the threshold
  for (const Function &Other : *F.getParent())
    if (!Other.isDeclaration() && !Other.hasFnAttribute(Attribute::Cold) &&
        !Other.hasOptNone())
      return Other.hasOptSize();
  return false;
#else
  return Params.DefaultThreshold <= InlineConstants::OptSizeThreshold;
#endif
}

// At -O2 clang marks cold functions `optsize`; that is no request for size.
bool wantsSize(const Function &F, const InlineParams &Params) {
  return F.hasMinSize() ||
         (F.hasOptSize() &&
          (!F.hasFnAttribute(Attribute::Cold) || isSizeBuild(F, Params)));
}

InlineAdvisor *makeAdvisor(std::shared_ptr<Session> Run, Module &M,
                           FunctionAnalysisManager &FAM, InlineParams Params,
                           InlineContext Context) {
  if (PlainBuild::isRunning())
    return PlainBuild::advisor(M, FAM, Params, Context);
  // A profile fits only the code that PGO's pre-inliner made when it was taken.
  if (Context.Pass == InlinePass::EarlyInliner)
    return new DefaultInlineAdvisor(M, FAM, Params, Context);
  StringSet<> Cold;
  if (model().ColdOnly)
    Cold = coldFunctions(M, Run->Builder);
  auto ForSize = [&](const Function &F) {
    return !F.isDeclaration() && wantsSize(F, Params);
  };
  const bool HasPart = model().ColdOnly ? !Cold.empty() : any_of(M, ForSize);
  if (HasPart || !settings().LogPath.empty())
    return new Advisor(Run, M, Params, Context, std::move(Cold));
  return new DefaultInlineAdvisor(M, FAM, Params, Context);
}

} // namespace compiler_opt
