#ifndef COMPILER_OPT_ADVISOR_H
#define COMPILER_OPT_ADVISOR_H

#include "session.h"

#include "llvm/Analysis/InlineAdvisor.h"

namespace compiler_opt {

/// Whether `F` is optimised for size. The policy decides the calls in such
/// functions, unless it is cold-only.
bool wantsSize(const llvm::Function &F, const llvm::InlineParams &Params);

/// The advisor for one run of the inliner over a module. The caller owns it.
llvm::InlineAdvisor *makeAdvisor(std::shared_ptr<Session> Run, llvm::Module &M,
                                 llvm::FunctionAnalysisManager &FAM,
                                 llvm::InlineParams Params,
                                 llvm::InlineContext Context);

} // namespace compiler_opt
#endif
