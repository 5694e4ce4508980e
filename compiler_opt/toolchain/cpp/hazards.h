// What in a function's IR makes its meaning depend on inlining.
#ifndef COMPILER_OPT_HAZARDS_H
#define COMPILER_OPT_HAZARDS_H

#include "llvm/IR/Function.h"

namespace compiler_opt {

/// One bit for each kind, in the order of HAZARDS in decisions.py.
enum Hazard : uint8_t {
  Placed = 1,      // it has a section of its own, or the policy names it
  Check = 2,       // it compiles, or acts, by what the optimiser knows
  Label = 4,       // its assembly defines a name, so one copy is the most
  OwnFrame = 8,    // it is naked, handles an interrupt, or looks at its frame
  Undefined = 16,  // it refers to a symbol that the plain build optimises away
  InlineOnly = 32, // it is a body to inline, and may have no definition
};

/// The hazards that `F` shows as it now is. The last two need a whole module.
uint8_t hazardsIn(const llvm::Function &F);

/// How many levels of callers `F` looks into, for their frames or for its
/// return address.
unsigned callersSeenBy(const llvm::Function &F);

} // namespace compiler_opt
#endif
