// The features of a function, from which a network chooses its passes.
#ifndef COMPILER_OPT_TRAITS_H
#define COMPILER_OPT_TRAITS_H

#include "model.h"

#include "llvm/IR/Function.h"

namespace compiler_opt {

/// As in features/functions.py.
llvm::ArrayRef<llvm::StringRef> traitNames();

/// In the order of `traitNames`. It uses no analysis manager, so it can be
/// called between any two passes.
std::vector<float> traitsOf(const llvm::Function &F, Phase Now);

} // namespace compiler_opt
#endif
