// A call site as feature functions see it, and how they are declared.
#ifndef COMPILER_OPT_SITE_H
#define COMPILER_OPT_SITE_H

#include "trial.h"

#include "llvm/Analysis/InlineModelFeatureMaps.h"
#include "llvm/Analysis/MLInlineAdvisor.h"
#include "llvm/IR/Instructions.h"

namespace compiler_opt {

/// Everything costly is computed on first use, so unused features are free.
struct Site {
  llvm::CallBase &Call;
  llvm::Function &Caller, &Callee;
  Record &CallerRecord, &CalleeRecord;
  llvm::FunctionAnalysisManager &FAM;
  const llvm::MLInlineAdvisor &Advisor;
  UseCounts &FunctionUses, &LocalUses; // the latter for values of the caller
  Phase Now;
  bool InRound; // of a full LTO link, before the link's own inliner
  const llvm::Triple &Target;
  llvm::function_ref<bool()> HeuristicInlines;
  std::optional<Uses> CalleeUses = {};
  std::optional<Trial> Tried = {};

  const Body &calleeBody() {
    if (!CalleeRecord.AsCallee)
      CalleeRecord.AsCallee = measure(Callee, FAM);
    return *CalleeRecord.AsCallee;
  }

  /// The caller as it was at this inliner pass's first decision in it.
  const Body &callerBody() {
    if (!CallerRecord.AsCaller)
      CallerRecord.AsCaller = measure(Caller, FAM);
    return *CallerRecord.AsCaller;
  }

  const Trial &trial() {
    if (!Tried)
      Tried = tryInlining(Call, calleeBody(), FAM);
    return *Tried;
  }

  const Uses &calleeUses() {
    if (!CalleeUses)
      CalleeUses = FunctionUses.of(Callee);
    return *CalleeUses;
  }

  /// One of LLVM's own features.
  int64_t fromLLVM(llvm::FeatureIndex Feature) const {
    return *Advisor.getModelRunner().getTensor<int64_t>(Feature);
  }
};

/// A feature function. Constructing one makes it known by its name.
struct Feature {
  using Compute = void (*)(Site &, float *Out);
  Feature(const char *Name, unsigned Width, Compute Fill)
      : Name(Name), Width(Width), Fill(Fill), Next(First) {
    First = this;
  }
  const char *Name;
  unsigned Width;
  Compute Fill;
  const Feature *Next;
  static inline const Feature *First = nullptr;
};

} // namespace compiler_opt

/// Declares a feature of `Width` values. The body fills `Out`, zeroed, from
/// `S`.
#define VECTOR_FEATURE(Name, Width)                                            \
  static void fill_##Name(compiler_opt::Site &S, float *Out);                  \
  static const compiler_opt::Feature feature_##Name(#Name, Width,              \
                                                    fill_##Name);              \
  static void fill_##Name(compiler_opt::Site &S, float *Out)

/// Declares a feature of one value, which the body returns from `S`.
#define FEATURE(Name)                                                          \
  static float value_##Name(compiler_opt::Site &S);                            \
  VECTOR_FEATURE(Name, 1) { *Out = value_##Name(S); }                          \
  static float value_##Name(compiler_opt::Site &S)

#endif
