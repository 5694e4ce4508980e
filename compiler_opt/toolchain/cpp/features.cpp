// The features that the plugin adds to LLVM's. Each has a line in
// features/spec.py. Stored policies rely on what a name means: to change a
// feature, add one with a new name.
#include "site.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;
using compiler_opt::isStandardLibrary;
using compiler_opt::Phase;
using compiler_opt::Record;
using compiler_opt::Site;

/// Misses most ABI tags, and is kept so for the policies that learned from it.
static bool endsLikeDestructor(const Function &F) {
  StringRef Name = F.getName().split('.').first;
  if (size_t Tag = Name.rfind("B8ne"); Tag != StringRef::npos)
    return Name.take_front(Tag).ends_with("D2"); // libc++'s ABI tag
  return Name.ends_with("D2Ev") || Name.ends_with("D1Ev") ||
         Name.ends_with("D0Ev");
}

static const AllocaInst *stackSlot(const Value *V) {
  return dyn_cast<AllocaInst>(V->stripInBoundsConstantOffsets());
}

/// LLVM's estimate of what inlining adds to the caller, in instructions.
static float growth(Site &S) {
  float Cost = S.fromLLVM(FeatureIndex::cost_estimate);
  if (S.fromLLVM(FeatureIndex::last_call_to_static_bonus))
    Cost += 15000;
  return Cost / 5 - 5.0f * S.calleeBody().Calls + 5;
}

/// Instructions gained by inlining `Calls` such calls and deleting the callee.
static float balance(Site &S, float Calls) {
  constexpr float UnwindEntryAndReturn = 8;
  return S.calleeBody().CodeSize + UnwindEntryAndReturn - Calls * growth(S);
}

// Linkage and kind.
FEATURE(callee_is_local) { return S.Callee.hasLocalLinkage(); }
FEATURE(callee_is_discardable) { return S.Callee.isDiscardableIfUnused(); }
FEATURE(callee_is_nounwind) { return S.Callee.doesNotThrow(); }
FEATURE(callee_is_noreturn) { return S.Callee.doesNotReturn(); }
FEATURE(callee_is_cxx) { return S.Callee.getName().starts_with("_Z"); }
FEATURE(callee_is_std) { return isStandardLibrary(S.Callee.getName()); }
FEATURE(callee_is_destructor) { return endsLikeDestructor(S.Callee); }
FEATURE(callee_is_dtor) {
  Record &R = S.CalleeRecord;
  if (!R.Destructor)
    R.Destructor = compiler_opt::isDestructor(R.Name);
  return *R.Destructor;
}
FEATURE(callee_has_inline_hint) {
  return S.Callee.hasFnAttribute(Attribute::InlineHint);
}
FEATURE(caller_is_local) { return S.Caller.hasLocalLinkage(); }
FEATURE(caller_is_discardable) { return S.Caller.isDiscardableIfUnused(); }
FEATURE(caller_is_nounwind) { return S.Caller.doesNotThrow(); }
FEATURE(caller_is_std) { return isStandardLibrary(S.Caller.getName()); }
FEATURE(caller_has_unwind_table) { return S.Caller.needsUnwindTableEntry(); }

// The callee's body.
FEATURE(callee_instructions) { return S.calleeBody().Instructions; }
FEATURE(callee_code_size) { return S.calleeBody().CodeSize; }
FEATURE(callee_arguments) { return S.Callee.arg_size(); }
FEATURE(callee_calls) { return S.calleeBody().Calls; }
FEATURE(callee_call_arguments) { return S.calleeBody().CallArguments; }
FEATURE(callee_throwing_calls) { return S.calleeBody().ThrowingCalls; }
FEATURE(callee_indirect_calls) { return S.calleeBody().IndirectCalls; }
FEATURE(callee_discardable_calls) { return S.calleeBody().DiscardableCalls; }
FEATURE(callee_global_operands) { return S.calleeBody().GlobalOperands; }
FEATURE(callee_argument_accesses) { return S.calleeBody().ArgumentAccesses; }
FEATURE(callee_argument_escapes) { return S.calleeBody().ArgumentEscapes; }
FEATURE(callee_loads) { return S.calleeBody().Opcodes[Instruction::Load]; }
FEATURE(callee_stores) { return S.calleeBody().Opcodes[Instruction::Store]; }
FEATURE(callee_allocas) { return S.calleeBody().Opcodes[Instruction::Alloca]; }
FEATURE(callee_landing_pads) {
  return S.calleeBody().Opcodes[Instruction::LandingPad];
}

