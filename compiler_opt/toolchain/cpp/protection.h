// The rule of meaning: where it depends on inlining, LLVM's own choice stands.
#ifndef COMPILER_OPT_PROTECTION_H
#define COMPILER_OPT_PROTECTION_H

#include "plain.h"

#include <optional>

namespace compiler_opt {

/// Asking LLVM's heuristic would not do, since it sees code that the policy has
/// changed: one more call to a helper, and it no longer inlines that helper. So
/// a module with a hazard (hazards.h) is first built plainly, on a copy. These
/// functions are then *protected*, and get that build's decisions over again:
///
/// 1. those with a hazard, and those into which the plain build copies one;
/// 2. those that call a function which looks at its callers;
/// 3. those that refer to something which must not reach the object, and which
///    the plain build optimises away;
/// 4. all that the plain build inlines into a protected function.
///
/// No other function gets a copy of a hazard.
///
/// Any IR pass may be the one that shows a reference to be dead. So where one
/// may be skipped the module is always built plainly first, and the functions
/// that take part in dropping a reference keep all their passes.
class Protection {
public:
  /// Protects nothing.
  Protection() = default;
  /// `Replay` is called only if `M` may have a hazard, or if `SkipsPasses`.
  Protection(const llvm::Module &M, bool SkipsPasses,
             llvm::function_ref<PlainBuild()> Replay);

  /// Whether `F` must come out as in the plain build.
  bool covers(const llvm::Function &F) const {
    return Covered.contains(F.getName());
  }
  /// Whether `F` must go through every IR pass of the plain build.
  bool needsPasses(const llvm::Function &F) const {
    return covers(F) || Dropping.contains(F.getName());
  }
  /// Whether `F`, with its IR now final, must get the plain code generator.
  bool needsPlainCode(const llvm::Function &F) const;
  /// Whether to inline `Call`, if the rule settles that. Each decision of the
  /// plain build is handed out once, so ask once for each call.
  std::optional<bool> decide(const llvm::CallBase &Call);
  /// Whether the callee has a hazard that must not be copied.
  bool pins(const llvm::CallBase &Call) const;

  /// By name: the hazards that functions had when the rule first saw them.
  llvm::StringMap<uint8_t> Hazards;

private:
  void coverCallers(const llvm::Function &F, unsigned Levels);
  void coverInlining(const PlainBuild &Plain);
  void findDropping(const llvm::Module &M, const PlainBuild &Plain);

  llvm::StringSet<> Covered, Dropping;
  llvm::StringSet<> Watched; // by a callee, so they stay what they are
  llvm::StringMap<llvm::StringMap<PlainBuild::Edge>> Decisions;
};

} // namespace compiler_opt
#endif
