#include "assembly.h"

#include <cstdlib>

namespace compiler_opt {
namespace {

/// How one instruction set spells its calls and jumps. Words are separated by
/// spaces. Arm adds a condition or a width, as in `bne.w`.
struct Dialect {
  Text Architectures, Calls, Jumps;
  unsigned ReturnAddress; // bytes that a call adds to the frame that LLVM gives
};
const Dialect Dialects[] = {
    {"x86 i386 i486 i586 i686", "call calll callq",
     "jmp jmpl jmpq ja jae jb jbe je jg jge jl jle jne jno jnp jns jo jp js",
     8},
    {"aarch64 arm64", "bl blr blraa blraaz", "b br braa braaz", 0},
    {"arm thumb", "bl blx blxns", "b bx", 0},
    {"riscv", "call jal jalr", "tail j jr", 0},
    {"wasm", "call call_indirect", "return_call return_call_indirect", 8},
};

const Dialect *dialectOf(Text Triple) {
  for (const Dialect &D : Dialects)
    for (Text Rest = D.Architectures; !Rest.empty();)
      if (startsWith(Triple, takeUntil(Rest, " ")))
        return &D;
  return nullptr;
}

bool spells(Text Mnemonic, Text List) {
  Mnemonic = Mnemonic.substr(0, Mnemonic.find('.'));
  const size_t Stem = std::max<size_t>(Mnemonic.size(), 2) - 2;
  return among(Mnemonic, List) ||
         (among(Mnemonic.substr(Stem),
                "eq ne hs lo mi pl vs vc hi ls ge lt gt le") &&
          among(Mnemonic.substr(0, Stem), List));
}

/// The symbol without x86's mark of an immediate, or its local alias's affixes.
Text plainName(Text Symbol) {
  Symbol.remove_prefix(startsWith(Symbol, "$"));
  const size_t Suffix = Symbol.rfind("$local");
  return startsWith(Symbol, ".L") && Suffix != Symbol.npos
             ? Symbol.substr(2, Suffix - 2)
             : Symbol;
}

uint64_t numberIn(Text Digits) {
  return std::strtoull(std::string(Digits).c_str(), nullptr, 0);
}

/// The LEB128 number in an `.ascii` operand such as "\270\002".
uint64_t leb128In(Text Quoted) {
  const Text Escapes = "bfnrt", Escaped = "\b\f\n\r\t";
  uint64_t Value = 0;
  for (size_t I = 1, Shift = 0; I + 1 < Quoted.size() && Shift < 64; ++I) {
    uint64_t Byte = Quoted[I];
    if (Byte == '\\') {
      Byte = Quoted[++I];
      if (std::isdigit(Byte))
        Byte = numberIn("0" + std::string(Quoted.substr(I, 3))), I += 2;
      else if (const size_t At = Escapes.find(Byte); At != Escapes.npos)
        Byte = Escaped[At];
    }
    Value |= (Byte & 0x7f) << Shift;
    Shift += 7;
  }
  return Value;
}

// Directives that hold a name or text without referring to a symbol.
const Text NoReference = ".ascii .asciz .string .file .ident .section .size "
                         ".hidden .protected .functype .addrsig_sym";

} // namespace

bool Assembly::knows(Text Triple) {
  return dialectOf(Triple) &&
         !containsAny(Triple, {"-apple-", "-windows", "-uefi"});
}

Assembly::Assembly(Text Listing, const Unit &Source) {
  const Dialect &Spelling = *dialectOf(Source.Triple);
  const bool IsWasm = startsWith(Source.Triple, "wasm");
  Routine Outside, *Current = &Outside;
  bool FrameFollows = false;
  while (!Listing.empty()) {
    Text Operands = takeUntil(Listing, "\n");
    if (!startsWith(Operands, "\t")) // a label, or an alias
      continue;
    Operands.remove_prefix(1);
    const Text Word = takeUntil(Operands, "\t ");

    if (Word == ".type") {
      if (containsAny(Operands, {",@function", ",%function"})) {
        Current = &Routines[std::string(plainName(takeSymbol(Operands)))];
        *Current = {Spelling.ReturnAddress, IsWasm, {}, {}};
      }
      continue;
    }
    // WebAssembly has no .stack_sizes. A frame there starts by taking a
    // constant from the stack pointer.
    if (IsWasm ? Word == "global.get" && Operands == "__stack_pointer" &&
                     Current->Frame == Spelling.ReturnAddress
               : Word == ".section" && startsWith(Operands, ".stack_sizes")) {
      FrameFollows = true;
    } else if (FrameFollows &&
               among(Word, ".byte .ascii .uleb128 i32.const i64.const")) {
      Current->Frame +=
          Word == ".ascii" ? leb128In(Operands) : numberIn(Operands);
      Current->HasFixedFrame = true;
      FrameFollows = false;
    }
    if (among(Word, NoReference))
      continue;

    Names *Targets = Word.empty() || Word[0] == '.' ? nullptr
                     : spells(Word, Spelling.Calls) ? &Current->Calls
                     : spells(Word, Spelling.Jumps) ? &Current->Jumps
                                                    : nullptr;
    // On Arm, `bx lr` returns.
    bool HasTarget = startsWith(Word, "bx") && Operands == "lr";
    while (!Operands.empty()) {
      const Text Name = plainName(takeSymbol(Operands));
      if (Source.Foreign.count(Name))
        Mentioned.emplace(Name);
      const bool IsFunction = Source.Functions.count(Name) ||
                              startsWith(Name, "OUTLINED_FUNCTION_");
      if (IsFunction)
        (Targets ? *Targets : Entries).emplace(Name);
      HasTarget |= IsFunction || startsWith(Name, ".L");
    }
    if (Targets && !HasTarget)
      Targets->insert(Unnamed);
  }
}

} // namespace compiler_opt
