#include "doubtful.h"
#include "names.h"

#include "llvm/Analysis/PostDominators.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;

namespace compiler_opt {
namespace {

/// Tells which values may become constants once calls are inlined.
class Folding {
public:
  bool settles(const Instruction &Terminator) {
    return !isa<CallBase>(Terminator) && Terminator.getNumSuccessors() > 1 &&
           mayFold(Terminator.getOperand(0));
  }

private:
  bool mayFold(const Value *V) {
    constexpr unsigned MaxDepth = 200; // keeps long chains off the stack
    if (isa<Constant>(V))
      return true;
    if (auto [Entry, IsNew] = Known.try_emplace(V, false); !IsNew)
      return Entry->second;
    const bool Folds = ++Depth > MaxDepth || workOut(*V);
    --Depth;
    return Known[V] = Folds;
  }

  bool workOut(const Value &V) {
    auto Folds = [&](const Value *Other) { return mayFold(Other); };
    if (const auto *Given = dyn_cast<Argument>(&V))
      return everyCallPasses(*Given, Folds);
    if (const auto *Call = dyn_cast<CallBase>(&V))
      return resultMayFold(*Call);
    if (const auto *Load = dyn_cast<LoadInst>(&V))
      return Load->isSimple() && holdsConstants(Load->getPointerOperand(), 0);
    if (const auto *Phi = dyn_cast<PHINode>(&V))
      return any_of(Phi->incoming_values(), Folds) && isSteered(*Phi);
    const auto *I = dyn_cast<Instruction>(&V);
    if (!I || I->mayReadOrWriteMemory() || I->isEHPad() || isa<AllocaInst>(I))
      return false;
    // One side is enough for `x && enabled()`, but not for `x & 7`.
    if (isa<SelectInst>(I) || I->getOpcode() == Instruction::And ||
        I->getOpcode() == Instruction::Or || I->getOpcode() == Instruction::Mul)
      return any_of(I->operands(), [&](const Value *Side) {
        return !isa<Constant>(Side) && mayFold(Side);
      });
    return all_of(I->operands(), Folds);
  }

  /// A function that stays in the object keeps its branches, whatever it gets.
  static bool everyCallPasses(const Argument &Given,
                              function_ref<bool(const Value *)> Fits) {
    const Function &F = *Given.getParent();
    return F.isDiscardableIfUnused() && all_of(F.uses(), [&](const Use &U) {
             const auto *Call = dyn_cast<CallBase>(U.getUser());
             return Call && Call->isCallee(&U) &&
                    Given.getArgNo() < Call->arg_size() &&
                    Fits(Call->getArgOperand(Given.getArgNo()));
           });
  }

  /// Whether a branch just before `Phi` may settle which value it gets.
  bool isSteered(const PHINode &Phi) {
    return any_of(Phi.blocks(), [&](const BasicBlock *From) {
      const BasicBlock *Before = From->getUniquePredecessor();
      return settles(*From->getTerminator()) ||
             (Before && settles(*Before->getTerminator()));
    });
  }

  bool resultMayFold(const CallBase &Call) {
    auto Folds = [&](const Value *Other) { return mayFold(Other); };
    const Function *Callee = Call.getCalledFunction();
    if (!Callee)
      return mayFold(Call.getCalledOperand()) && !Call.isInlineAsm();
    if (Callee->isDeclaration())
      return Callee->isIntrinsic() && all_of(Call.args(), Folds);
    if (any_of(Call.args(), Folds) && onlyComputes(*Callee))
      return true;
    return any_of(*Callee, [&](const BasicBlock &Block) {
      const auto *Return = dyn_cast<ReturnInst>(Block.getTerminator());
      return Return && Return->getReturnValue() &&
             mayFold(Return->getReturnValue()) &&
             !Callee->hasFnAttribute(Attribute::NoInline);
    });
  }

  /// Whether the result of `F` depends on its arguments and on constants alone.
  bool onlyComputes(const Function &F) {
    if (auto [Entry, IsNew] = Computing.try_emplace(&F, false); !IsNew)
      return Entry->second;
    const bool Only = all_of(instructions(F), [&](const Instruction &I) {
      if (const auto *Load = dyn_cast<LoadInst>(&I))
        return isConstantData(getUnderlyingObject(Load->getPointerOperand()));
      const auto *Call = dyn_cast<CallBase>(&I);
      const Function *Callee = Call ? Call->getCalledFunction() : nullptr;
      return Callee && !Callee->isDeclaration() ? onlyComputes(*Callee)
                                                : !I.mayReadFromMemory();
    });
    return Computing[&F] = Only;
  }

