// Which calls LLVM may turn into jumps, and what would stop it.
#ifndef COMPILER_OPT_JUMPS_H
#define COMPILER_OPT_JUMPS_H

#include "llvm/IR/InstrTypes.h"

namespace compiler_opt {

/// Whether `Call` needs a frame: it is neither an intrinsic nor assembly.
bool isRealCall(const llvm::CallBase &Call);

/// Whether the plain build may make a jump of `Call`, so that the caller's
/// frame is gone while the callee runs. Within a recursion LLVM can also move
/// arithmetic out of the way, so pass `Recurs` for such a call.
bool mayBecomeJump(const llvm::CallBase &Call, bool Recurs);

/// Whether jumps alone may lead from `F` back to it, or to an unknown address.
/// Its stack could then grow without bound, were one of them to become a call.
bool mayLoopByJumps(const llvm::Function &F);

/// Whether keeping `Call` could make a real call of what is a jump once it is
/// inlined. `CallerJumps` is whether any call in its caller may become one.
bool keepingLosesJump(const llvm::CallBase &Call, bool CallerJumps);

} // namespace compiler_opt
#endif
