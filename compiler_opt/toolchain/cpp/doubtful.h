// Finds the references that inlining might show to be dead.
#ifndef COMPILER_OPT_DOUBTFUL_H
#define COMPILER_OPT_DOUBTFUL_H

#include "llvm/IR/Module.h"

namespace compiler_opt {

/// Whether `G` is a declaration that the link needs, and may find nowhere.
bool mayBeUndefined(const llvm::GlobalValue &G);

/// The declarations that `M` uses only behind branches that inlining may
/// settle. Nobody needs to define those, as with `missing` here:
///
///     static int enabled(void) { return 0; }
///     void f(void) { if (enabled()) missing(); }
///
/// This is a quick estimate, which spares most modules a replay of the plain
/// build. The C++ library's own symbols are taken to exist.
llvm::SmallVector<const llvm::GlobalValue *>
doubtfulDeclarations(const llvm::Module &M);

} // namespace compiler_opt
#endif
