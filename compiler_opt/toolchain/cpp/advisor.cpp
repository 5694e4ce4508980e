// LLVM's ML inline advisor, with the policy's network in place of a model.
#include "advisor.h"
#include "log.h"
#include "site.h"

#include "llvm/Analysis/OptimizationRemarkEmitter.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"

#include <cmath>
#include <random>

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

/// At -O2 clang marks cold functions `optsize`; that is no request for size.
bool wantsSize(const Function &F, const InlineParams &Params) {
  return F.hasMinSize() ||
         (F.hasOptSize() &&
          (!F.hasFnAttribute(Attribute::Cold) ||
           Params.DefaultThreshold <= InlineConstants::OptSizeThreshold));
}

const char *typeName(const TensorSpec &Spec) {
#define NAME_IF(Type, Name)                                                    \
  if (Spec.type() == TensorType::Name)                                         \
    return #Type;
  SUPPORTED_TENSOR_TYPES(NAME_IF)
#undef NAME_IF
  return "unknown";
}

/// LLVM stops inlining in a module whose IR has doubled. It does not count
/// inline functions as gone once inlined, so a good policy can get there.
void setGrowthLimit(uint64_t Factor) {
  constexpr const char *Name = "ml-advisor-size-increase-threshold";
  cl::Option *Limit = cl::getRegisteredOptions().lookup(Name);
  if (Limit && !Limit->getNumOccurrences())
    Limit->addOccurrence(0, Name, std::to_string(Factor));
}

const Model &model() {
  static const Model Loaded = [] {
    Model Read(settings().ModelBytes);
    setGrowthLimit(Read.GrowthLimit);
    return Read;
  }();
  return Loaded;
}

class Advisor final : public MLInlineAdvisor {
public:
  Advisor(Module &M, ModuleAnalysisManager &MAM, InlineParams Params,
          InlineContext Context)
      : MLInlineAdvisor(M, MAM, buffersFor(M),
                        [this](CallBase &CB) { return heuristic(CB); }),
        Params(Params), Default(M, FAM, Params, Context),
        Source(M.getSourceFileName()), Tables(model().tablesFor(Source)),
        Known(M, Tables.Census), Random(settings().Seed) {
    bindInputs();
    if (logging()) {
      Logged.emplace();
      for (const TensorSpec &Spec : FeatureMap)
        Logged->describe(Spec.name(), typeName(Spec),
                         Spec.getElementCount());
      for (const Binding &B : Bindings)
        if (B.Own)
          Logged->describe(B.Own->Name, "", B.Own->Width);
    }
  }

  ~Advisor() override {
    if (Logged)
      Logged->write(settings().LogPath, Source, Known);
  }

  void onPassEntry(LazyCallGraph::SCC *SCC) override {
    MLInlineAdvisor::onPassEntry(SCC);
    forgetBodies(SCC);
  }

  void onPassExit(LazyCallGraph::SCC *SCC) override {
    MLInlineAdvisor::onPassExit(SCC);
    forgetBodies(SCC);
  }

  static bool logging() { return !settings().LogPath.empty(); }

private:
  class Advice;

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
        fail("the policy wants feature '" + I.Name.str() + "' with " +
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
    if (!SCC)
      return;
    for (LazyCallGraph::Node &N : *SCC) {
      Record &R = Known[N.getFunction()];
      R.AsCallee.reset();
      R.AsCaller.reset();
    }
  }

  bool heuristic(CallBase &CB) {
    std::unique_ptr<InlineAdvice> Given = Default.getAdvice(CB);
    Given->recordUnattemptedInlining();
    return Given->isInliningRecommended();
  }

  /// Advice that the model had no part in, but that LLVM's counts must follow.
  std::unique_ptr<InlineAdvice> plainAdvice(CallBase &CB, bool Inline) {
    if (Inline && !isForcedToStop())
      return std::make_unique<MLInlineAdvice>(this, CB, getCallerORE(CB), true);
    return std::make_unique<InlineAdvice>(this, CB, getCallerORE(CB), Inline);
  }

  std::unique_ptr<InlineAdvice> getAdviceImpl(CallBase &CB) override {
    if (!wantsSize(*CB.getCaller(), Params))
      return plainAdvice(CB, heuristic(CB));
    Asked = false;
    std::unique_ptr<InlineAdvice> Given = MLInlineAdvisor::getAdviceImpl(CB);
    if (Asked || !model().FollowsHeuristic)
      return Given;
    // LLVM settles some calls without asking a model, and not always as its
    // heuristic would. Following the heuristic must give plain -Oz exactly.
    const bool Inline = heuristic(CB);
    if (Inline == Given->isInliningRecommended())
      return Given;
    Given->recordUnattemptedInlining();
    return plainAdvice(CB, Inline);
  }

