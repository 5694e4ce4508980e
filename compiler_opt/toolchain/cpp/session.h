// What the plugin keeps for as long as one pass pipeline lives.
#ifndef COMPILER_OPT_SESSION_H
#define COMPILER_OPT_SESSION_H

#include "log.h"
#include "protection.h"
#include "stack.h"
#include "steering.h"

#include "llvm/Passes/PassBuilder.h"

#include <random>

namespace compiler_opt {

Phase phaseOf(llvm::ThinOrFullLTOPhase Given);

/// One module in one phase. A full LTO link runs the inliner more than once,
/// and its runs share this. The log is written when it ends.
class ModuleState {
public:
  ModuleState(llvm::Module &M, Phase Now);
  ~ModuleState();

  /// The functions as they were when this was first called.
  Functions &functions();

  llvm::Module &M;
  const Phase Now;
  const std::string Source;
  const SourceTables Tables;
  StackRule Stack;
  Protection Protected;
  std::optional<Steering> Steered; // if the policy decides on passes
  std::mt19937_64 Random;
  std::optional<Log> Logged;

private:
  std::optional<Functions> Known;
};

class Session {
public:
  explicit Session(llvm::PassBuilder &Builder) : Builder(Builder) {}

  /// The first call for a module must come where `replay` starts from.
  ModuleState &stateOf(llvm::Module &M, Phase Now);

  /// Null until the inliner starts, and during a replay.
  Steering *steering();

  /// Adds passes, named as `opt -passes` names them.
  template <typename Manager> void add(Manager &To, llvm::StringRef Passes) {
    if (llvm::Error Failed = Builder.parsePassPipeline(To, Passes))
      fail(toString(std::move(Failed)));
  }

  /// Does what the plain build does to a module, as far as the policy bears on
  /// it. The module must be as a full link gets it, or else as the inliner
  /// does.
  PlainBuild replay(llvm::StringRef Bitcode, Phase Now);

  llvm::PassBuilder &Builder;
  llvm::ModuleAnalysisManager *Analyses = nullptr;
  llvm::OptimizationLevel Level = llvm::OptimizationLevel::O2;
  bool InRound = false;

private:
  std::optional<ModuleState> State;
};

} // namespace compiler_opt
#endif
