// Lets variables share stack slots as they do in the plain build.
#ifndef COMPILER_OPT_LIFETIMES_H
#define COMPILER_OPT_LIFETIMES_H

#include "llvm/IR/PassManager.h"

namespace compiler_opt {

/// The inliner starts the lives of a callee's unmarked variables all at once.
/// The code generator looks past that, to each one's first use, but only while
/// a variable's life has a single end. Other inlining leads other passes to
/// copy that end, and then every variable gets a slot of its own. This adds a
/// pass that moves the start of such a life down to its uses, in the functions
/// that differ from the plain build's. It must follow all optimisation.
void addSlotSharing(llvm::ModulePassManager &Passes);

} // namespace compiler_opt
#endif
