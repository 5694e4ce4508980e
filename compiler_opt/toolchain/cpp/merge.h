// Merging of identical functions, ahead of the inliner.
#ifndef COMPILER_OPT_MERGE_H
#define COMPILER_OPT_MERGE_H

#include "llvm/IR/Module.h"

namespace compiler_opt {

/// Sends the calls of identical local functions to one of them. A function
/// whose address may be compared keeps it. `Merged` hears of each pair first.
///
/// LLVM's `mergefunc` is meant to run last. It keeps apart instances of a
/// template that differ only in what they promise the optimiser, such as their
/// type-based alias tags, and where it overlooks a promise it keeps one side's.
/// This compares what the code does, and keeps the promises that both make.
void mergeIdentical(
    llvm::Module &M, llvm::function_ref<bool(const llvm::Function &)> Eligible,
    llvm::function_ref<void(llvm::Function &Kept, llvm::Function &Twin)>
        Merged);

} // namespace compiler_opt
#endif
