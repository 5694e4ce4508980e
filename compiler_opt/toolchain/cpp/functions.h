// What the plugin remembers about each function of a module.
#ifndef COMPILER_OPT_FUNCTIONS_H
#define COMPILER_OPT_FUNCTIONS_H

#include "model.h"
#include "names.h"
#include "uses.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PassManager.h"
#include "llvm/TargetParser/Triple.h"

#include <array>
#include <optional>

namespace compiler_opt {

/// Counts over a function's instructions.
struct Body {
  std::array<unsigned, llvm::Instruction::OtherOpsEnd> Opcodes{};
  unsigned Instructions = 0;  // without markers such as lifetime and debug
  unsigned CodeSize = 0;      // the target's estimate, in machine instructions
  unsigned Calls = 0;         // real calls and invokes
  unsigned CallArguments = 0; // over all of them
  unsigned ThrowingCalls = 0;
  unsigned IndirectCalls = 0;
  unsigned DiscardableCalls = 0; // to functions that could yet vanish
  unsigned GlobalOperands = 0;   // addresses of globals, callees aside
  unsigned ArgumentAccesses = 0; // loads and stores through an argument
  unsigned ArgumentEscapes = 0;  // pointer arguments passed on to calls
  unsigned BodySize = 0;         // the part of `CodeSize` that inlining copies
  unsigned Branches = 0;         // conditional ones, and switches
  unsigned ConstantResults = 0;  // among the values that it may return
  unsigned LongLived = 0;        // values that are used outside their block
  unsigned LargeConstants = 0;   // that fit in no short instruction
  unsigned WideOperations = 0;   // on floats, or on more than a register
};

/// A function's place in its module before any inlining (survey.cpp).
struct Survey {
  unsigned FoldedCalls = 0; // calls to it, were functions of one shape merged
  unsigned OwnCalls = 0;    // those from functions that no other module has
  int Depth = -1;           // the fewest calls that lead to it from one of them
  // The classes and namespaces in its name that have members in this module,
  // and the share of those members that is defined here.
  unsigned KnownScopes = 0;
  float LeastHome = -1, MostHome = -1;
};

/// One function. Records go by name, so they outlive passes that replace it.
struct Record {
  llvm::StringRef Name;
  uint32_t Index = 0;       // order of first sight
  uint64_t Key = 0;         // hash of the name, less what LTO appends to it
  uint32_t Fingerprint = 0; // hash of the opcodes before any inlining
  uint64_t Shape = 0;       // the same with constants and callees, deeply
  unsigned Twins = 1;       // functions of this module with that shape
  bool Local = false, Pinned = false;
  bool Counted = false; // whether `Program.Calls` is of the whole program
  Survey Surveyed;
  Uses First;                     // before any inlining
  unsigned Inlined = 0, Kept = 0; // decisions about calls to it
  unsigned Absorbed = 0;          // calls inlined into it
  Facts Program{};                // the census, or else the module's own view
  std::optional<Body> AsCallee, AsCaller;
  std::optional<NameParts> Scanned;
  std::optional<bool> Destructor;

  const NameParts &nameParts() {
    if (!Scanned)
      Scanned = scanName(Name);
    return *Scanned;
  }
};

class Functions {
public:
  Functions(llvm::Module &M, llvm::ArrayRef<Facts> Census);

  Record &operator[](const llvm::Function &F);

  /// Drops the cached counts of instructions, after passes that change them.
  void forgetBodies();

  const llvm::Triple Target;
  /// Records in the order of their indices.
  std::vector<const Record *> InOrder;
  /// The call graph before any inlining: (caller, callee) for each call.
  std::vector<std::array<uint32_t, 2>> FirstCalls;

private:
  uint64_t shapeOf(const llvm::Function &F, unsigned Depth);

  llvm::StringMap<Record> Records;
  llvm::ArrayRef<Facts> Census;
};

/// A hash of the opcodes, which changes when the function is edited. Not zero.
uint32_t fingerprintOf(const llvm::Function &F);

/// Whether `I` only tells the optimiser something, as of a variable's lifetime.
bool isMarker(const llvm::Instruction &I);
/// Whether `I` is a call, or an intrinsic that usually becomes one.
bool needsCall(const llvm::Instruction &I);
bool isBranch(const llvm::Instruction &I);
/// Whether `I` leaves code once it is inlined, unlike a return or a plain jump.
bool isCopied(const llvm::Instruction &I);
/// The target's estimate, in machine instructions.
unsigned codeSizeOf(const llvm::Instruction &I,
                    const llvm::TargetTransformInfo &TTI);

Body measure(llvm::Function &F, llvm::FunctionAnalysisManager &FAM);

/// Mixes a value into a hash, the same way in every process and LLVM version.
inline uint64_t mix(uint64_t Hash, uint64_t Value) {
  return ((Hash << 23 | Hash >> 41) ^ Value) * 0x9E3779B97F4A7C15ull;
}

} // namespace compiler_opt
#endif
