// The base class of the plugin's passes, which LLVM 23 renamed.
#ifndef COMPILER_OPT_PASS_H
#define COMPILER_OPT_PASS_H

#include "llvm/Config/llvm-config.h"
#include "llvm/IR/PassManager.h"

namespace compiler_opt {

#if LLVM_VERSION_MAJOR >= 23
template <typename Pass> using PassBase = llvm::OptionalPassInfoMixin<Pass>;
#else
template <typename Pass> using PassBase = llvm::PassInfoMixin<Pass>;
#endif

} // namespace compiler_opt
#endif
