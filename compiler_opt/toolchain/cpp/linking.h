// The linking rule: a program that links at -Oz links with the policy.
#ifndef COMPILER_OPT_LINKING_H
#define COMPILER_OPT_LINKING_H

#include "model.h"
#include "plain.h"

#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/Module.h"

namespace compiler_opt {

/// A C99 `inline` or a `gnu_inline` function is a body to inline and nothing
/// more. If no other file defines it, any reference that is left breaks the
/// link.
class LinkingRule {
public:
  /// `M` must be as the inliner first finds it.
  LinkingRule(llvm::Module &M, Phase Now);

  /// Whether the call is to or from such a function, and so the heuristic's.
  bool concerns(const llvm::CallBase &Call) const;

  /// The policy's other decisions can still leave a reference: it may keep the
  /// helper through which a call becomes direct, or dead. Where the plain build
  /// leaves none, this makes the body a local definition, as the language
  /// allows. `Replay` builds a copy of the module plainly.
  void defineMissing(llvm::function_ref<PlainBuild(llvm::StringRef)> Replay);

  /// Whether `F` is such a function, and is in use.
  bool mayNeedCopy(const llvm::Function &F) const;

private:
  bool mayLackDefinition(const llvm::Function &F) const;

  llvm::Module &M;
  const Phase Now;
  std::string Before; // bitcode, if a copy may be needed
};

} // namespace compiler_opt
#endif
