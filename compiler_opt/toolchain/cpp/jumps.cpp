#include "jumps.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;

namespace compiler_opt {
namespace {

/// Whether inlining could leave the memory at `Address` in registers: it is
/// only read and written, here and in the small functions that get it.
bool mayDissolve(const Value &Address, unsigned Depth = 0) {
  constexpr unsigned MaxDepth = 12, MaxUses = 64, MaxBlocks = 8;
  if (Depth > MaxDepth || Address.hasNUsesOrMore(MaxUses))
    return false;
  return all_of(Address.uses(), [&](const Use &U) {
    const User *By = U.getUser();
    if (isa<GetElementPtrInst>(By))
      return mayDissolve(*By, Depth + 1);
    if (const auto *Store = dyn_cast<StoreInst>(By)) // a guard may hold it
      return U != Store->getValueOperand() ||
             !isa<GlobalValue>(getUnderlyingObject(Store->getPointerOperand()));
    const auto *Call = dyn_cast<CallBase>(By);
    if (!Call || isa<IntrinsicInst>(Call))
      return true;
    const Function *Callee = Call->getCalledFunction();
    return Callee && !Callee->isDeclaration() && !Callee->isInterposable() &&
           U.getOperandNo() < Callee->arg_size() &&
           (Callee->hasOneUse() || hasNItemsOrLess(*Callee, MaxBlocks)) &&
           mayDissolve(*Callee->getArg(U.getOperandNo()), Depth + 1);
  });
}

/// Whether `Call` is given a variable of its caller for which `Is` holds.
bool getsVariable(const CallBase &Call, function_ref<bool(const Value &)> Is) {
  return any_of(Call.args(), [&](const Value *Passed) {
    const Value *Object = getUnderlyingObject(Passed);
    return isa<AllocaInst>(Object) && Is(*Object);
  });
}

/// Whether `Call` is to a function that leaves no code once it is inlined.
bool vanishes(const CallBase &Call) {
  const Function *Callee = Call.getCalledFunction();
  return Callee && Callee->size() == 1 && !Callee->isInterposable() &&
         isa<ReturnInst>(Callee->front().getFirstNonPHIOrDbg());
}

/// Whether the caller returns straight after `Call`, with its result if any.
bool isLast(const CallBase &Call, bool PastArithmetic) {
  constexpr int Horizon = 32; // instructions
  const Instruction *I = Call.getNextNode();
  if (const auto *Invoke = dyn_cast<InvokeInst>(&Call)) // it may not throw
    I = PastArithmetic ? &Invoke->getNormalDest()->front() : nullptr;
  for (int Seen = 0; I && Seen < Horizon; ++Seen) {
    if (const auto *Return = dyn_cast<ReturnInst>(I))
      return PastArithmetic || !Return->getReturnValue() || !Call.use_empty();
    const auto *Other = dyn_cast<CallBase>(I);
    const bool IsFree =
        I->isLifetimeStartOrEnd() || I->isDebugOrPseudoInst() ||
        isa<PHINode, CastInst, ExtractValueInst, InsertValueInst>(I) ||
        I->isTerminator() || (Other && vanishes(*Other));
    if (!IsFree && (!PastArithmetic || I->mayHaveSideEffects()))
      return false;
    const BasicBlock *Next = I->getParent()->getSingleSuccessor();
    I = I->isTerminator() && Next ? &Next->front() : I->getNextNode();
  }
  return false;
}

} // namespace

bool isRealCall(const CallBase &Call) {
  return !isa<IntrinsicInst>(Call) && !Call.isInlineAsm();
}

bool mayBecomeJump(const CallBase &Call, bool Recurs) {
  return isRealCall(Call) && isLast(Call, Recurs) &&
         !getsVariable(Call, [](const Value &V) { return !mayDissolve(V); });
}

bool mayLoopByJumps(const Function &F) {
  SmallPtrSet<const Function *, 8> Seen;
  for (SmallVector<const Function *> Next{&F}; !Next.empty();)
    for (const Instruction &I : instructions(*Next.pop_back_val())) {
      const auto *Call = dyn_cast<CallBase>(&I);
      const Function *Callee = Call ? Call->getCalledFunction() : nullptr;
      if (!Call || !mayBecomeJump(*Call, Callee == &F))
        continue;
      if (!Callee || Callee == &F)
        return true;
      if (Seen.insert(Callee).second)
        Next.push_back(Callee);
    }
  return false;
}

bool keepingLosesJump(const CallBase &Call, bool CallerJumps) {
  if (!CallerJumps)
    return false;
  // A variable whose address gets out must outlive every later call.
  if (getsVariable(Call, [](const Value &V) { return mayDissolve(V); }))
    return true;
  if (!isLast(Call, false))
    return false;
  // A jump has room on the stack only for as many arguments as its caller got.
  constexpr unsigned InRegisters = 4; // on Arm, which has the fewest
  return vanishes(Call) || Call.hasByValArgument() ||
         Call.arg_size() >
             std::max<size_t>(InRegisters, Call.getCaller()->arg_size());
}

} // namespace compiler_opt
