// The stack rule: a bound on what inlining adds to a frame beyond plain -Oz.
#ifndef COMPILER_OPT_STACK_H
#define COMPILER_OPT_STACK_H

#include "llvm/ADT/StringMap.h"
#include "llvm/Analysis/LazyCallGraph.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/Module.h"

#include <optional>

namespace compiler_opt {

/// Inlining is free where the plain build does the same; anywhere else it costs
/// the callee's whole frame. The heuristic's word is not enough to tell, since
/// it sees code that the policy has changed. So each function carries a history
/// in its metadata, which also takes it from a compile to the LTO link.
class StackRule {
public:
  /// What inlining one call would mean.
  struct Verdict {
    bool Heuristic;  // LLVM would inline it
    bool Plain;      // and so does the plain build
    uint64_t Growth; // of the caller's frame in all, afterwards
    bool Fits;
  };

  StackRule(llvm::Module &M, uint64_t Bound);

  /// Notes which functions have a single call. Only its first call counts.
  void findOnlyCallers(const llvm::Module &M);
  /// To be called before each walk of the inliner over the module.
  void startWalk(const llvm::Module &M, llvm::LazyCallGraph &Walked);
  /// To be called when other passes may have changed `F`.
  void remeasure(llvm::Function &F);

  /// Whether keeping this call would add a frame to each level of a recursion,
  /// or cost a jump. If LLVM inlines such a call, the policy is not asked.
  bool keepingCostsStack(const llvm::CallBase &Call);
  /// Whether `weigh` and `record` need to know the heuristic's advice.
  bool dependsOnHeuristic(const llvm::CallBase &Call) const;
  Verdict weigh(const llvm::CallBase &Call, bool Heuristic);
  void record(llvm::CallBase &Call, const Verdict &V, bool Inline,
              bool ForSize);

  /// Notes a change to `F` that the plain build does not make.
  void recordChange(llvm::Function &F);
  /// Notes that `Kept` now stands for the identical `Twin` too.
  void recordMerge(llvm::Function &Kept, const llvm::Function &Twin);

  /// Whether the body of `F` may differ from the plain build's.
  bool differs(const llvm::Function &F) const {
    return read(F).Flags & BodyDiffers;
  }
  /// Whether anything in the module differs from the plain build.
  bool anyDeparture() const { return Kind.has_value(); }

private:
  enum Flag : uint64_t {
    BodyDiffers = 1,
    CallsDiffer = 2,     // the plain build has more calls to it
    HoldsMovedCalls = 4, // that the plain build leaves in other functions
  };
  struct History {
    uint64_t Growth = 0, Flags = 0;
  };

  /// The calls that one function makes.
  struct Calls {
    int All = 0, Jumps = 0;
    bool Recurs = false;
  };

  History read(const llvm::Function &F) const;
  void write(llvm::Function &F, History New);
  bool isUntouched(const llvm::CallBase &Call) const;
  /// Whether the heuristic's advice on this call is what the plain build gets.
  bool isAsInPlainBuild(const llvm::CallBase &Call) const;
  /// Whether each of the two leads to the other by direct calls.
  bool shareCycle(const llvm::Function &F, const llvm::Function &G) const;
  uint64_t frameOf(const llvm::Function &F);
  bool isJump(const llvm::CallBase &Call) const;
  Calls &callsOf(const llvm::Function &F);
  uint64_t allowanceFor(const llvm::CallBase &Call);

  const uint64_t Bound;
  const bool BareMetal;
  // Of the metadata. Merely naming a kind changes the bitcode, so it stays
  // unnamed for as long as the build is the plain one.
  std::optional<unsigned> Kind;
  // Local functions with one call, which LLVM inlines whatever their size.
  llvm::StringMap<std::string> OnlyCaller;
  bool KnowsOnlyCallers = false;
  llvm::LazyCallGraph *Graph = nullptr;
  llvm::DenseMap<const llvm::Function *, uint64_t> Frames;
  llvm::DenseMap<const llvm::Function *, Calls> Made;
};

} // namespace compiler_opt
#endif
