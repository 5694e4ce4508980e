#include "merge.h"

#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/GetElementPtrTypeIterator.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"

#include <deque>

using namespace llvm;

namespace compiler_opt {
namespace {

/// Attributes that promise something and ask for nothing, so may be dropped.
constexpr Attribute::AttrKind Promises[] = {
    Attribute::Alignment,
    Attribute::Dereferenceable,
    Attribute::DereferenceableOrNull,
    Attribute::InlineHint,
    Attribute::MustProgress,
    Attribute::NoAlias,
    Attribute::NonNull,
    Attribute::NoRecurse,
    Attribute::NoUndef,
    Attribute::Range,
    Attribute::Writable,
};

/// `Own` less the promises that `Other` does not make too.
AttributeList sharedPromises(LLVMContext &Context, AttributeList Own,
                             AttributeList Other) {
  AttributeList Shared = Own;
  for (unsigned At : Own.indexes())
    for (Attribute A : Own.getAttributes(At)) {
      if (A.isStringAttribute() || !is_contained(Promises, A.getKindAsEnum()))
        continue;
      const bool PlacesCopy = A.hasAttribute(Attribute::Alignment) &&
                              Own.hasAttributeAtIndex(At, Attribute::ByVal);
      if (!PlacesCopy && A != Other.getAttributeAtIndex(At, A.getKindAsEnum()))
        Shared = Shared.removeAttributeAtIndex(Context, At, A.getKindAsEnum());
    }
  return Shared;
}

/// Spells a function as numbers, which are equal for functions that do the
/// same. Types, constants and attributes are unique in LLVM, so their addresses
/// serve.
class Speller {
public:
  explicit Speller(Module &M)
      : Context(M.getContext()), Layout(M.getDataLayout()) {}

  ArrayRef<uint64_t> spell(const Function &F) {
    Words.clear();
    Numbers.clear();
    for (const Argument &A : F.args())
      Numbers.try_emplace(&A, Numbers.size());
    for (const BasicBlock &Block : F) {
      Numbers.try_emplace(&Block, Numbers.size());
      for (const Instruction &I : Block)
        Numbers.try_emplace(&I, Numbers.size());
    }
    put(F.getFunctionType(), F.getType(), F.getCallingConv(),
        F.getAlign().valueOrOne().value(), demands(F.getAttributes()),
        F.hasSection() ? F.getSection().data() : nullptr,
        F.hasPersonalityFn() ? F.getPersonalityFn() : nullptr);
    putDemands(F);
    for (const Instruction &I : instructions(F))
      putInstruction(I), putDemands(I);
    return Words;
  }

private:
  template <typename... Ts> void put(Ts... Items) {
    (Words.push_back(uint64_t(Items)), ...);
  }

  /// Addresses are even, so local values get odd numbers.
  void putValue(const Value *V) {
    auto Local = Numbers.find(V);
    put(Local == Numbers.end() ? uint64_t(V) : 2 * Local->second + 1);
  }

  const void *demands(AttributeList Given) {
    auto [Entry, IsNew] = Demands.try_emplace(Given);
    if (!IsNew)
      return Entry->second;
    AttributeList Left = sharedPromises(Context, Given, {});
    for (unsigned At :
         Given.indexes()) // of a result's type, only its size counts
      if (Attribute Result =
              Given.getAttributeAtIndex(At, Attribute::StructRet);
          Result.isValid() && !Result.getValueAsType()->isScalableTy())
        Left = Left.replaceAttributeTypeAtIndex(
            Context, At, Attribute::StructRet,
            ArrayType::get(Type::getInt8Ty(Context),
                           Layout.getTypeAllocSize(Result.getValueAsType())));
    return Entry->second = Left.getRawPointer();
  }

  /// Most metadata only promises. These kinds ask the code generator for more.
  template <typename Holder> void putDemands(const Holder &Given) {
    for (unsigned Kind : {LLVMContext::MD_section_prefix,
                          LLVMContext::MD_pcsections, LLVMContext::MD_mmra})
      if (const MDNode *Node = Given.getMetadata(Kind))
        put(Kind, Node);
  }

