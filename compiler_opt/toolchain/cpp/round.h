// The round of merging and inlining that the plugin adds to a full LTO link.
#ifndef COMPILER_OPT_ROUND_H
#define COMPILER_OPT_ROUND_H

#include "session.h"

namespace compiler_opt {

/// Adds the round to the start of a link's pipeline, if the policy has one.
void addLinkRound(Session &Run, llvm::ModulePassManager &Link,
                  llvm::OptimizationLevel Level);

} // namespace compiler_opt
#endif
