// Settings of the training plugin: read at run time, so it is built only once.
#include "model.h"

#include <cstdlib>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace compiler_opt {

/// The file that an environment variable names, mapped for the process's life.
static llvm::StringRef mapped(const char *Variable) {
  const char *Path = std::getenv(Variable);
  if (!Path)
    return {};
  int File = open(Path, O_RDONLY);
  off_t Size = File < 0 ? 0 : lseek(File, 0, SEEK_END);
  void *Data = mmap(nullptr, Size, PROT_READ, MAP_PRIVATE, File, 0);
  if (Data == MAP_FAILED)
    fail(std::string("cannot read ") + Path);
  close(File);
  return {static_cast<const char *>(Data), size_t(Size)};
}

template <typename T> static llvm::ArrayRef<T> table(const char *Variable) {
  llvm::StringRef Bytes = mapped(Variable);
  return {reinterpret_cast<const T *>(Bytes.data()), Bytes.size() / sizeof(T)};
}

const Settings &settings() {
  static const Settings FromEnvironment = [] {
    Settings S;
    S.ModelBytes = mapped("COMPILER_OPT_MODEL");
    if (S.ModelBytes.empty())
      fail("this is the training plugin; make one to deploy with "
           "`compiler-opt plugin`");
    S.Forced = table<Override>("COMPILER_OPT_FORCED");
    S.Skipped = table<Skip>("COMPILER_OPT_SKIPPED");
    if (const char *Path = std::getenv("COMPILER_OPT_LOG"))
      S.LogPath = Path;
    if (const char *Seed = std::getenv("COMPILER_OPT_SEED"))
      S.Sample = true, S.Seed = std::strtoull(Seed, nullptr, 10);
    return S;
  }();
  return FromEnvironment;
}

} // namespace compiler_opt
