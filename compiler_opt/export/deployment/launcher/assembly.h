// The frames, calls and references that a unit's assembly shows.
#ifndef COMPILER_OPT_LAUNCHER_ASSEMBLY_H
#define COMPILER_OPT_LAUNCHER_ASSEMBLY_H

#include "unit.h"

#include <cstdint>
#include <map>

namespace compiler_opt {

/// Stands for the target of a call through a pointer, or to a routine that the
/// code generator brought in.
inline const std::string Unnamed = "*";

struct Routine {
  /// Bytes of stack that it holds during a call, with the return address.
  uint64_t Frame = 0;
  bool HasFixedFrame = false; // false with `alloca` or a variable-length array
  Names Calls, Jumps;         // at a jump its frame is gone
};

struct Assembly {
  /// `Listing` must be made with -fstack-size-section and without comments.
  Assembly(Text Listing, const Unit &Source);

  /// Whether calls and frames can be read for this target.
  static bool knows(Text Triple);

  std::map<std::string, Routine, std::less<>> Routines;
  Names Mentioned; // the foreign names that it refers to
  Names Entries;   // the functions that it exports or takes the address of
};

} // namespace compiler_opt
#endif