  static bool isConstantData(const Value *Object) {
    const auto *Global = dyn_cast<GlobalVariable>(Object);
    return Global && Global->isConstant() && Global->hasInitializer();
  }

  /// Whether `Address` is of constant data, or of a variable that is given only
  /// to functions that can be inlined. In C++ nearly every object is such a
  /// variable, and what it calls must be defined anyway, so that is for C only.
  bool holdsConstants(const Value *Address, unsigned Level) {
    constexpr unsigned MaxLevels = 4;
    const Value *Object = getUnderlyingObject(Address);
    if (const auto *Given = dyn_cast<Argument>(Object))
      return Level < MaxLevels &&
             everyCallPasses(
                 *Given,
                 [&](const Value *V) { return holdsConstants(V, Level + 1); });
    if (const auto *Slot = dyn_cast<AllocaInst>(Object))
      return !Slot->getFunction()->getName().starts_with("_Z") &&
             none_of(Slot->users(), [](const User *U) {
               const auto *Call = dyn_cast<CallBase>(U);
               const Function *To = Call ? Call->getCalledFunction() : nullptr;
               return Call && !isa<IntrinsicInst>(Call) &&
                      !(To && To->isDiscardableIfUnused());
             });
    const auto *Element = dyn_cast<GetElementPtrInst>(Address);
    return isConstantData(Object) && (!Element || mayFold(Element));
  }

  DenseMap<const Value *, bool> Known;
  DenseMap<const Function *, bool> Computing;
  unsigned Depth = 0;
};

/// Finds what a module's emitted code and data refer to.
class Reach {
public:
  /// With `Settled`, it passes over the branches that may be settled.
  Reach(const Module &M, Folding *Settled) : Settled(Settled) {
    // Another module emits what is available externally, and its references.
    for (const GlobalValue &G : M.global_values())
      if (!G.isDeclaration() &&
          (!G.isDiscardableIfUnused() || G.hasAvailableExternallyLinkage()))
        add(&G);
    while (!Pending.empty()) {
      const Constant *C = Pending.pop_back_val();
      for (const Value *Part : C->operands())
        add(Part);
      if (const auto *F = dyn_cast<Function>(C); F && !F->isDeclaration())
        walk(*F);
    }
  }

  bool has(const GlobalValue &G) const { return Found.contains(&G); }

private:
  void add(const Value *V) {
    const auto *C = dyn_cast_or_null<Constant>(V);
    if (C && !isa<ConstantData>(C) && Found.insert(C).second)
      Pending.push_back(C);
  }

  void walk(const Function &F) {
    std::optional<PostDominatorTree> Joins;
    SmallPtrSet<const BasicBlock *, 32> Seen;
    for (SmallVector<const BasicBlock *> Next{&F.front()}; !Next.empty();) {
      const BasicBlock *Block = Next.pop_back_val();
      if (!Block || !Seen.insert(Block).second)
        continue;
      for (const Instruction &I : *Block)
        for (const Value *Operand : I.operands())
          add(Operand);
      if (!Settled || !Settled->settles(*Block->getTerminator())) {
        append_range(Next, successors(Block));
        continue;
      }
      if (!Joins)
        Joins.emplace(const_cast<Function &>(F));
      Next.push_back(Joins->getNode(Block)->getIDom()->getBlock());
    }
  }

  Folding *const Settled;
  DenseSet<const Constant *> Found;
  SmallVector<const Constant *> Pending;
};

} // namespace

bool mayBeUndefined(const GlobalValue &G) {
  return G.isDeclaration() && !G.hasExternalWeakLinkage() &&
         !G.getName().starts_with("llvm.") && !isRuntimeOfCxx(G.getName());
}

SmallVector<const GlobalValue *> doubtfulDeclarations(const Module &M) {
  Folding Settled;
  const Reach Possible(M, nullptr), Certain(M, &Settled);
  SmallVector<const GlobalValue *> Doubtful;
  for (const GlobalValue &G : M.global_values())
    if (mayBeUndefined(G) && Possible.has(G) && !Certain.has(G))
      Doubtful.push_back(&G);
  return Doubtful;
}

} // namespace compiler_opt
