// Applies functions' knobs in the code generator.
#ifndef COMPILER_OPT_GATE_H
#define COMPILER_OPT_GATE_H

#include "model.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Module.h"

namespace compiler_opt {

/// One function's way through a stage.
class Course {
public:
  Course() = default;
  /// Takes those of `Chosen` that belong to the stage.
  Course(const Knobs &Chosen, Stage In, Phase Now);

  /// Counts a run of the pass, and sets the function's options for it.
  bool shouldRun(llvm::StringRef Pass);

  llvm::StringMap<unsigned> Runs; // by pass

private:
  Knobs Skips, Options;
};

/// Makes the code generator follow `Courses`, which go by function name. In a
/// survey its passes are logged, as part of the module called `Source`.
void installGate(llvm::Module &M, llvm::StringMap<Course> Courses,
                 const std::string &Source);

} // namespace compiler_opt
#endif
