// A policy as the plugin reads it. policy/blob.py writes these bytes.
#ifndef COMPILER_OPT_MODEL_H
#define COMPILER_OPT_MODEL_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <string>
#include <vector>

namespace compiler_opt {

/// One input feature and how its values are scaled for the network.
struct Input {
  llvm::StringRef Name;
  uint32_t Width = 1;
  bool Used = false;
  llvm::ArrayRef<float> Edges;  // sorted, distinct bucket boundaries
  llvm::ArrayRef<float> Levels; // the quantile of each bucket
  float Low = 0, High = 0, Mean = 0, Gain = 0;
};

struct Layer {
  uint32_t In = 0, Out = 0;
  llvm::ArrayRef<float> Kernel; // In rows of Out
  llvm::ArrayRef<float> Bias;
};

/// What the whole program knows of a function. Zero means "not known".
struct Facts {
  uint64_t Key;
  uint16_t Modules, Calls, Pinned, FoldClass;
};

/// A decision fixed by name, valid while the callee keeps its fingerprint.
struct Override {
  uint64_t Key;
  uint32_t Fingerprint; // zero matches any callee
  uint32_t Inline;
};

/// The tables that apply to one source file, each sorted by key.
struct SourceTables {
  llvm::ArrayRef<Facts> Census;
  llvm::ArrayRef<Override> Overrides;
};

class Model {
public:
  /// `Bytes` must be 8-byte aligned and outlive the model.
  explicit Model(llvm::StringRef Bytes);

  /// The network's score for one row of raw features; positive means inline.
  float score(const float *Row) const;

  /// The tables of the recorded source whose path ends most like `Path`.
  SourceTables tablesFor(llvm::StringRef Path) const;

  bool FollowsHeuristic = true;
  uint64_t GrowthLimit = 2; // of a module's IR, as a factor
  std::vector<Input> Inputs;

private:
  struct Source {
    llvm::StringRef Path;
    uint32_t Program;
    llvm::ArrayRef<Override> Overrides;
  };
  std::vector<Layer> Layers;
  std::vector<llvm::ArrayRef<Facts>> Programs;
  std::vector<Source> Sources;
};

template <typename T> const T *lookup(llvm::ArrayRef<T> Table, uint64_t Key) {
  const T *It = std::lower_bound(
      Table.begin(), Table.end(), Key,
      [](const T &Entry, uint64_t K) { return Entry.Key < K; });
  return It != Table.end() && It->Key == Key ? It : nullptr;
}

/// How this plugin was told to behave: from bytes linked into a deployed
/// plugin (embedded.cpp), or from the environment in training (runtime.cpp).
struct Settings {
  llvm::StringRef ModelBytes;
  llvm::ArrayRef<Override> Forced;
  std::string LogPath;
  bool Sample = false; // draw decisions from the policy's probabilities
  uint64_t Seed = 0;
};
const Settings &settings();

[[noreturn]] void fail(const std::string &Message);

} // namespace compiler_opt
#endif
