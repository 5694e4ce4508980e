// A policy's decisions on passes. policy/blob.py writes these bytes.
#ifndef COMPILER_OPT_KNOBS_H
#define COMPILER_OPT_KNOBS_H

#include "network.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <optional>

namespace compiler_opt {

/// A stretch of the pipeline, in the order of STAGES in toolchain/knobs.py.
enum class Stage : uint8_t {
  Compile, // from a compile's inliner on
  Round,   // the plugin's own round in a full LTO link
  Link,    // LLVM's IR passes in an LTO link
  Code,    // after the last of those: the code generator
};

enum class Action : uint8_t {
  Skip,  // a pass
  Again, // run a pass once more
  Set,   // an option of LLVM's
};

/// One departure from the default pipeline.
struct Knob {
  Stage In;
  Action Does;
  uint64_t Instance; // which run of the pass to skip, from 1; zero for all
  llvm::StringRef Name, Value; // as LLVM knows them
  llvm::StringRef Text;        // as a policy file has it
};
using Knobs = llvm::SmallVector<const Knob *, 4>;

class PassPolicy {
public:
  void read(Reader &R);

  /// The knobs that were tuned for a function, if it has an entry.
  std::optional<Knobs> entryFor(uint64_t Key, uint32_t Fingerprint) const;
  /// The network's knobs for a function with these features (traits.h).
  Knobs predict(llvm::ArrayRef<float> Traits) const;

  bool Active = false;
  bool Survey = false;  // log what each function could try
  bool Trusted = false; // a survey has cleared the entries, so spare the replay
  std::vector<Knob> All;
  Knobs Everywhere; // options for the whole process

private:
  struct Row {
    uint64_t Key;
    uint32_t Fingerprint;
    uint32_t Index; // past the end of `All` in an entry that has no knob
  };
  Span<Row> Rows; // sorted by key
  Network Chooser;
  Span<uint32_t> Outputs;      // the knob of each of the network's scores
  std::vector<size_t> Columns; // the trait of each of its inputs
};

/// Sets these options in place of those of the last call on this thread. What
/// the user has set by -mllvm is left alone. Options belong to the process, so
/// a ThinLTO link, which has threads, must not ask for any.
void switchOptions(const Knobs &Wanted);

/// Sets options for good. Only the first call counts.
void fixOptions(const Knobs &Wanted);

} // namespace compiler_opt
#endif