// A histogram of the callee's instructions. Slots go by the opcodes' names,
// since their numbers differ between LLVM versions. The last holds the rest.
static constexpr const char *OpcodeSlots[] = {
    "ret",
    "br",
    "switch",
    "invoke",
    "resume landingpad",
    "unreachable",
    "add sub",
    "mul udiv sdiv urem srem",
    "shl lshr ashr",
    "and or xor",
    "fneg fadd fsub fmul fdiv frem",
    "alloca",
    "load",
    "store",
    "getelementptr",
    "fence cmpxchg atomicrmw",
    "trunc zext sext",
    "ptrtoint inttoptr bitcast",
    "icmp fcmp",
    "phi",
    "call",
    "select",
    "extractvalue insertvalue",
    "",
};
VECTOR_FEATURE(callee_opcodes, std::size(OpcodeSlots)) {
  static const auto SlotOf = [] {
    std::array<uint8_t, Instruction::OtherOpsEnd> Slots;
    Slots.fill(std::size(OpcodeSlots) - 1);
    for (size_t Opcode = 0; Opcode < Slots.size(); ++Opcode)
      for (size_t Slot = 0; Slot < std::size(OpcodeSlots); ++Slot)
        for (StringRef Name : split(OpcodeSlots[Slot], " "))
          if (Name == Instruction::getOpcodeName(Opcode))
            Slots[Opcode] = Slot;
    return Slots;
  }();
  for (size_t Opcode = 0; Opcode < SlotOf.size(); ++Opcode)
    Out[SlotOf[Opcode]] += S.calleeBody().Opcodes[Opcode];
}

// The caller's body.
FEATURE(caller_instructions) { return S.Advisor.getIRSize(S.Caller); }
FEATURE(caller_calls) { return S.callerBody().Calls; }
FEATURE(caller_allocas) { return S.callerBody().Opcodes[Instruction::Alloca]; }
FEATURE(caller_landing_pads) {
  return S.callerBody().Opcodes[Instruction::LandingPad];
}
FEATURE(caller_times_grown) { return S.CallerRecord.Absorbed; }

// Who else uses them.
FEATURE(callee_call_sites) { return S.calleeUses().Calls; }
FEATURE(callee_distinct_callers) { return S.calleeUses().Callers; }
FEATURE(callee_other_uses) { return S.calleeUses().Other; }
FEATURE(callee_first_call_sites) { return S.CalleeRecord.First.Calls; }
FEATURE(callee_times_inlined) { return S.CalleeRecord.Inlined; }
FEATURE(callee_times_kept) { return S.CalleeRecord.Kept; }
FEATURE(callee_twins) { return S.CalleeRecord.Twins; }
FEATURE(caller_first_call_sites) { return S.CallerRecord.First.Calls; }
FEATURE(caller_other_uses) { return S.CallerRecord.First.Other; }
FEATURE(caller_twins) { return S.CallerRecord.Twins; }

// The call itself.
FEATURE(call_is_invoke) { return isa<InvokeInst>(S.Call); }
FEATURE(call_result_uses) { return S.Call.getNumUses(); }
FEATURE(call_is_in_tail_position) {
  const Instruction *Next = S.Call.getNextNode();
  // An unconditional branch, whose class differs between LLVM's versions.
  if (Next && Next->isTerminator() && Next->getNumOperands() == 1 &&
      Next->getNumSuccessors() == 1)
    Next = &*Next->getSuccessor(0)->getFirstNonPHIIt();
  return isa_and_nonnull<ReturnInst>(Next);
}
FEATURE(call_is_in_cleanup) {
  const BasicBlock *Block = S.Call.getParent();
  return Block->isLandingPad() || isa<ResumeInst>(Block->getTerminator());
}
FEATURE(call_landing_pad_sharers) {
  const auto *Invoke = dyn_cast<InvokeInst>(&S.Call);
  return Invoke ? S.LocalUses.of(*Invoke->getUnwindDest()).Terminators : 0;
}
FEATURE(call_forwarded_arguments) {
  return count_if(S.Call.args(), [](Value *V) { return isa<Argument>(V); });
}
FEATURE(call_stack_arguments) { return count_if(S.Call.args(), stackSlot); }
// The fewest calls that hold on to one of the stack slots passed here. At one,
// inlining this call may let the slot become registers.
FEATURE(call_stack_slot_holders) {
  unsigned Fewest = 0;
  for (const Value *Passed : S.Call.args())
    if (const AllocaInst *Slot = stackSlot(Passed)) {
      unsigned Holders = S.LocalUses.of(*Slot).InCalls + (Slot != Passed);
      Fewest = Fewest ? std::min(Fewest, Holders) : Holders;
    }
  return Fewest;
}

