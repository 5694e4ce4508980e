#include "hazards.h"
#include "model.h"
#include "names.h"

#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Regex.h"
#include "llvm/TargetParser/Triple.h"

using namespace llvm;

namespace compiler_opt {
namespace {

bool isPlaced(const Function &F) {
  // Clang itself puts the constructors of globals in .text.startup.
  return (F.hasSection() && F.getSection() != ".text.startup") ||
         F.hasFnAttribute("implicit-section-name") || F.hasPartition() ||
         binary_search(model().Placed, keyOf(F.getName()));
}

bool hasSpecialFrame(const Function &F) {
  const CallingConv::ID Convention = F.getCallingConv();
  return F.hasFnAttribute(Attribute::Naked) || F.hasFnAttribute("interrupt") ||
         F.hasFnAttribute("signal") ||
         F.hasFnAttribute("no_caller_saved_registers") ||
         F.hasFnAttribute("cmse_nonsecure_entry") ||
         Convention == CallingConv::X86_INTR ||
         Convention == CallingConv::MSP430_INTR ||
         Convention == CallingConv::M68k_INTR;
}

/// Numbered labels may be repeated, and one with `%=` is new in each copy.
bool definesName(StringRef Assembly) {
  static const Regex Label("^[A-Za-z_.$\"]([A-Za-z0-9_.$\"]|\\{[^}]*\\})*"
                           "[ \t]*[:=]");
  static const Regex Directive("^\\.(set|equ|equiv|eqv|macro|globl|global|weak|"
                               "comm|lcomm|symver|thumb_set)[ \t]");
  static const Regex Numbered("^[0-9]+:");
  while (!Assembly.empty()) {
    const size_t End = Assembly.find_first_of("\n;");
    StringRef Statement = Assembly.take_front(End).trim();
    Assembly = End == StringRef::npos ? "" : Assembly.substr(End + 1);
    SmallVector<StringRef, 2> Found;
    while (Numbered.match(Statement, &Found) ||
           (Label.match(Statement, &Found) && Found[0].contains("${:uid}")))
      Statement = Statement.substr(Found[0].size()).ltrim();
    if (Label.match(Statement) || Directive.match(Statement))
      return true;
  }
  return false;
}

bool namesFrameRegister(StringRef Assembly) {
  static const Regex Register(
      "(^|[^a-z0-9_.])(lr|ra|x30|fp|[er]?sp|[er]bp)($|[^a-z0-9_])",
      Regex::IgnoreCase);
  return Register.match(Assembly);
}

/// Whether an operand that has to be a constant is not one yet.
bool awaitsImmediate(const CallBase &Call, const InlineAsm &Assembly) {
  const bool IsX86 = Triple(Call.getModule()->getTargetTriple()).isX86();
  auto IsImmediate = [&](StringRef Code) {
    return Code == "Ws" || (Code == "S" && !IsX86) ||
           (Code.size() == 1 && StringRef("ijnsEFIJKLMNOPeZ").contains(Code));
  };
  unsigned Operand = 0;
  for (const InlineAsm::ConstraintInfo &Asked : Assembly.ParseConstraints())
    if (Asked.hasArg() && !isa<Constant>(Call.getArgOperand(Operand++)) &&
        any_of(Asked.Codes, IsImmediate) && !is_contained(Asked.Codes, "r"))
      return true;
  return false;
}

uint8_t hazardsOf(const CallBase &Call) {
  if (const auto *Assembly = dyn_cast<InlineAsm>(Call.getCalledOperand())) {
    const StringRef Text = Assembly->getAsmString();
    return (definesName(Text) ? Label : 0) |
           (namesFrameRegister(Text) ? OwnFrame : 0) |
           (awaitsImmediate(Call, *Assembly) ? Check : 0);
  }
  switch (Call.getIntrinsicID()) {
  case Intrinsic::is_constant:
    // The C++ library uses it only to choose between ways to one result.
    return isStandardLibrary(Call.getCaller()->getName()) ? 0 : Check;
  case Intrinsic::objectsize:
    return Check;
  case Intrinsic::returnaddress:
  case Intrinsic::addressofreturnaddress:
  case Intrinsic::frameaddress:
  case Intrinsic::sponentry:
  case Intrinsic::eh_dwarf_cfa:
  case Intrinsic::eh_unwind_init:
  case Intrinsic::eh_sjlj_setjmp:
  case Intrinsic::read_register:
  case Intrinsic::read_volatile_register:
  case Intrinsic::write_register:
    return OwnFrame;
  default:
    if (Call.hasFnAttr("dontcall-error") || Call.hasFnAttr("dontcall-warn"))
      return Check;
    return Call.hasFnAttr(Attribute::ReturnsTwice) ? OwnFrame : 0;
  }
}

} // namespace

uint8_t hazardsIn(const Function &F) {
  if (F.isDeclaration())
    return 0;
  uint8_t Found =
      (isPlaced(F) ? Placed : 0) | (hasSpecialFrame(F) ? OwnFrame : 0);
  for (const Instruction &I : instructions(F))
    if (const auto *Call = dyn_cast<CallBase>(&I))
      Found |= hazardsOf(*Call);
  return Found;
}

unsigned callersSeenBy(const Function &F) {
  unsigned Levels = 0;
  for (const Instruction &I : instructions(F))
    if (const auto *Call = dyn_cast<IntrinsicInst>(&I)) {
      const bool Returns = Call->getIntrinsicID() == Intrinsic::returnaddress;
      if (Returns || Call->getIntrinsicID() == Intrinsic::frameaddress)
        Levels = std::max<unsigned>(
            Levels, cast<ConstantInt>(Call->getArgOperand(0))->getZExtValue() +
                        Returns);
    }
  return Levels;
}

} // namespace compiler_opt
