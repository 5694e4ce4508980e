// Which functions a cold-only policy may decide in.
#ifndef COMPILER_OPT_COLD_H
#define COMPILER_OPT_COLD_H

#include "llvm/ADT/StringSet.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"

namespace compiler_opt {

/// The names of the functions that the module's profile shows to be cold: each
/// has counts, and neither a block in it nor a call to it runs often. Without a
/// profile there are none.
llvm::StringSet<> coldFunctions(llvm::Module &M, llvm::PassBuilder &Builder);

} // namespace compiler_opt
#endif
