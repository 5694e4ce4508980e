#include "trial.h"

#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Analysis/InstructionSimplify.h"
#include "llvm/IR/Instructions.h"

using namespace llvm;

namespace compiler_opt {
namespace {

/// One pass of constant propagation over a callee, kept in tables of its own.
class FoldedCallee {
public:
  explicit FoldedCallee(const CallBase &Call) {
    Function &Callee = *Call.getCalledFunction();
    for (auto [Formal, Actual] : zip(Callee.args(), Call.args()))
      if (isa<Constant>(Actual))
        Replaced[&Formal] = Actual;
    const SimplifyQuery Query(Callee.getParent()->getDataLayout());
    Reached.insert(&Callee.front());
    for (BasicBlock *Block : ReversePostOrderTraversal<Function *>(&Callee)) {
      if (Reached.contains(Block))
        for (Instruction &I : *Block)
          visit(I, Query);
      Visited.insert(Block);
    }
  }

  Value *valueOf(Value *V) const {
    Value *Found = Replaced.lookup(V);
    return Found ? Found : V;
  }

  /// What `I` still needs: of a phi, only the values that can arrive.
  SmallVector<Value *, 4> operandsOf(const Instruction &I) const {
    SmallVector<Value *, 4> Found;
    const auto *Phi = dyn_cast<PHINode>(&I);
    for (const Use &U : I.operands())
      if (!Phi || mayPass(Phi->getIncomingBlock(U), Phi->getParent()))
        Found.push_back(valueOf(U));
    return Found;
  }

  SmallVector<const Instruction *, 32> Left; // reached, and not folded away

private:
  bool mayPass(const BasicBlock *From, const BasicBlock *To) const {
    const BasicBlock *Only = Taken.lookup(From);
    return !Visited.contains(From) ||
           (Reached.contains(From) && (!Only || Only == To));
  }

  void visit(Instruction &I, const SimplifyQuery &Query) {
    const SmallVector<Value *, 4> Operands = operandsOf(I);
    if (I.isTerminator())
      return branch(I, Operands);
    Value *Simpler = nullptr;
    if (isa<PHINode>(I))
      Simpler =
          !Operands.empty() && all_equal(Operands) ? Operands[0] : nullptr;
    else if (!isa<CallBase>(I) && !equal(Operands, I.operand_values()))
      Simpler = simplifyInstructionWithOperands(&I, Operands, Query);
    if (Simpler && Simpler != &I)
      Replaced[&I] = valueOf(Simpler);
    else
      Left.push_back(&I);
  }

  void branch(Instruction &I, ArrayRef<Value *> Operands) {
    const auto *Known =
        isBranch(I) ? dyn_cast<ConstantInt>(Operands[0]) : nullptr;
    if (!Known) {
      Reached.insert(succ_begin(&I), succ_end(&I));
      if (I.getNumSuccessors() != 1)
        Left.push_back(&I);
      return;
    }
    auto *Switch = dyn_cast<SwitchInst>(&I);
    Reached.insert(Taken[I.getParent()] =
                       Switch ? Switch->findCaseValue(Known)->getCaseSuccessor()
                              : I.getSuccessor(Known->isZero()));
  }

  SmallDenseMap<const Value *, Value *, 16> Replaced;
  SmallDenseMap<const BasicBlock *, const BasicBlock *, 8> Taken;
  SmallPtrSet<const BasicBlock *, 16> Reached, Visited;
};

} // namespace

Trial tryInlining(const CallBase &Call, const Body &Whole,
                  FunctionAnalysisManager &FAM) {
  constexpr unsigned MostInstructions = 200; // which bounds the time of a call
  Function &Callee = *Call.getCalledFunction();
  const bool DropsResult = Call.use_empty() && !Call.getType()->isVoidTy();
  if (Whole.Instructions > MostInstructions ||
      !(DropsResult || any_of(Call.args(), IsaPred<Constant>)))
    return {Whole.BodySize, Whole.Calls, Whole.Branches, Whole.ConstantResults};

  const FoldedCallee Folded(Call);
  SmallSetVector<const Instruction *, 32> Needed;
  for (const Instruction *I : Folded.Left)
    if (isa<ReturnInst>(I)
            ? !DropsResult
            : I->isTerminator() || (I->mayHaveSideEffects() && !isMarker(*I)))
      Needed.insert(I);
  Trial Found{};
  const TargetTransformInfo &TTI = FAM.getResult<TargetIRAnalysis>(Callee);
  for (size_t Next = 0; Next < Needed.size(); ++Next) {
    const Instruction &I = *Needed[Next];
    for (const Value *Operand : Folded.operandsOf(I))
      if (const auto *Source = dyn_cast<Instruction>(Operand))
        Needed.insert(Source);
    Found.CodeSize += isCopied(I) ? codeSizeOf(I, TTI) : 0;
    Found.Calls += needsCall(I);
    Found.Branches += isBranch(I);
    if (const auto *Return = dyn_cast<ReturnInst>(&I);
        Return && Return->getReturnValue()) {
      Value *Result = Folded.valueOf(Return->getReturnValue());
      Found.ConstantResults +=
          isa<PHINode, SelectInst>(Result)
              ? count_if(Folded.operandsOf(*cast<Instruction>(Result)),
                         IsaPred<Constant>)
              : isa<Constant>(Result);
    }
  }
  return Found;
}

} // namespace compiler_opt
