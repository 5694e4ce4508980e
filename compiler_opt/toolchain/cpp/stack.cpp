#include "stack.h"
#include "jumps.h"

#include "llvm/IR/Constants.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/TargetParser/Triple.h"

using namespace llvm;

namespace compiler_opt {
namespace {

constexpr StringLiteral HistoryName = "compiler_opt.history";
// NO_FRAME_BOUND in policy.py. It is also the size of a frame that has none.
constexpr uint64_t Unbounded = (1u << 31) - 1;

uint64_t slotBytes(TypeSize Size, Align Alignment) {
  constexpr uint64_t Word = 4, StackAlignment = 16;
  if (Size.isScalable())
    return Unbounded;
  const uint64_t To = Alignment.value();
  return std::min(alignTo(Size.getFixedValue(), std::max(To, Word)),
                  Unbounded) +
         (To > StackAlignment ? To : 0);
}

/// The copies that a call makes of the structures it passes by value.
uint64_t byValueBytes(const CallBase &Call) {
  const DataLayout &Layout = Call.getModule()->getDataLayout();
  uint64_t Bytes = 0;
  for (unsigned I = 0; I < Call.arg_size(); ++I)
    if (Call.isByValArgument(I))
      Bytes += slotBytes(Layout.getTypeAllocSize(Call.getParamByValType(I)),
                         Call.getParamAlign(I).valueOrOne());
  return Bytes;
}

bool isBareMetal(const Module &M) {
  const Triple Target(M.getTargetTriple());
  return Target.isOSUnknown() && !Target.isWasm();
}

} // namespace

StackRule::StackRule(Module &M, uint64_t Bound)
    : Bound(Bound), BareMetal(isBareMetal(M)) {
  SmallVector<StringRef, 64> Kinds;
  M.getContext().getMDKindNames(Kinds);
  if (is_contained(Kinds, HistoryName))
    Kind = M.getContext().getMDKindID(HistoryName);
}

void StackRule::findOnlyCallers(const Module &M) {
  if (std::exchange(KnowsOnlyCallers, true))
    return;
  for (const Function &F : M) {
    if (!F.hasLocalLinkage() || !F.hasOneUse() || read(F).Flags & CallsDiffer)
      continue;
    const auto *Call = dyn_cast<CallBase>(F.user_back());
    if (Call && Call->getCalledFunction() == &F &&
        !(read(*Call->getCaller()).Flags & HoldsMovedCalls))
      OnlyCaller[F.getName()] = Call->getCaller()->getName();
  }
}

StackRule::History StackRule::read(const Function &F) const {
  const MDNode *Node = Kind ? F.getMetadata(*Kind) : nullptr;
  if (!Node)
    return {};
  auto Field = [&](unsigned I) {
    return mdconst::extract<ConstantInt>(Node->getOperand(I))->getZExtValue();
  };
  return {Field(0), Field(1)};
}

void StackRule::write(Function &F, History New) {
  const History Old = read(F);
  if (New.Growth == Old.Growth && New.Flags == Old.Flags)
    return;
  LLVMContext &Context = F.getContext();
  auto Field = [&](uint64_t Value) -> Metadata * {
    return ConstantAsMetadata::get(
        ConstantInt::get(Type::getInt64Ty(Context), Value));
  };
  Kind = Context.getMDKindID(HistoryName);
  F.setMetadata(*Kind,
                MDNode::get(Context, {Field(New.Growth), Field(New.Flags)}));
}

void StackRule::startWalk(const Module &M, LazyCallGraph &Walked) {
  Graph = &Walked;
  findOnlyCallers(M);
  Frames.clear();
  Made.clear();
}

void StackRule::remeasure(Function &F) {
  Frames.erase(&F);
  Made.erase(&F);
  // Variables that inlining brought in may since have become registers.
  if (History Own = read(F); Own.Growth)
    write(F, {std::min(Own.Growth, frameOf(F)), Own.Flags});
  Frames.erase(&F); // for the passes that are about to run
}

/// Variables and outgoing copies, as if no two variables shared a slot.
uint64_t StackRule::frameOf(const Function &F) {
  auto [Entry, IsNew] = Frames.try_emplace(&F);
  if (!IsNew)
    return Entry->second;
  const DataLayout &Layout = F.getParent()->getDataLayout();
  uint64_t Variables = 0, Outgoing = 0;
  for (const Instruction &I : instructions(F))
    if (const auto *Slot = dyn_cast<AllocaInst>(&I))
      Variables +=
          Slot->isStaticAlloca()
              ? slotBytes(*Slot->getAllocationSize(Layout), Slot->getAlign())
              : Unbounded;
    else if (const auto *Call = dyn_cast<CallBase>(&I))
      Outgoing = std::max(Outgoing, byValueBytes(*Call));
  return Entry->second = Variables + Outgoing;
}

bool StackRule::shareCycle(const Function &F, const Function &G) const {
  auto CycleOf = [&](const Function &Member) {
    LazyCallGraph::Node *N = Graph->lookup(Member);
    return N ? Graph->lookupSCC(*N) : nullptr;
  };
  const LazyCallGraph::SCC *Own = CycleOf(F);
  return Own && CycleOf(G) == Own;
}

bool StackRule::keepingCostsStack(const CallBase &Call) {
  const Function &Caller = *Call.getCaller(),
                 &Callee = *Call.getCalledFunction();
  if (Bound >= Unbounded || &Caller == &Callee)
    return false;
  return (shareCycle(Caller, Callee) && isAsInPlainBuild(Call)) ||
         keepingLosesJump(Call, callsOf(Caller).Jumps);
}

bool StackRule::isJump(const CallBase &Call) const {
  const Function *Target = Call.getCalledFunction();
  return mayBecomeJump(Call, Target && shareCycle(*Call.getCaller(), *Target));
}

StackRule::Calls &StackRule::callsOf(const Function &F) {
  auto [Entry, IsNew] = Made.try_emplace(&F);
  Calls &Own = Entry->second;
  if (!IsNew)
    return Own;
  for (const Instruction &I : instructions(F))
    if (const auto *Call = dyn_cast<CallBase>(&I); Call && isRealCall(*Call)) {
      const Function *Target = Call->getCalledFunction();
      ++Own.All;
      Own.Jumps += isJump(*Call);
      Own.Recurs |= Target && shareCycle(F, *Target);
    }
  return Own;
}

/// The bytes of variables that the caller may have gained once `Call` is
/// inlined.
uint64_t StackRule::allowanceFor(const CallBase &Call) {
  // A bound above this is the user's word that there is stack to spare.
  constexpr uint64_t DefaultBound = 256;
  constexpr uint64_t RecursiveShare = 4;
  const Function &Caller = *Call.getCaller();
  // Its body is copied into callers that nobody is asked about.
  if (Caller.hasFnAttribute(Attribute::AlwaysInline))
    return 0;
  const Calls Own = callsOf(Caller);
  uint64_t Bytes = Own.Recurs ? Bound / RecursiveShare : Bound;
  // One variable whose address is taken turns a jump into a call. And on a
  // small stack, what a frame gains lies under every other call that it makes.
  if (Own.Jumps > isJump(Call) || (BareMetal && Own.All > 1))
    Bytes = (Bound - std::min(Bound, DefaultBound)) / RecursiveShare;
  // The rest is for saved registers and padding, which the IR does not show.
  return Bytes - std::min<uint64_t>(Bytes / 4, 64);
}

bool StackRule::isUntouched(const CallBase &Call) const {
  return !(read(*Call.getCaller()).Flags & BodyDiffers) &&
         !(read(*Call.getCalledFunction()).Flags & (BodyDiffers | CallsDiffer));
}

bool StackRule::isAsInPlainBuild(const CallBase &Call) const {
  if (Call.hasFnAttr(Attribute::AlwaysInline) || isUntouched(Call))
    return true;
  auto Only = OnlyCaller.find(Call.getCalledFunction()->getName());
  return Only != OnlyCaller.end() &&
         Only->second == Call.getCaller()->getName();
}

bool StackRule::dependsOnHeuristic(const CallBase &Call) const {
  return isAsInPlainBuild(Call) || byValueBytes(Call);
}

StackRule::Verdict StackRule::weigh(const CallBase &Call, bool Heuristic) {
  const Function &Caller = *Call.getCaller(),
                 &Callee = *Call.getCalledFunction();
  const bool Plain = Heuristic && isAsInPlainBuild(Call);
  const uint64_t Frame = frameOf(Callee);
  // LLVM inlines a call that copies structures in order to be rid of the
  // copies.
  const uint64_t Copies = Heuristic ? 0 : byValueBytes(Call);
  const uint64_t Added =
      Plain ? std::min(read(Callee).Growth, Frame) : Frame + Copies;
  const uint64_t Growth = std::min(read(Caller).Growth + Added, Unbounded);
  const bool Fits = !Added || Bound >= Unbounded ||
                    Call.hasFnAttr(Attribute::AlwaysInline) ||
                    (Growth < Unbounded && Growth <= allowanceFor(Call));
  return {Heuristic, Plain, Growth, Fits};
}

void StackRule::record(CallBase &Call, const Verdict &V, bool Inline,
                       bool ForSize) {
  Function &Caller = *Call.getCaller(), &Callee = *Call.getCalledFunction();
  History Own = read(Caller);
  if (ForSize && (Inline != V.Heuristic || !isUntouched(Call)))
    Own.Flags |= BodyDiffers;
  if (Inline) {
    Own.Growth = V.Growth;
    Own.Flags |=
        V.Plain ? read(Callee).Flags & HoldsMovedCalls : HoldsMovedCalls;
    Frames.erase(&Caller);
    // Counting again after each inlining would be quadratic.
    const Calls Gained = callsOf(Callee);
    Calls &Total = callsOf(Caller);
    Total.All += Gained.All - 1;
    Total.Jumps += isJump(Call) ? Gained.Jumps - 1 : 0;
  }
  write(Caller, Own);
  if (const History Other = read(Callee); Inline && !V.Plain)
    write(Callee, {Other.Growth, Other.Flags | CallsDiffer});
}

void StackRule::recordChange(Function &F) {
  const History Own = read(F);
  write(F, {Own.Growth, Own.Flags | BodyDiffers});
}

void StackRule::recordMerge(Function &Kept, const Function &Twin) {
  const History A = read(Kept), B = read(Twin);
  write(Kept, {std::max(A.Growth, B.Growth), A.Flags | B.Flags});
}

} // namespace compiler_opt
