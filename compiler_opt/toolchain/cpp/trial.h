// A trial inlining: what would be left of a callee's body at one call.
#ifndef COMPILER_OPT_TRIAL_H
#define COMPILER_OPT_TRIAL_H

#include "functions.h"

#include "llvm/IR/InstrTypes.h"

namespace compiler_opt {

/// As in `Body`, but for what is left.
struct Trial {
  unsigned CodeSize, Calls, Branches, ConstantResults;
};

/// Folds the call's constants into the callee, and drops the code that is then
/// unreachable or unused. `Whole` is the callee as it stands. No IR is changed.
Trial tryInlining(const llvm::CallBase &Call, const Body &Whole,
                  llvm::FunctionAnalysisManager &FAM);

} // namespace compiler_opt
#endif
