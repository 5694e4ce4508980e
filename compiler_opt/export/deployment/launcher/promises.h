// Compares the policy's code for a unit with plain clang's.
#ifndef COMPILER_OPT_LAUNCHER_PROMISES_H
#define COMPILER_OPT_LAUNCHER_PROMISES_H

#include "assembly.h"

namespace compiler_opt {

/// The promise of docs/safety.md that `Steered` would break, or an empty text.
/// `Bound` is the policy's bound on the growth of a frame, in bytes.
std::string brokenPromise(const Unit &Source, const Assembly &Plain,
                          const Assembly &Steered, uint64_t Bound);

} // namespace compiler_opt
#endif