  void putSize(TypeSize Size) {
    put(Size.getKnownMinValue(), Size.isScalable());
  }

  void putArrays(Type *Whole) {
    if (Whole->isArrayTy())
      return put(Whole);
    for (Type *Part : Whole->subtypes())
      putArrays(Part);
  }

  void putInstruction(const Instruction &I) {
    put(I.getOpcode(), I.getType(), I.getNumOperands());
    if (isa<NoAliasScopeDeclInst>(I))
      return; // it only names a scope for metadata
    const auto *Call = dyn_cast<CallBase>(&I);
    for (const Use &Operand : I.operands())
      if (Call && Call->isCallee(&Operand) && Operand == I.getFunction())
        put(0);
      else
        putValue(Operand);
    if (Call) {
      const auto *Plain = dyn_cast<CallInst>(Call);
      put(Call->getFunctionType(), Call->getCallingConv(),
          demands(Call->getAttributes()), Plain ? Plain->getTailCallKind() : 0);
    } else if (const auto *Slot = dyn_cast<AllocaInst>(&I)) {
      putSize(Layout.getTypeAllocSize(Slot->getAllocatedType()));
      // -fstack-protector guards arrays by their type, and orders them by it.
      if (I.getFunction()->hasStackProtectorFnAttr())
        putArrays(Slot->getAllocatedType());
      put(Slot->getAlign().value(), Slot->isSwiftError(),
          Slot->isUsedWithInAlloca());
    } else if (isa<GetElementPtrInst>(I)) {
      for (auto Step = gep_type_begin(I); Step != gep_type_end(I); ++Step)
        putSize(Step.isSequential()
                    ? Step.getSequentialElementStride(Layout)
                    : Layout.getStructLayout(Step.getStructType())
                          ->getElementOffset(cast<Constant>(Step.getOperand())
                                                 ->getUniqueInteger()
                                                 .getZExtValue())),
            put(Step.isSequential());
    } else if (const auto *Phi = dyn_cast<PHINode>(&I)) {
      for (const BasicBlock *From : Phi->blocks())
        putValue(From);
    } else if (const auto *Switch = dyn_cast<SwitchInst>(&I)) {
      for (const auto &Case : Switch->cases()) // no operands, from LLVM 22 on
        put(Case.getCaseValue());
    } else if (const auto *Pad = dyn_cast<LandingPadInst>(&I)) {
      put(Pad->isCleanup());
    }
  }

