#include "traits.h"
#include "jumps.h"

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/TargetParser/Triple.h"

using namespace llvm;

namespace compiler_opt {
namespace {

// clang-format off
/// Those that describe the function as a whole, then counts, which are given
/// per hundred instructions.
#define TRAITS(X)                                                              \
  X(instructions) X(arguments) X(loop_depth) X(largest_block) X(thumb1)        \
  X(arm) X(riscv) X(aarch64) X(x86) X(wasm) X(before_link) X(in_link) X(cxx)   \
  X(blocks) X(loops) X(in_loops) X(calls) X(calls_in_loops) X(indirect_calls)  \
  X(repeated_calls) X(call_arguments) X(memory_calls) X(landing_pads)          \
  X(globals) X(globals_in_loops) X(distinct_globals) X(large_constants)        \
  X(constants_in_loops) X(invariants_in_loops) X(phis) X(phi_constants)        \
  X(selects) X(branches) X(cases) X(dead_ends) X(loads) X(stores)              \
  X(variables) X(addresses) X(casts) X(comparisons) X(sums) X(products)        \
  X(quotients) X(bitwise) X(floating) X(wide) X(narrow) X(long_lived)
// clang-format on

struct Traits {
#define DECLARE(Name) float Name = 0;
  TRAITS(DECLARE)
#undef DECLARE
};

void countOperands(const Instruction &I, const Loop *Around, Traits &T,
                   SmallPtrSetImpl<const Value *> &Seen) {
  const auto *Call = dyn_cast<CallBase>(&I);
  for (const Use &Operand : I.operands()) {
    const auto *Number = dyn_cast<ConstantInt>(Operand);
    if (Call && Call->isCallee(&Operand)) {
      T.repeated_calls += !Seen.insert(Operand).second;
    } else if (isa<GlobalValue, ConstantExpr>(Operand)) {
      ++T.globals;
      T.globals_in_loops += !!Around;
      T.distinct_globals += Seen.insert(Operand).second;
    } else if (Number && !isa<SwitchInst>(I)) {
      T.large_constants += Number->getValue().getSignificantBits() > 9;
      T.constants_in_loops += Around && !isa<GetElementPtrInst>(I);
      T.phi_constants += isa<PHINode>(I);
    } else if (isa<Instruction, Argument>(Operand)) {
      T.invariants_in_loops += Around && Around->isLoopInvariant(Operand);
    }
  }
}

void countKind(const Instruction &I, bool InLoop, Traits &T) {
  if (const auto *Call = dyn_cast<CallBase>(&I); Call && isRealCall(*Call)) {
    ++T.calls;
    T.calls_in_loops += InLoop;
    T.indirect_calls += Call->isIndirectCall();
    T.call_arguments += Call->arg_size();
  }
  const unsigned Opcode = I.getOpcode();
  T.memory_calls += isa<MemIntrinsic>(I);
  T.landing_pads += I.isEHPad();
  T.phis += isa<PHINode>(I);
  T.selects += isa<SelectInst>(I);
  if (I.isTerminator())
    (isa<SwitchInst>(I) ? T.cases : T.branches) += I.getNumSuccessors() / 2;
  T.dead_ends += isa<UnreachableInst>(I);
  T.loads += isa<LoadInst>(I);
  T.stores += isa<StoreInst>(I);
  T.variables += isa<AllocaInst>(I);
  T.addresses += isa<GetElementPtrInst>(I);
  T.casts += I.isCast();
  T.comparisons += isa<CmpInst>(I);
  T.sums += Opcode == Instruction::Add || Opcode == Instruction::Sub;
  T.products += Opcode == Instruction::Mul;
  T.quotients += I.isIntDivRem();
  T.bitwise += I.isBitwiseLogicOp() || I.isShift();
  T.floating += I.getType()->isFPOrFPVectorTy();
  T.wide += I.getType()->isIntegerTy(64);
  T.narrow += I.getType()->isIntegerTy(8) || I.getType()->isIntegerTy(16);
  T.long_lived += I.isUsedOutsideOfBlock(I.getParent());
}

void describeBuild(const Function &F, Phase Now, Traits &T) {
  const Triple Target(F.getParent()->getTargetTriple());
  T.thumb1 = Target.getSubArch() == Triple::ARMSubArch_v6m ||
             Target.getSubArch() == Triple::ARMSubArch_v8m_baseline;
  T.arm = Target.isARM() || Target.isThumb();
  T.riscv = Target.isRISCV();
  T.aarch64 = Target.isAArch64();
  T.x86 = Target.isX86();
  T.wasm = Target.isWasm();
  T.before_link = Now == Phase::ThinPreLink || Now == Phase::FullPreLink;
  T.in_link = isLink(Now);
  T.cxx = F.getName().starts_with("_Z");
}

} // namespace

ArrayRef<StringRef> traitNames() {
#define QUOTE(Name) #Name,
  static const StringRef Names[] = {TRAITS(QUOTE)};
#undef QUOTE
  return Names;
}

std::vector<float> traitsOf(const Function &F, Phase Now) {
  Traits T;
  describeBuild(F, Now, T);
  T.arguments = F.arg_size();
  const LoopInfo Loops{DominatorTree(const_cast<Function &>(F))};
  SmallPtrSet<const Value *, 32> Seen;
  for (const BasicBlock &Block : F) {
    const Loop *Around = Loops.getLoopFor(&Block);
    const float Before = T.instructions;
    for (const Instruction &I : Block)
      if (const auto *Marker = dyn_cast<IntrinsicInst>(&I);
          !Marker || !Marker->isAssumeLikeIntrinsic()) {
        ++T.instructions;
        T.in_loops += !!Around;
        countKind(I, Around, T);
        countOperands(I, Around, T, Seen);
      }
    ++T.blocks;
    T.loops += Loops.isLoopHeader(&Block);
    T.loop_depth = std::max<float>(T.loop_depth, Loops.getLoopDepth(&Block));
    T.largest_block = std::max(T.largest_block, T.instructions - Before);
  }
#define VALUE(Name) T.Name,
  std::vector<float> Values{TRAITS(VALUE)};
#undef VALUE
  for (float &Count :
       drop_begin(Values, offsetof(Traits, blocks) / sizeof(float)))
    Count = std::round(100 * 16 * Count / T.instructions) / 16;
  return Values;
}

} // namespace compiler_opt
