#include "log.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <mutex>

using namespace llvm;

namespace compiler_opt {

void Log::describe(StringRef Name, StringRef Type, size_t Width) {
  Features.push_back(json::Array{Name.str(), Type.str(), int64_t(Width)});
}

template <typename T>
static void writeArray(raw_ostream &Out, const std::vector<T> &Items) {
  uint64_t Size = Items.size() * sizeof(T);
  Out.write(reinterpret_cast<const char *>(&Size), sizeof(Size));
  Out.write(reinterpret_cast<const char *>(Items.data()), Size);
}

static void appendTo(const std::string &Path, StringRef Part) {
  static std::mutex Writing; // ThinLTO's back ends are threads of one process
  const std::lock_guard<std::mutex> Held(Writing);
  std::error_code Error;
  raw_fd_ostream Out(Path, Error, sys::fs::OF_Append);
  if (Error)
    fail("cannot write " + Path + ": " + Error.message());
  Out.SetUnbuffered();
  Out << Part;
  Out.close();
  if (Out.has_error())
    fail("cannot write " + Path + ": " + Out.error().message());
}

void Log::write(const std::string &Path, StringRef Source, Phase When,
                const Functions &Known, const StringMap<uint8_t> &Hazards) {
  struct Entry {
    uint64_t Key, Shape;
    uint32_t Fingerprint;
    uint16_t Local, Pinned;
  };
  std::vector<char> Names;
  std::vector<Entry> Entries;
  std::vector<uint8_t> Found;
  for (const Record *R : Known.InOrder) {
    Names.insert(Names.end(), R->Name.begin(), R->Name.end());
    Names.push_back(0);
    Entries.push_back({R->Key, R->Shape, R->Fingerprint, R->Local, R->Pinned});
    Found.push_back(Hazards.lookup(R->Name));
  }
  std::string Header;
  raw_string_ostream(Header) << json::Value(std::move(Features));

  std::string Part;
  raw_string_ostream Bytes(Part);
  writeArray(Bytes, std::vector<char>(Header.begin(), Header.end()));
  writeArray(Bytes, std::vector<char>(Source.begin(), Source.end()));
  writeArray(Bytes, std::vector<Phase>{When});
  writeArray(Bytes, Names);
  writeArray(Bytes, Entries);
  writeArray(Bytes, Known.FirstCalls);
  writeArray(Bytes, Inlinings);
  writeArray(Bytes, Decisions);
  writeArray(Bytes, Values);
  writeArray(Bytes, Found);
  appendTo(Path, Part);
}

void logSurvey(StringRef Source, StringRef Lines) {
  std::string Part;
  raw_string_ostream Bytes(Part);
  for (const StringRef Text : {StringRef("survey"), Source, Lines})
    writeArray(Bytes, std::vector<char>(Text.begin(), Text.end()));
  appendTo(settings().LogPath, Part);
}

} // namespace compiler_opt