  LLVMContext &Context;
  const DataLayout &Layout;
  std::vector<uint64_t> Words;
  DenseMap<const Value *, uint64_t> Numbers;
  DenseMap<AttributeList, const void *> Demands;
};

/// For functions of one spelling, compares what it leaves out: predicates,
/// orderings, masks and the like.
bool haveSameDetails(const Function &F, const Function &G) {
  for (auto [A, B] : zip(instructions(F), instructions(G))) {
    const auto *Call = dyn_cast<CallBase>(&A);
    if (Call ? !Call->hasIdenticalOperandBundleSchema(cast<CallBase>(B))
             : !isa<AllocaInst, GetElementPtrInst>(A) &&
                   !A.hasSameSpecialState(&B))
      return false;
  }
  return true;
}

void keepSharedPromises(Function &Kept, Function &Twin) {
  LLVMContext &Context = Kept.getContext();
  Kept.setAttributes(
      sharedPromises(Context, Kept.getAttributes(), Twin.getAttributes()));
  Kept.removeFnAttr(Attribute::NoRecurse); // one may call the other, indirectly
  SmallVector<std::pair<unsigned, MDNode *>> Attached;
  for (auto [A, B] : zip(instructions(Kept), instructions(Twin))) {
    A.andIRFlags(&B);
    if (auto *Call = dyn_cast<CallBase>(&A))
      Call->setAttributes(sharedPromises(Context, Call->getAttributes(),
                                         cast<CallBase>(B).getAttributes()));
    A.getAllMetadataOtherThanDebugLoc(Attached);
    for (auto [Kind, Node] : Attached)
      if (Kind == LLVMContext::MD_tbaa)
        A.setMetadata(Kind,
                      MDNode::getMostGenericTBAA(Node, B.getMetadata(Kind)));
      else if (Kind != LLVMContext::MD_DIAssignID &&
               Kind != LLVMContext::MD_prof && Node != B.getMetadata(Kind))
        A.setMetadata(Kind, nullptr);
    Attached.clear();
  }
}

bool canMerge(const Function &F) {
  return F.hasLocalLinkage() && !F.hasGC() && !F.hasPrefixData() &&
         !F.hasPrologueData() && !F.isPresplitCoroutine() &&
         !F.hasFnAttribute(Attribute::Naked) &&
         !F.hasFnAttribute(Attribute::NoMerge) &&
         none_of(F, [](const BasicBlock &B) { return B.hasAddressTaken(); });
}

/// Whether a pointer to `F` must stay one to `F` itself. Control-flow integrity
/// knows a function's type by its address.
bool ownsAddress(const Function &F) {
  return F.hasAddressTaken() &&
         (!F.hasGlobalUnnamedAddr() || F.hasMetadata(LLVMContext::MD_type) ||
          F.hasMetadata(LLVMContext::MD_kcfi_type) ||
          F.hasMetadata(LLVMContext::MD_func_sanitize));
}

void redirectCalls(Function &From, Function &To) {
  for (Use &U : make_early_inc_range(From.uses())) {
    auto *Call = dyn_cast<CallBase>(U.getUser());
    if (!Call || !Call->isCallee(&U))
      continue;
    U.set(&To);
    // A call between functions with debug information must have a location.
    if (DISubprogram *Scope = Call->getCaller()->getSubprogram();
        Scope && !Call->getDebugLoc())
      Call->setDebugLoc(DILocation::get(To.getContext(), 0, 0, Scope));
  }
}

} // namespace

void mergeIdentical(Module &M, function_ref<bool(const Function &)> Eligible,
                    function_ref<void(Function &, Function &)> Merged) {
  SmallVector<GlobalValue *> Named; // by assembly, perhaps
  collectUsedGlobalVariables(M, Named, false);
  collectUsedGlobalVariables(M, Named, true);
  const SmallPtrSet<const Value *, 8> Excluded(Named.begin(), Named.end());

  DenseMap<Function *, bool> Queued; // holds the functions not yet merged away
  std::deque<Function *> Queue;
  for (Function &F : M)
    if (canMerge(F) && Eligible(F) && !Excluded.contains(&F))
      Queue.push_back(&F), Queued[&F] = true;

  Speller Spelling(M);
  BumpPtrAllocator Storage;
  DenseMap<ArrayRef<uint64_t>, SmallVector<Function *, 1>> BySpelling;
  for (; !Queue.empty(); Queue.pop_front()) {
    Function *Twin = Queue.front();
    if (!Queued.contains(Twin))
      continue;
    Queued[Twin] = false;
    auto &Alike = BySpelling[Spelling.spell(*Twin).copy(Storage)];
    Function **Kept = find_if(Alike, [&](Function *Other) {
      return Other != Twin && Queued.contains(Other) &&
             haveSameDetails(*Other, *Twin);
    });
    if (Kept == Alike.end()) {
      Alike.push_back(Twin);
      continue;
    }
    if (ownsAddress(*Twin) && !ownsAddress(**Kept))
      std::swap(Twin, *Kept);
    Merged(**Kept, *Twin);
    keepSharedPromises(**Kept, *Twin);
    Queued.erase(Twin);
    for (User *U : Twin->users()) // they may now be identical in their turn
      if (auto *I = dyn_cast<Instruction>(U))
        if (auto Entry = Queued.find(I->getFunction());
            Entry != Queued.end() && !std::exchange(Entry->second, true))
          Queue.push_back(Entry->first);
    redirectCalls(*Twin, **Kept);
    if (!ownsAddress(*Twin))
      Twin->replaceAllUsesWith(*Kept);
  }
}

} // namespace compiler_opt
