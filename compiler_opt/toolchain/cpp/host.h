// What an LTO link has settled before any pass runs.
#ifndef COMPILER_OPT_HOST_H
#define COMPILER_OPT_HOST_H

#include "llvm/IR/PassManager.h"

namespace compiler_opt {

/// Whether a linker script lays out the sections of this link. It can tell any
/// two functions apart by name, since LTO gives each a section of its own.
bool linkHasLayoutScript();

/// Stops all passes from bringing a call to a C library function that `M` does
/// not import yet into the functions that `In` picks. The program may have had
/// its own, which the link has dropped as unused, and no archive is searched
/// again.
void forbidNewLibraryCalls(llvm::Module &M, llvm::ModuleAnalysisManager &MAM,
                           llvm::function_ref<bool(const llvm::Function &)> In);

} // namespace compiler_opt
#endif
