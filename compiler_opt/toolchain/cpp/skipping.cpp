#include "skipping.h"
#include "model.h"
#include "names.h"
#include "pass.h"

#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/IPO/GlobalDCE.h"

using namespace llvm;

namespace compiler_opt {
namespace {

/// Whether `F` can go without taking another symbol along.
bool standsAlone(const Function &F) {
  auto IsAlias = [](const User *U) { return isa<GlobalValue>(U); };
  return (!F.hasComdat() || F.getComdat()->getUsers().size() == 1) &&
         none_of(F.users(), IsAlias);
}

void leaveToAnotherModule(Function &F) {
  F.deleteBody();
  F.setComdat(nullptr);
}

/// It keeps a body, so that the link succeeds even if it is needed after all.
void makeEmpty(Function &F) {
  F.dropAllReferences();
  LLVMContext &Context = F.getContext();
  new UnreachableInst(Context, BasicBlock::Create(Context, "", &F));
}

struct SkippingPass : PassBase<SkippingPass> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    for (Function &F : M) {
      if (F.isDeclarationForLinker() || F.hasLocalLinkage())
        continue;
      // Other modules may now rely on this copy, even if its callers here go.
      if (F.hasLinkOnceODRLinkage())
        F.setLinkage(GlobalValue::WeakODRLinkage);
      ArrayRef<Skip> Found = lookup(settings().Skipped, keyOf(F.getName()));
      if (Found.empty() || !standsAlone(F))
        continue;
      if (Found.front().Discarded)
        makeEmpty(F);
      else
        leaveToAnotherModule(F);
    }
    return PreservedAnalyses::none();
  }
};

} // namespace

void addSkipping(ModulePassManager &Passes) {
  if (settings().Skipped.empty())
    return;
  Passes.addPass(GlobalDCEPass());
  Passes.addPass(SkippingPass());
}

} // namespace compiler_opt
