// The round of merging and inlining that the plugin adds to a full LTO link.
#ifndef COMPILER_OPT_ROUND_H
#define COMPILER_OPT_ROUND_H

#include "session.h"

namespace compiler_opt {

/// Adds what starts a full link's pipeline: the rules' look at the module as it
/// comes, and then the round, if the policy has one.
void addLinkStart(Session &Run, llvm::ModulePassManager &Link);

} // namespace compiler_opt
#endif
