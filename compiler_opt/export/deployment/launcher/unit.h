// What a unit's IR shows, as text, before any pass has run.
#ifndef COMPILER_OPT_LAUNCHER_UNIT_H
#define COMPILER_OPT_LAUNCHER_UNIT_H

#include "text.h"

#include <set>

namespace compiler_opt {

using Names = std::set<std::string, std::less<>>;

struct Unit {
  explicit Unit(Text IR);

  /// Whether its target has no operating system, and so small stacks.
  bool isBareMetal() const;

  std::string Triple;
  /// Why its meaning may depend on inlining, or null. These are the hazards of
  /// the plugin's hazards.cpp, taken more broadly where text is hard to judge.
  const char *Hazard = nullptr;
  Names Functions; // all that it defines or declares
  /// The functions and variables that it does not emit, and that may be defined
  /// nowhere. Those of the C++ library are left out.
  Names Foreign;
};

} // namespace compiler_opt
#endif
