#include "lifetimes.h"
#include "pass.h"
#include "stack.h"

#include "llvm/IR/CFG.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;

namespace compiler_opt {
namespace {

struct Life {
  explicit Life(AllocaInst &Variable) {
    for (SmallVector<Value *> Addresses{&Variable}; !Addresses.empty();)
      for (Use &U : Addresses.pop_back_val()->uses()) {
        auto *By = cast<Instruction>(U.getUser());
        if (isa<GetElementPtrInst>(By))
          Addresses.push_back(By);
        else if (auto *Phi = dyn_cast<PHINode>(By))
          Uses.push_back(Phi->getIncomingBlock(U)->getTerminator());
        else if (!By->isLifetimeStartOrEnd())
          Uses.push_back(By);
        else if (cast<IntrinsicInst>(By)->getIntrinsicID() ==
                 Intrinsic::lifetime_start)
          Starts.push_back(By);
        else
          Ends.push_back(By);
      }
  }

  SmallVector<Instruction *, 4> Starts, Ends, Uses;
};

/// Whether `Block` can run again before `Start` does, which would then begin a
/// life that is under way.
bool repeatsWithout(BasicBlock &Block, BasicBlock &Start) {
  SmallPtrSet<BasicBlock *, 32> Seen{&Start};
  for (SmallVector<BasicBlock *> Next(successors(&Block)); !Next.empty();) {
    BasicBlock *Reached = Next.pop_back_val();
    if (Reached == &Block)
      return true;
    if (Seen.insert(Reached).second)
      append_range(Next, successors(Reached));
  }
  return false;
}

bool narrow(const Life &Given, const DominatorTree &Tree) {
  Instruction &Start = *Given.Starts.front();
  BasicBlock *From = Start.getParent(), *To = nullptr;
  for (Instruction *Use : Given.Uses)
    if (BasicBlock *In = Use->getParent(); Tree.isReachableFromEntry(In))
      To = To ? Tree.findNearestCommonDominator(To, In) : In;
  if (!To || !Tree.dominates(From, To))
    return false;
  while (To != From &&
         (To->getFirstInsertionPt() == To->end() || repeatsWithout(*To, *From)))
    To = Tree.getNode(To)->getIDom()->getBlock();
  if (To == From)
    return false;
  Start.moveBefore(*To, To->getFirstInsertionPt());
  return true;
}

bool narrowLifetimes(Function &F) {
  SmallVector<Life> Lives;
  for (Instruction &I : F.getEntryBlock())
    if (auto *Variable = dyn_cast<AllocaInst>(&I))
      if (Life Own(*Variable); Own.Starts.size() == 1 && Own.Ends.size() > 1)
        Lives.push_back(std::move(Own));
  if (Lives.empty())
    return false;
  const DominatorTree Tree(F);
  return count_if(Lives, [&](const Life &L) { return narrow(L, Tree); });
}

struct SlotSharingPass : PassBase<SlotSharingPass> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    const StackRule Stack(M, 0);
    bool Changed = false;
    for (Function &F : M)
      Changed |= !F.isDeclaration() && Stack.differs(F) && narrowLifetimes(F);
    return Changed ? PreservedAnalyses::none() : PreservedAnalyses::all();
  }
};

} // namespace

void addSlotSharing(ModulePassManager &Passes) {
  Passes.addPass(SlotSharingPass());
}

} // namespace compiler_opt