  const Override *overrideFor(const Record &Caller, const Record &Callee) {
    const uint64_t Key = mix(Caller.Key, Callee.Key);
    for (ArrayRef<Override> Table : {settings().Forced, Tables.Overrides})
      for (uint64_t K : {Key, mix(0, Callee.Key)})
        if (const Override *O = lookup(Table, K))
          if (!O->Fingerprint || O->Fingerprint == Callee.Fingerprint)
            return O;
    return nullptr;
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

  const InlineParams Params;
  DefaultInlineAdvisor Default;
  const std::string Source;
  const SourceTables Tables;
  Functions Known;
  std::mt19937_64 Random;
  std::vector<Binding> Bindings;
  std::vector<float> Row;
  std::optional<Log> Logged;
  bool Asked = false;
};

/// Keeps the records and the log true to what the inliner did, and says so in
/// -Rpass=inline and -Rpass-missed=inline remarks.
class Advisor::Advice final : public MLInlineAdvice {
public:
  Advice(compiler_opt::Advisor &Owner, Site &S, OptimizationRemarkEmitter &ORE,
         const Decision &Made)
      : MLInlineAdvice(&Owner, S.Call, ORE, Made.Inline), Owner(Owner),
        CallerRecord(S.CallerRecord), CalleeRecord(S.CalleeRecord), Made(Made),
        Position(Owner.Logged ? Owner.Logged->Decisions.size() - 1 : 0) {}

  void recordInliningImpl() override { inlined(false); }
  void recordInliningWithCalleeDeletedImpl() override { inlined(true); }

  void recordUnattemptedInliningImpl() override {
    ++CalleeRecord.Kept;
    remark<OptimizationRemarkMissed>("NotInlined", "' not inlined into '");
  }

private:
  void inlined(bool CalleeDeleted) {
    ++CalleeRecord.Inlined;
    ++CallerRecord.Absorbed;
    CallerRecord.AsCallee.reset();
    if (Owner.Logged)
      Owner.Logged->Decisions[Position].Done = true;
    remark<OptimizationRemark>("Inlined", "' inlined into '");
    Owner.onSuccessfulInlining(*this, CalleeDeleted);
  }

  template <typename Kind> void remark(const char *Name, const char *Verb) {
    ORE.emit([&] {
      std::string Reason = "tuned by name";
      if (!Made.Forced) {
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
  const size_t Position;
};

std::unique_ptr<MLInlineAdvice>
Advisor::getAdviceFromModel(CallBase &CB, OptimizationRemarkEmitter &ORE) {
  Asked = true;
  Function &Caller = *CB.getCaller(), &Callee = *CB.getCalledFunction();
  Site S{CB, Caller, Callee, Known[Caller], Known[Callee], FAM, *this};
  std::fill(Row.begin(), Row.end(), 0);
  for (const Binding &B : Bindings)
    if (B.Own)
      B.Own->Fill(S, &Row[B.Column]);
    else
      readTensor(B.Tensor, &Row[B.Column]);

  Decision Made{S.CallerRecord.Index, S.CalleeRecord.Index, 0, 0, 0, 0, 0};
  if (Logged || model().FollowsHeuristic)
    Made.Heuristic = heuristic(CB);
  Made.Inline = Made.Heuristic;
  if (!model().FollowsHeuristic) {
    Made.Score = model().score(Row.data());
    Made.Inline = Made.Score > 0;
    if (settings().Sample)
      Made.Inline =
          (Random() >> 11) * 0x1p-53 < 1 / (1 + std::exp(-Made.Score));
  }
  if (const Override *O = overrideFor(S.CallerRecord, S.CalleeRecord))
    Made.Inline = O->Inline, Made.Forced = true;
  if (Logged) {
    Logged->Decisions.push_back(Made);
    logRow();
  }
  return std::make_unique<Advice>(*this, S, ORE, Made);
}

} // namespace

InlineAdvisor *makeAdvisor(Module &M, ModuleAnalysisManager &MAM,
                           FunctionAnalysisManager &FAM, InlineParams Params,
                           InlineContext Context) {
  const bool AnyForSize = any_of(M, [&](const Function &F) {
    return !F.isDeclaration() && wantsSize(F, Params);
  });
  if (AnyForSize || Advisor::logging())
    return new Advisor(M, MAM, Params, Context);
  return new DefaultInlineAdvisor(M, FAM, Params, Context);
}

} // namespace compiler_opt
