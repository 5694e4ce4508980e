// A feature of one's own, for docs/training.md. The build includes site.h.
#include "llvm/IR/Constants.h"
#include "llvm/IR/InstIterator.h"

// Integer constants in the callee, each of which takes bytes in every copy.
FEATURE(callee_constants) {
  unsigned Count = 0;
  for (const llvm::Instruction &I : llvm::instructions(S.Callee))
    for (const llvm::Value *Operand : I.operands())
      Count += llvm::isa<llvm::ConstantInt>(Operand);
  return Count;
}
