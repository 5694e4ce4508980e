// Spares a trial build the machine code that its link would throw away.
#ifndef COMPILER_OPT_SKIPPING_H
#define COMPILER_OPT_SKIPPING_H

#include "llvm/IR/PassManager.h"

namespace compiler_opt {

/// Adds the pass that acts on `Settings::Skipped`, if that names any function.
/// It must follow all optimisation.
void addSkipping(llvm::ModulePassManager &Passes);

} // namespace compiler_opt
#endif
