#include "linking.h"
#include "names.h"

using namespace llvm;

namespace compiler_opt {

LinkingRule::LinkingRule(Module &M, Phase Now) : M(M), Now(Now) {
  if (any_of(M, [&](const Function &F) { return mayNeedCopy(F); }))
    Before = bitcodeOf(M);
}

bool LinkingRule::mayLackDefinition(const Function &F) const {
  // The C++ library defines the templates that its headers declare `extern`.
  const StringRef Name = F.getName();
  if (!F.hasAvailableExternallyLinkage() || isStandardLibrary(Name) ||
      !model().Rules)
    return false;
  // What ThinLTO imports has the same linkage, and is defined where it came
  // from.
  return Now != Phase::ThinLink ||
         (F.hasFnAttribute(Attribute::InlineHint) && !Name.starts_with("_Z") &&
          !Name.contains(".llvm."));
}

/// An `extern template` promises a definition, so it is not worth the replay.
bool LinkingRule::mayNeedCopy(const Function &F) const {
  return !isLink(Now) && mayLackDefinition(F) && !F.use_empty() &&
         !scanName(F.getName()).Templates;
}

bool LinkingRule::concerns(const CallBase &Call) const {
  return mayLackDefinition(*Call.getCalledFunction()) ||
         mayLackDefinition(*Call.getCaller());
}

void LinkingRule::defineMissing(function_ref<PlainBuild(StringRef)> Replay) {
  SmallVector<Function *> Referenced;
  for (Function &F : M)
    if (mayNeedCopy(F))
      Referenced.push_back(&F);
  if (Referenced.empty() || Before.empty())
    return;
  const PlainBuild Plain = Replay(Before);
  for (Function *F : Referenced)
    if (!Plain.Survivors.contains(F->getName()))
      F->setLinkage(GlobalValue::InternalLinkage);
}

} // namespace compiler_opt
