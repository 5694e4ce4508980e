#include "functions.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;

namespace compiler_opt {

bool isMarker(const Instruction &I) {
  const auto *Call = dyn_cast<IntrinsicInst>(&I);
  return Call && Call->isAssumeLikeIntrinsic();
}

bool needsCall(const Instruction &I) {
  return isa<CallBase>(I) && (!isa<IntrinsicInst>(I) || isa<MemIntrinsic>(I));
}

bool isBranch(const Instruction &I) {
  return I.isTerminator() && I.getNumSuccessors() > 1 && !isa<CallBase>(I);
}

bool isCopied(const Instruction &I) {
  return !I.isTerminator() || I.getNumSuccessors() > 1;
}

unsigned codeSizeOf(const Instruction &I, const TargetTransformInfo &TTI) {
  const InstructionCost Cost =
      TTI.getInstructionCost(&I, TargetTransformInfo::TCK_CodeSize);
  int Units = 0;
  while (Units < 8 && Cost > Units)
    ++Units;
  return Units;
}

static unsigned constantResults(const Instruction &I) {
  if (!isa<ReturnInst>(I) || !I.getNumOperands())
    return 0;
  const Value *Result = I.getOperand(0);
  return isa<PHINode, SelectInst>(Result)
             ? count_if(cast<User>(Result)->operands(), IsaPred<Constant>)
             : isa<Constant>(Result);
}

static bool isLargeConstant(const Value *V) {
  const auto *Number = dyn_cast<ConstantInt>(V);
  return Number ? Number->getValue().getSignificantBits() > 9
                : isa<ConstantFP>(V);
}

static bool comesFromArgument(const Value *V) {
  return isa<Argument>(V->stripInBoundsConstantOffsets());
}

uint32_t fingerprintOf(const Function &F) {
  uint64_t Opcodes = 1;
  for (const Instruction &I : instructions(F))
    if (!isMarker(I))
      Opcodes = mix(Opcodes, I.getOpcode());
  return Opcodes >> 32 | 1;
}

Body measure(Function &F, FunctionAnalysisManager &FAM) {
  const TargetTransformInfo &TTI = FAM.getResult<TargetIRAnalysis>(F);
  const unsigned RegisterBits =
      F.getParent()->getDataLayout().getPointerSizeInBits();
  Body B;
  for (const Instruction &I : instructions(F)) {
    if (isMarker(I))
      continue;
    ++B.Instructions;
    ++B.Opcodes[I.getOpcode()];
    const unsigned Size = codeSizeOf(I, TTI);
    B.CodeSize += Size;
    B.BodySize += isCopied(I) ? Size : 0;
    B.Branches += isBranch(I);
    B.ConstantResults += constantResults(I);
    B.LongLived += I.isUsedOutsideOfBlock(I.getParent());
    B.LargeConstants += count_if(I.operands(), isLargeConstant);
    B.WideOperations += I.getType()->isFloatingPointTy() ||
                        I.getType()->getScalarSizeInBits() > RegisterBits;
    const auto *Call = dyn_cast<CallBase>(&I);
    for (const Use &Operand : I.operands())
      B.GlobalOperands +=
          isa<GlobalValue>(Operand) && !(Call && Call->isCallee(&Operand));
    if (const Value *Address = getLoadStorePointerOperand(&I))
      B.ArgumentAccesses += comesFromArgument(Address);
    if (!needsCall(I))
      continue;
    ++B.Calls;
    B.CallArguments += Call->arg_size();
    B.ThrowingCalls += !Call->doesNotThrow();
    const Function *Target = Call->getCalledFunction();
    B.IndirectCalls += !Target;
    B.DiscardableCalls +=
        Target && !Target->isDeclaration() && Target->isDiscardableIfUnused();
    for (const Value *Passed : Call->args())
      B.ArgumentEscapes +=
          Passed->getType()->isPointerTy() && comesFromArgument(Passed);
  }
  return B;
}

Functions::Functions(Module &M, ArrayRef<Facts> Census)
    : Target(M.getTargetTriple()), Census(Census) {
  DenseMap<uint64_t, unsigned> WithShape;
  for (const Function &F : M)
    if (!F.isDeclaration())
      ++WithShape[shapeOf(F, 0) >> 1]; // clear of DenseMap's reserved keys
  for (const Function &F : M)
    if (!F.isDeclaration()) {
      Record &R = (*this)[F];
      R.Twins = WithShape[R.Shape >> 1];
    }
}

Record &Functions::operator[](const Function &F) {
  // ThinLTO appends a hash of the module to the locals that it promotes.
  auto [Entry, IsNew] = Records.try_emplace(F.getName().split(".llvm.").first);
  Record &R = Entry->second;
  if (!IsNew)
    return R;
  R.Name = Entry->first();
  R.Index = InOrder.size();
  InOrder.push_back(&R);
  R.Key = keyOf(R.Name);
  R.First = usesOf(F);
  R.Local = F.hasLocalLinkage();
  R.Pinned = R.First.Other || !F.isDiscardableIfUnused();
  if (ArrayRef<Facts> Known = lookup(Census, R.Key); !R.Local && !Known.empty())
    R.Program = Known.front();
  R.Program.Modules = std::max<uint16_t>(R.Program.Modules, 1);
  R.Program.FoldClass = std::max<uint16_t>(R.Program.FoldClass, 1);
  R.Program.Pinned |= R.Pinned;
  R.Counted = R.Local || R.Program.Calls;
  if (!R.Program.Calls)
    R.Program.Calls = std::min(R.First.Calls, 0xFFFFu);
  return R;
}

void Functions::forgetBodies() {
  for (auto &Entry : Records) {
    Entry.second.AsCallee.reset();
    Entry.second.AsCaller.reset();
  }
}

/// Functions of one shape are likely to be folded into one by the linker.
uint64_t Functions::shapeOf(const Function &F, unsigned Depth) {
  constexpr unsigned MaxDepth = 200; // keeps long call chains off the stack
  Record &R = (*this)[F];
  if (R.Shape || Depth > MaxDepth)
    return R.Shape;
  R.Shape = 1; // what a recursive call sees
  uint64_t Shape = 1;
  for (const Instruction &I : instructions(F)) {
    if (isMarker(I))
      continue;
    Shape = mix(Shape, I.getOpcode() << 8 | I.getType()->getTypeID());
    for (const Value *Operand : I.operands()) {
      const auto *Target = dyn_cast<Function>(Operand);
      if (Target && !Target->isDeclaration()) {
        Shape = mix(Shape, shapeOf(*Target, Depth + 1));
      } else if (const auto *Number = dyn_cast<ConstantInt>(Operand)) {
        Shape = mix(Shape, Number->getLimitedValue());
      } else if (isa<GlobalValue>(Operand)) {
        for (char C : Operand->getName())
          Shape = mix(Shape, C);
      }
    }
    if (const auto *Call = dyn_cast<CallBase>(&I))
      if (const Function *Target = Call->getCalledFunction())
        if (!Target->isDeclaration())
          FirstCalls.push_back({R.Index, (*this)[*Target].Index});
  }
  R.Fingerprint = fingerprintOf(F);
  return R.Shape = Shape | 2;
}

} // namespace compiler_opt
