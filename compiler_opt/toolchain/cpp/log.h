// The record of one compile's decisions. toolchain/decisions.py reads it.
#ifndef COMPILER_OPT_LOG_H
#define COMPILER_OPT_LOG_H

#include "functions.h"

#include "llvm/Support/JSON.h"

namespace compiler_opt {

struct Decision {
  uint32_t Caller, Callee;
  float Score;
  uint8_t Heuristic; // what LLVM would have done
  uint8_t Inline;    // what was advised
  uint8_t Done;      // whether the call really was inlined
  uint8_t Forced;    // whether an override made the choice
};

class Log {
public:
  void describe(llvm::StringRef Name, llvm::StringRef Type, size_t Width);

  bool described() const { return !Features.empty(); }

  /// Appends the module's part to the file at `Path`, in one piece.
  void write(const std::string &Path, llvm::StringRef Source, Phase When,
             const Functions &Known, const llvm::StringMap<uint8_t> &Hazards);

  std::vector<Decision> Decisions;
  std::vector<float> Values; // a row of the described features per decision
  /// (caller, callee) for every inlining, those that a rule settled included.
  std::vector<std::array<uint32_t, 2>> Inlinings;

private:
  llvm::json::Array Features;
};

/// Appends lines to what the log says of a module's passes
/// (toolchain/survey.py).
void logSurvey(llvm::StringRef Source, llvm::StringRef Lines);

} // namespace compiler_opt
#endif
