// Applies functions' knobs to the IR passes.
#ifndef COMPILER_OPT_STEERING_H
#define COMPILER_OPT_STEERING_H

#include "gate.h"
#include "protection.h"

#include "llvm/ADT/Any.h"

namespace compiler_opt {

class Session;

/// Steers the passes over one module in one phase. Passes that come before the
/// inliner always run.
class Steering {
public:
  /// Gives each function its fingerprint, which it keeps in later phases.
  Steering(llvm::Module &M, Phase Now, const std::string &Source,
           const Protection &Protected);
  ~Steering();

  /// Whether an IR pass may be skipped in this phase.
  bool skipsPasses() const;

  bool shouldRun(llvm::StringRef Pass, const llvm::Any &Unit, bool InRound);
  void afterPass(llvm::StringRef Pass, bool Changed);
  /// To be called before the passes of a loop pipeline run on a function.
  void beginLoops() { LastLoop = nullptr; }

  /// Runs passes once more, and hands over to the code generator.
  void finish(Session &Run, llvm::ModuleAnalysisManager &MAM);

private:
  /// A function in one stage.
  struct Visit {
    Course Way;
    std::string Line; // in a survey: the function, and the passes that told
  };

  std::optional<Knobs> entryFor(const llvm::Function &F) const;
  Knobs lastKnobsOf(const llvm::Function &F) const;
  Visit *visitOf(const llvm::Function &F, Stage In);
  std::string describe(const llvm::Function &F, Stage In) const;

  llvm::Module &M;
  const Phase Now;
  const std::string Source;
  const Protection &Protected;
  const unsigned FingerprintKind;
  std::array<llvm::StringMap<std::optional<Visit>>, 3> Visits; // by stage
  std::string Surveyed;
  Visit *Running = nullptr;
  llvm::StringRef RunningPass;
  const llvm::Loop *LastLoop = nullptr;
  llvm::StringMap<unsigned> RunsBeforeLoops;
  bool Finished = false;
};

/// Makes the pipeline that `Run` belongs to ask the steering of its module.
void watchPasses(std::shared_ptr<Session> Run);

/// Adds the pass that calls `Steering::finish` where machine code follows.
void addLastPasses(Session &Run, llvm::ModulePassManager &Passes);

} // namespace compiler_opt
#endif
