#ifndef COMPILER_OPT_ADVISOR_H
#define COMPILER_OPT_ADVISOR_H

#include "llvm/Analysis/InlineAdvisor.h"

namespace compiler_opt {

/// The advisor for one module. The caller owns it.
llvm::InlineAdvisor *makeAdvisor(llvm::Module &M,
                                 llvm::ModuleAnalysisManager &MAM,
                                 llvm::FunctionAnalysisManager &FAM,
                                 llvm::InlineParams Params,
                                 llvm::InlineContext Context);

} // namespace compiler_opt
#endif