// Without a census, names are the best hint of who else calls a shared
// function. A helper that is as specific as its caller has few other callers.
static size_t identifiersOnlyIn(Record &One, Record &Other) {
  return (One.nameParts().Identifiers & ~Other.nameParts().Identifiers).count();
}
FEATURE(callee_identifiers) {
  return S.CalleeRecord.nameParts().Identifiers.count();
}
FEATURE(callee_own_identifiers) {
  return identifiersOnlyIn(S.CalleeRecord, S.CallerRecord);
}
FEATURE(caller_own_identifiers) {
  return identifiersOnlyIn(S.CallerRecord, S.CalleeRecord);
}
FEATURE(callee_templates) { return S.CalleeRecord.nameParts().Templates; }
FEATURE(caller_templates) { return S.CallerRecord.nameParts().Templates; }
FEATURE(callee_is_reserved) { return S.CalleeRecord.nameParts().Reserved; }
FEATURE(callee_is_constructor) {
  return S.CalleeRecord.nameParts().Constructor;
}
FEATURE(callee_is_operator) { return S.CalleeRecord.nameParts().Operator; }
FEATURE(call_shared_prefix) {
  StringRef A = S.CallerRecord.Name, B = S.CalleeRecord.Name;
  if (!A.consume_front("_Z") || !B.consume_front("_Z"))
    return 0;
  A = A.ltrim("NK"), B = B.ltrim("NK");
  return std::mismatch(A.begin(), A.end(), B.begin(), B.end()).first -
         A.begin();
}

// Rough arithmetic that a small network would need many examples to learn.
FEATURE(inline_growth) { return growth(S); }
FEATURE(module_balance) { return balance(S, S.calleeUses().Calls); }

// The whole program, from the policy's census.
FEATURE(callee_modules) { return S.CalleeRecord.Program.Modules; }
FEATURE(callee_program_calls) { return S.CalleeRecord.Program.Calls; }
FEATURE(callee_is_pinned) { return S.CalleeRecord.Program.Pinned; }
FEATURE(callee_fold_class) { return S.CalleeRecord.Program.FoldClass; }
FEATURE(caller_modules) { return S.CallerRecord.Program.Modules; }
FEATURE(caller_program_calls) { return S.CallerRecord.Program.Calls; }
FEATURE(caller_is_pinned) { return S.CallerRecord.Program.Pinned; }
FEATURE(caller_fold_class) { return S.CallerRecord.Program.FoldClass; }
FEATURE(program_balance) { return balance(S, S.CalleeRecord.Program.Calls); }

// The phase, and what a link knows. It has made local all that it does not
// export, and ThinLTO has brought in copies of other modules' functions.
static bool isExported(Site &S, const Function &F) {
  return isLink(S.Now) && !F.isDiscardableIfUnused();
}
static bool isImported(Site &S, const Function &F) {
  return S.Now == Phase::ThinLink && F.hasAvailableExternallyLinkage();
}
FEATURE(phase_is_pre_link) {
  return S.Now == Phase::ThinPreLink || S.Now == Phase::FullPreLink;
}
FEATURE(phase_is_link) { return isLink(S.Now); }
FEATURE(phase_is_full_lto) {
  return S.Now == Phase::FullPreLink || S.Now == Phase::FullLink;
}
FEATURE(phase_is_round) { return S.InRound; }
FEATURE(callee_is_exported) { return isExported(S, S.Callee); }
FEATURE(caller_is_exported) { return isExported(S, S.Caller); }
FEATURE(callee_is_imported) { return isImported(S, S.Callee); }
FEATURE(caller_is_imported) { return isImported(S, S.Caller); }
FEATURE(callee_live_calls) { return S.calleeUses().LiveCalls; }
// No code that this module emits refers to the caller.
FEATURE(caller_is_dead) {
  const compiler_opt::Uses Found = S.FunctionUses.of(S.Caller);
  return S.Caller.isDiscardableIfUnused() && !Found.LiveCalls && !Found.Other;
}
// Instructions saved by inlining every call. Only a callee that then vanishes
// gives back its body.
FEATURE(link_balance) {
  const compiler_opt::Uses &Found = S.calleeUses();
  const bool Vanishes = S.Callee.isDiscardableIfUnused() && !Found.Other &&
                        !S.Callee.hasAvailableExternallyLinkage();
  return Vanishes ? balance(S, Found.LiveCalls) : -growth(S) * Found.LiveCalls;
}

