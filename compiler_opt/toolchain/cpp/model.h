// A policy as the plugin reads it. policy/blob.py writes these bytes.
#ifndef COMPILER_OPT_MODEL_H
#define COMPILER_OPT_MODEL_H

#include "knobs.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace compiler_opt {

/// Where in a build an inliner runs, in the order of PHASES in decisions.py.
enum class Phase : uint8_t {
  NoLto,
  ThinPreLink,
  ThinLink,
  FullPreLink,
  FullLink
};

inline bool isLink(Phase P) {
  return P == Phase::ThinLink || P == Phase::FullLink;
}

/// Who decides in a phase, in the order of _MODES in blob.py.
enum class Mode : uint8_t {
  Unlisted,  // LLVM's heuristic, with no overrides and no log of decisions
  Heuristic, // the same with both
  Network,
  Defer, // nobody: calls are left for the link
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

/// A function that needs no machine code in this compile.
struct Skip {
  uint64_t Key;
  uint64_t Discarded; // by the link; if not, it takes another module's copy
};

/// The tables that apply to one source file, each sorted by key.
struct SourceTables {
  llvm::ArrayRef<Facts> Census;
  llvm::ArrayRef<Override> Overrides;
};

class Model : public Network {
public:
  /// `Bytes` must be 8-byte aligned and outlive the model.
  explicit Model(llvm::StringRef Bytes);

  Mode modeIn(Phase P) const { return Modes[size_t(P)]; }
  /// Whether anything in this phase may differ from what LLVM does by itself.
  bool actsIn(Phase P) const {
    return modeIn(P) != Mode::Unlisted || Passes.Active ||
           (P == Phase::FullLink && LinkRound);
  }

  /// The tables of the recorded source whose path ends most like `Path`.
  /// Sources that start with LinkPrefix have overrides of their own.
  SourceTables tablesFor(llvm::StringRef Path) const;

  bool KnowsPhases = false; // a policy of format 1 does not
  bool LinkRound = false;
  bool ColdOnly = false;
  bool Rules = true; // off only to measure what a release-mode clang would do
  llvm::ArrayRef<uint64_t> Placed; // sorted keys of functions placed apart
  uint64_t GrowthLimit = 2;        // of a module's IR, as a factor
  uint64_t MaxFrameGrowth = 0;     // in bytes
  PassPolicy Passes;

private:
  struct Source {
    llvm::StringRef Path;
    uint32_t Program;
    llvm::ArrayRef<Override> Overrides;
  };
  const Source *closest(llvm::StringRef Path, bool OfLink) const;

  std::array<Mode, 5> Modes;
  std::vector<llvm::ArrayRef<Facts>> Programs;
  std::vector<Source> Sources;
};

inline constexpr llvm::StringLiteral LinkPrefix = "link:";

/// The policy that `settings()` holds.
const Model &model();

/// The entries with this key in a table that is sorted by key.
template <typename T>
llvm::ArrayRef<T> lookup(llvm::ArrayRef<T> Table, uint64_t Key) {
  const T *First = llvm::partition_point(
      Table, [&](const T &Entry) { return Entry.Key < Key; });
  return llvm::ArrayRef<T>(First, Table.end()).take_while([&](const T &Entry) {
    return Entry.Key == Key;
  });
}

/// How this plugin was told to behave: from bytes linked into a deployed
/// plugin (embedded.cpp), or from the environment in training (runtime.cpp).
struct Settings {
  llvm::StringRef ModelBytes;
  llvm::ArrayRef<Override> Forced;
  llvm::ArrayRef<Skip> Skipped;
  std::string LogPath;
  bool Sample = false; // draw decisions from the policy's probabilities
  uint64_t Seed = 0;
};
const Settings &settings();

} // namespace compiler_opt
#endif
