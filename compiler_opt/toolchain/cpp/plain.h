// The plain build, replayed on a copy of a module to learn what it does.
#ifndef COMPILER_OPT_PLAIN_H
#define COMPILER_OPT_PLAIN_H

#include "llvm/ADT/StringSet.h"
#include "llvm/Analysis/InlineAdvisor.h"
#include "llvm/Passes/PassBuilder.h"

namespace compiler_opt {

/// What LLVM makes of a module by itself. Functions go by name.
struct PlainBuild {
  /// LLVM's decisions on the calls from one function to another.
  struct Edge {
    llvm::SmallVector<bool, 2> Inlined; // in the order they were made
    bool CopiedHazard = false; // the callee had one when it was inlined
  };

  /// Runs the passes that `Pipeline` makes on the module in `Bitcode`.
  PlainBuild(llvm::StringRef Bitcode, llvm::PassBuilder &Builder,
             llvm::function_ref<llvm::ModulePassManager()> Pipeline);

  /// While a replay runs on this thread: the advisor that records it.
  static llvm::InlineAdvisor *advisor(llvm::Module &M,
                                      llvm::FunctionAnalysisManager &FAM,
                                      llvm::InlineParams Params,
                                      llvm::InlineContext Context);
  static bool isRunning();

  llvm::StringMap<llvm::StringMap<Edge>> Calls; // by caller, then by callee
  llvm::StringSet<> Survivors; // the symbols that it defines or refers to
};

/// A copy of `M` from which a replay makes the same decisions.
std::string bitcodeOf(const llvm::Module &M);

} // namespace compiler_opt
#endif