// For a policy that serves builds of every kind.
FEATURE(target_is_x86) { return S.Target.isX86(); }
FEATURE(target_is_aarch64) { return S.Target.isAArch64(); }
FEATURE(target_is_arm) { return S.Target.isARM() || S.Target.isThumb(); }
FEATURE(target_is_riscv) { return S.Target.isRISCV(); }
FEATURE(target_is_wasm) { return S.Target.isWasm(); }
FEATURE(caller_is_minsize) { return S.Caller.hasMinSize(); }
// What a shared library would spend on the callee's name, as it exports it.
FEATURE(callee_exported_name_bytes) {
  const Module &M = *S.Callee.getParent();
  const bool ForLibrary = M.getPICLevel() != PICLevel::NotPIC &&
                          M.getPIELevel() == PIELevel::Default;
  return ForLibrary && !S.Callee.isDSOLocal() ? S.Callee.getName().size() : 0;
}
FEATURE(callee_is_weak) { return S.Callee.isWeakForLinker(); }
FEATURE(caller_is_weak) { return S.Caller.isWeakForLinker(); }
FEATURE(callee_is_counted) { return S.CalleeRecord.Counted; }
FEATURE(heuristic_inlines) { return S.HeuristicInlines(); }
FEATURE(callee_folded_calls) { return S.CalleeRecord.Surveyed.FoldedCalls; }
FEATURE(caller_folded_calls) { return S.CallerRecord.Surveyed.FoldedCalls; }
FEATURE(folded_balance) {
  return balance(S, S.CalleeRecord.Surveyed.FoldedCalls);
}
FEATURE(callee_own_calls) { return S.CalleeRecord.Surveyed.OwnCalls; }
FEATURE(callee_depth) { return S.CalleeRecord.Surveyed.Depth; }
FEATURE(callee_known_scopes) { return S.CalleeRecord.Surveyed.KnownScopes; }
FEATURE(callee_least_home) { return S.CalleeRecord.Surveyed.LeastHome; }
FEATURE(callee_most_home) { return S.CalleeRecord.Surveyed.MostHome; }

// A trial inlining, with the call's constants folded in.
static float trialGrowth(Site &S) {
  return float(S.trial().CodeSize) - 1 - S.Call.arg_size();
}
FEATURE(trial_code_size) { return S.trial().CodeSize; }
FEATURE(trial_calls) { return S.trial().Calls; }
FEATURE(trial_branches) { return S.trial().Branches; }
FEATURE(trial_constant_results) { return S.trial().ConstantResults; }
FEATURE(trial_growth) { return trialGrowth(S); }
FEATURE(trial_balance) {
  return S.calleeBody().CodeSize - S.calleeUses().LiveCalls * trialGrowth(S);
}

// What decides on a small processor: registers, and the size of operands.
FEATURE(target_is_thumb1) {
  return S.Target.getSubArch() == Triple::ARMSubArch_v6m ||
         S.Target.getSubArch() == Triple::ARMSubArch_v8m_baseline;
}
FEATURE(callee_long_lived) { return S.calleeBody().LongLived; }
FEATURE(callee_large_constants) { return S.calleeBody().LargeConstants; }
FEATURE(callee_wide_operations) { return S.calleeBody().WideOperations; }
FEATURE(caller_long_lived) { return S.callerBody().LongLived; }
FEATURE(caller_phis) { return S.callerBody().Opcodes[Instruction::PHI]; }
// The comparisons and branches that a constant result would settle.
FEATURE(call_result_tests) {
  return count_if(S.Call.users(), [](const User *U) {
    return isa<ICmpInst>(U) ? isa<Constant>(U->getOperand(1))
                            : compiler_opt::isBranch(*cast<Instruction>(U));
  });
}
// Addresses that are worked out only to be passed, and that a load could add.
FEATURE(call_offset_arguments) {
  return count_if(S.Call.args(), [](const Value *V) {
    const auto *Address = dyn_cast<GetElementPtrInst>(V);
    return Address && Address->hasOneUse() && Address->hasAllConstantIndices();
  });
}
// Arguments that the caller uses elsewhere too, so that it may hold on to them.
FEATURE(call_shared_arguments) {
  return count_if(S.Call.args(), [](const Value *V) {
    return isa<Instruction, Argument>(V) && !V->hasOneUse();
  });
}
