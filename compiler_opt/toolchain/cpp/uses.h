// Counts of a value's uses, in time that does not grow with their number.
#ifndef COMPILER_OPT_USES_H
#define COMPILER_OPT_USES_H

#include "llvm/ADT/DenseMap.h"
#include "llvm/IR/Value.h"

#include <memory>

namespace compiler_opt {

/// How a function, a block or a stack slot is referred to within its module.
struct Uses {
  unsigned Calls = 0, Callers = 0; // as the callee
  unsigned LiveCalls = 0;          // those in code that this module emits
  unsigned Other = 0;              // all uses but as the callee
  unsigned InCalls = 0;            // as any operand of a real call
  unsigned Terminators = 0;        // as any operand of a terminator
};

/// Walks every use.
Uses usesOf(const llvm::Value &V);

/// `usesOf`, for values that are asked about again and again while code
/// changes.
class UseCounts {
public:
  UseCounts();
  ~UseCounts();
  Uses of(const llvm::Value &V);
  void clear();

private:
  class Tally;
  llvm::DenseMap<const llvm::Value *, std::unique_ptr<Tally>> Tallies;
};

} // namespace compiler_opt
#endif
