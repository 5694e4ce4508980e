#include "uses.h"

#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/ValueHandle.h"

#include <unordered_map>

using namespace llvm;

namespace compiler_opt {
namespace {

/// What one use adds to the counts.
struct UseKind {
  explicit UseKind(const Use &U) {
    const auto *Call = dyn_cast<CallBase>(U.getUser());
    const auto *I = dyn_cast<Instruction>(U.getUser());
    Caller = Call && Call->isCallee(&U) ? Call->getCaller() : nullptr;
    Live = Caller && !Caller->hasAvailableExternallyLinkage();
    InCall = Call && !isa<IntrinsicInst>(Call);
    Terminator = I && I->isTerminator();
  }
  const Function *Caller; // null unless the use is as a callee
  bool Live, InCall, Terminator;
};

struct UseSum {
  /// `Sign` is 1 for a use that came, and -1 for one that went.
  void add(const UseKind &Kind, int Sign) {
    (Kind.Caller ? Total.Calls : Total.Other) += Sign;
    Total.LiveCalls += Sign * Kind.Live;
    Total.InCalls += Sign * Kind.InCall;
    Total.Terminators += Sign * Kind.Terminator;
    if (Kind.Caller && !(CallsFrom[Kind.Caller] += Sign))
      CallsFrom.erase(Kind.Caller);
    Total.Callers = CallsFrom.size();
  }
  Uses Total;
  SmallDenseMap<const Function *, unsigned, 16> CallsFrom;
};

} // namespace

Uses usesOf(const Value &V) {
  UseSum Sum;
  for (const Use &U : V.uses())
    Sum.add(UseKind(U), 1);
  return Sum.Total;
}

/// LLVM puts a new use at the head of a value's list, so only the head needs a
/// look. A handle on each user reports the uses that go.
class UseCounts::Tally {
public:
  Uses update(const Value &V) {
    for (const Use &U : V.uses()) {
      // These users move their operands as they grow, which no handle reports.
      Untrackable |= isa<PHINode, CatchSwitchInst>(U.getUser());
      if (Untrackable || !Seen.try_emplace(&U, *this, U).second)
        break;
    }
    return Untrackable ? usesOf(V) : Sum.Total;
  }

private:
  struct Handle final : CallbackVH {
    Handle(Tally &Owner, const Use &U)
        : CallbackVH(U.getUser()), Owner(Owner), Place(&U), Kind(U) {
      Owner.Sum.add(Kind, 1);
    }
    void deleted() override {
      const Use *Key = Place; // erasing destroys this handle
      Owner.Sum.add(Kind, -1);
      Owner.Seen.erase(Key);
    }
    Tally &Owner;
    const Use *Place;
    UseKind Kind;
  };
  UseSum Sum;
  std::unordered_map<const Use *, Handle> Seen;
  bool Untrackable = false;
};

UseCounts::UseCounts() = default;
UseCounts::~UseCounts() = default;
void UseCounts::clear() { Tallies.clear(); }

Uses UseCounts::of(const Value &V) {
  constexpr unsigned Many = 64; // fewer are quicker to walk than to track
  if (!V.hasNUsesOrMore(Many))
    return usesOf(V);
  std::unique_ptr<Tally> &Kept = Tallies[&V];
  if (!Kept)
    Kept = std::make_unique<Tally>();
  return Kept->update(V);
}

} // namespace compiler_opt
