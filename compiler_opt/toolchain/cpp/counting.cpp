#include "counting.h"

#include "llvm/ADT/DepthFirstIterator.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Support/CommandLine.h"

using namespace llvm;

namespace compiler_opt {

void CountingAdvisor::onPassEntry(LazyCallGraph::SCC *SCC) {
  MLInlineAdvisor::onPassEntry(SCC);
  Large = nullptr;
}

bool CountingAdvisor::isLarge(const Function &Caller) {
  constexpr unsigned ManyBlocks = 512, StockFeatures = 38;
  // A patched LLVM may draw on other counts, and with this option LLVM makes
  // advice of its own.
  static const cl::Option *const Skips =
      cl::getRegisteredOptions().lookup("ml-inliner-skip-policy");
  if (Large != &Caller && FeatureMap.size() == StockFeatures &&
      !(Skips && Skips->getNumOccurrences()) &&
      hasNItemsOrMore(Caller, ManyBlocks)) {
    Large = &Caller;
    Reached.clear();
    Total = {};
    findReached();
  }
  return Large == &Caller;
}

void CountingAdvisor::add(const BlockCounts &More, int Sign) {
  Total.Blocks += Sign * More.Blocks;
  Total.Branches += Sign * More.Branches;
  Total.Instructions += Sign * More.Instructions;
  Total.Calls += Sign * More.Calls;
}

void CountingAdvisor::count(const BasicBlock &Block) {
  BlockCounts &Own = Reached[&Block];
  add(Own, -1);
  Own = {1};
  const Instruction *Last = Block.getTerminator();
  // A switch or a conditional branch, whose class differs between versions.
  if (!isa<CallBase>(Last) && Last->getNumSuccessors() &&
      Last->getOperand(0)->getType()->isIntegerTy())
    Own.Branches = Last->getNumSuccessors();
  for (const Instruction &I : Block) {
    Own.Instructions += !I.isDebugOrPseudoInst();
    const auto *Call = dyn_cast<CallBase>(&I);
    const Function *Target = Call ? Call->getCalledFunction() : nullptr;
    Own.Calls += Target && !Target->isDeclaration();
  }
  add(Own, 1);
}

/// Walks the whole function, but counts only blocks that are new.
void CountingAdvisor::findReached() {
  df_iterator_default_set<const BasicBlock *> Seen;
  for (const BasicBlock *Block : depth_first_ext(Large, Seen))
    if (!Reached.contains(Block))
      count(*Block);
  SmallVector<const BasicBlock *> Lost;
  for (const auto &[Block, Own] : Reached)
    if (!Seen.contains(Block))
      add(Own, -1), Lost.push_back(Block);
  for (const BasicBlock *Block : Lost)
    Reached.erase(Block);
}

void CountingAdvisor::update(const BasicBlock &From,
                             ArrayRef<const BasicBlock *> Touched,
                             ArrayRef<const BasicBlock *> Following) {
  for (const BasicBlock *Block :
       concat<const BasicBlock *const>(Touched, Following))
    if (Reached.contains(Block))
      count(*Block);
  if (!Reached.contains(&From))
    return;
  SmallPtrSet<const BasicBlock *, 4> Awaited(Following.begin(),
                                             Following.end());
  for (SmallVector<const BasicBlock *> Pending{&From}; !Pending.empty();)
    for (const BasicBlock *Next : successors(Pending.pop_back_val())) {
      const bool IsNew = !Reached.contains(Next);
      if (IsNew)
        count(*Next);
      if (Awaited.erase(Next) || IsNew)
        Pending.push_back(Next);
    }
  if (!Awaited.empty()) // the callee cannot throw, or cannot return
    findReached();
}

/// Gives LLVM the caller's new counts. Its totals for the module move only in
/// `onSuccessfulInlining`, which analyses the caller of the advice it is given.
/// So it is given advice on a stand-in: a function of one block, which calls
/// the same callee, and whose cached counts change as the real caller's did.
void CountingAdvisor::publish(const MLInlineAdvice &Done, bool CalleeDeleted) {
  Function &Caller = *Done.getCaller(), &Callee = *Done.getCallee();
  const Uses Found = FunctionUses.of(Caller);
  FunctionPropertiesInfo &Own = getCachedFPI(Caller);
  Own.BasicBlockCount = Total.Blocks;
  Own.BlocksReachedFromConditionalInstruction = Total.Branches;
  Own.TotalInstructionCount = Total.Instructions;
  Own.DirectCallsToDefinedFunctions = Total.Calls;
  Own.Uses = !Caller.hasLocalLinkage() + Found.Calls + Found.Other;

  IRBuilder<> Builder(Caller.getContext());
  if (!Scratch) {
    Scratch = std::make_unique<Module>("", Caller.getContext());
    Function::Create(FunctionType::get(Builder.getVoidTy(), false),
                     GlobalValue::ExternalLinkage, "", *Scratch);
  }
  Function &StandIn = *Scratch->begin();
  Builder.SetInsertPoint(BasicBlock::Create(Caller.getContext(), "", &StandIn));
  SmallVector<Value *> Arguments;
  for (Type *Parameter : Callee.getFunctionType()->params())
    Arguments.push_back(PoisonValue::get(Parameter));
  CallInst *Call = Builder.CreateCall(&Callee, Arguments);
  Builder.CreateRetVoid();

  CountedAdvice Same(*this, *Call, true);
  FunctionPropertiesInfo &Changed = getCachedFPI(StandIn);
  Changed.TotalInstructionCount += Total.Instructions - Done.CallerIRSize;
  Changed.DirectCallsToDefinedFunctions +=
      Total.Calls + getLocalCalls(Callee) - Done.CallerAndCalleeEdges;
  CalleeDeleted ? Same.recordInliningWithCalleeDeleted()
                : Same.recordInlining();
  FAM.clear(StandIn, "");
  StandIn.deleteBody();
}

/// LLVM asks the dominator tree only whether it has the call's block. The
/// inliner drops that tree before any other pass can see it.
bool CountingAdvisor::isLive(CallBase &CB) {
  Function &Caller = *CB.getCaller();
  if (isForcedToStop() || !isLarge(Caller))
    return true;
  if (!Reached.contains(CB.getParent()))
    return false;
  DominatorTree &Tree = FAM.getResult<DominatorTreeAnalysis>(Caller);
  if (!Tree.getNode(CB.getParent()))
    Tree.addNewBlock(CB.getParent(), &Caller.getEntryBlock());
  return true;
}

std::unique_ptr<InlineAdvice> CountingAdvisor::getAdviceImpl(CallBase &CB) {
  if (isLive(CB))
    return MLInlineAdvisor::getAdviceImpl(CB);
  return std::make_unique<InlineAdvice>(this, CB, getCallerORE(CB), false);
}

std::unique_ptr<InlineAdvice> CountingAdvisor::getMandatoryAdvice(CallBase &CB,
                                                                  bool Inline) {
  if (Inline && isLive(CB))
    return MLInlineAdvisor::getMandatoryAdvice(CB, true);
  return std::make_unique<InlineAdvice>(this, CB, getCallerORE(CB), false);
}

std::unique_ptr<MLInlineAdvice>
CountingAdvisor::getMandatoryAdviceImpl(CallBase &CB) {
  return std::make_unique<CountedAdvice>(*this, CB, true);
}

CountingAdvisor::CountedAdvice::CountedAdvice(CountingAdvisor &Owner,
                                              CallBase &CB, bool Inline)
    : MLInlineAdvice(&Owner, CB, Owner.getCallerORE(CB), Inline),
      Counts(Owner) {
  if (!Inline || !Owner.isLarge(*Caller))
    return;
  Touched = {&Caller->getEntryBlock(), Block};
  for (const User *U : CB.users()) // an indirect call may become direct
    if (const auto *Call = dyn_cast<CallBase>(U);
        Call && Call->getCalledOperand() == &CB)
      Touched.push_back(Call->getParent());
  append_range(Following, successors(Block));
}

void CountingAdvisor::CountedAdvice::inlined(bool CalleeDeleted) {
  if (Touched.empty())
    return Counts.onSuccessfulInlining(*this, CalleeDeleted);
  Counts.update(*Block, Touched, Following);
  Counts.publish(*this, CalleeDeleted);
}

} // namespace compiler_opt
