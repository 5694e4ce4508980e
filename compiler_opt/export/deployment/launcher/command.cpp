#include "command.h"
#include "text.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include <sys/stat.h>
#include <unistd.h>

namespace compiler_opt {
namespace {

std::string baseName(const std::string &Path) {
  return Path.substr(Path.rfind('/') + 1); // npos wraps to 0
}

bool exists(const std::string &Path) { return !access(Path.c_str(), F_OK); }

bool isRegular(const std::string &Path) {
  struct stat Status;
  return stat(Path.c_str(), &Status) == 0 && S_ISREG(Status.st_mode);
}

// Flags whose value is the next word, and could pass for a source or a flag.
const char *const TakeValue =
    "-o --output -x --language -main-file-name -mllvm -Xclang -Xlinker "
    "-Xassembler -Xpreprocessor -Xanalyzer -include -imacros -include-pch -I "
    "-isystem -iquote -idirafter -D -U -L -MF -MT -MQ -MJ -dependency-file "
    "-serialize-diagnostics --serialize-diagnostics -dumpdir";
const char *const MakeNoCode =
    "-E -M -MM -fsyntax-only -### --preprocess --dependencies "
    "--user-dependencies --precompile --analyze -emit-ast -emit-pch --version "
    "--help -help -cc1as";
const char *const StopBeforeLink =
    "-c -S --compile --assemble -emit-obj -emit-llvm-bc";

// What a command for a listing leaves out: the flags that choose its output,
// and those that write other files. The second list's flags take a value.
const char *const NotForListing =
    "-c -S --compile --assemble -emit-obj -emit-llvm -emit-llvm-bc -r -MD -MMD "
    "-MP -fwhole-program-vtables -fvirtual-function-elimination";
const char *const NotForListingWithValue =
    "-o --output -MF -MT -MQ -MJ -dependency-file -serialize-diagnostics "
    "--serialize-diagnostics";

std::string suffixOf(const std::string &Path) {
  const std::string Name = baseName(Path);
  const size_t Dot = Name.rfind('.');
  return Dot == Name.npos ? "" : Name.substr(Dot + 1);
}

/// Whether clang optimises this input. `Chosen` is the language given by -x.
bool isSource(const std::string &Path, const std::string &Chosen) {
  if (!Chosen.empty() && Chosen != "none")
    return among(Chosen,
                 "c cpp-output objective-c objective-c-cpp-output ir") ||
           (contains(Chosen, "c++") && !contains(Chosen, "header"));
  return among(suffixOf(Path), "c i m mi cc cp cpp cxx c++ C CC CPP CXX C++ ii "
                               "cppm ccm cxxm c++m iim pcm mm M mii ll bc");
}

/// Splits a response file as clang does, which is not as a shell does.
Words split(std::string Text) {
  if (startsWith(Text, "\xef\xbb\xbf")) {
    Text.erase(0, 3);
  } else if (startsWith(Text, "\xff\xfe") || startsWith(Text, "\xfe\xff")) {
    Text.erase(0, 2); // UTF-16, of which only the ASCII matters here
    Text.erase(std::remove(Text.begin(), Text.end(), '\0'), Text.end());
  }
  Words Found(1);
  char Quote = 0;
  for (size_t I = 0; I < Text.size(); ++I) {
    const char C = Text[I];
    if (C == '\\' && I + 1 < Text.size())
      Found.back() += Text[++I];
    else if (Quote ? C == Quote : C == '"' || C == '\'')
      Quote = Quote ? 0 : C;
    else if (Quote || (C != ' ' && C != '\t' && C != '\r' && C != '\n'))
      Found.back() += C;
    else if (!Found.back().empty())
      Found.emplace_back();
  }
  if (Found.back().empty())
    Found.pop_back();
  return Found;
}

/// `Open` holds the files being read, so that one that names itself ends.
void expand(const Words &Line, Words &Open, Words &Out) {
  for (const std::string &Word : Line) {
    std::string Text;
    if (startsWith(Word, "@") && !std::count(Open.begin(), Open.end(), Word) &&
        readFile(Word.substr(1), Text)) {
      Open.push_back(Word);
      expand(split(Text), Open, Out);
      Open.pop_back();
    } else {
      Out.push_back(Word);
    }
  }
}

/// A program's name and that of the file that it links to, as "-cc-gcc-12-".
std::string namesOf(const std::string &Program) {
  std::string Path = Program;
  const char *Search = contains(Program, "/") ? nullptr : std::getenv("PATH");
  for (std::string_view Rest = Search ? Search : ""; !Rest.empty();) {
    const std::string_view Folder = Rest.substr(0, Rest.find(':'));
    Rest.remove_prefix(std::min(Folder.size() + 1, Rest.size()));
    Path = std::string(Folder) + "/" + Program;
    if (access(Path.c_str(), X_OK) == 0)
      break;
  }
  std::string Names = "-" + baseName(Program) + "-";
  if (char *Real = realpath(Path.c_str(), nullptr)) {
    Names += baseName(Real) + "-";
    std::free(Real);
  }
  return Names;
}

/// LLVM inlines a little before it instruments, and a profile only fits code
/// that was inlined alike. The limit on stack would reach that inliner too.
bool profilesIr(const std::string &Flag) {
  for (const char *Start :
       {"-fprofile-generate", "-fcs-profile-generate", "-fprofile-use",
        "-fprofile-instr-use", "-fprofile-instrument=llvm",
        "-fprofile-instrument=csllvm", "-fprofile-instrument-use-path"})
    if (startsWith(Flag, Start))
      return true;
  return false;
}

} // namespace

bool readFile(const std::string &Path, std::string &Contents) {
  std::FILE *File = isRegular(Path) ? std::fopen(Path.c_str(), "rb") : nullptr;
  if (!File)
    return false;
  char Buffer[1 << 16];
  while (size_t Count = std::fread(Buffer, 1, sizeof Buffer, File))
    Contents.append(Buffer, Count);
  std::fclose(File);
  return true;
}

Command::Command(Words Line) : Given(std::move(Line)) {
  Words Open;
  expand(Given, Open, Expanded);
  std::string Level, Chosen, Source, Programs, Suffix = ".o";
  bool NoCode = false, Links = true, Profiled = false, OnlyInputs = false;
  bool InProgram = true, ReadsStream = false;
  for (size_t I = 0; I < Expanded.size(); ++I) {
    const std::string &Word = Expanded[I];
    if (OnlyInputs || Word == "-" || !startsWith(Word, "-")) {
      if (isSource(Word, Chosen)) {
        Sources.push_back(I), Source = Word, InProgram = false;
        ReadsStream |= Word == "-" || (!isRegular(Word) && exists(Word));
      } else if (InProgram) { // as in `ccache clang++` or `zig c++`
        Programs += namesOf(Word);
      } else if (among(suffixOf(Word), "s S o a so")) {
        Unlisted.insert(I);
      }
      ReadsStream |= startsWith(Word, "@");
      continue;
    }
    InProgram = false;
    if (among(Word, TakeValue) && I + 1 < Expanded.size()) {
      if (among(Word, NotForListingWithValue))
        Unlisted.insert({I, I + 1});
      const std::string &Value = Expanded[++I];
      if (among(Word, "-o --output"))
        Output = Value;
      else if (among(Word, "-x --language"))
        Chosen = Value;
    } else if (startsWith(Word, "--output=")) {
      Output = Word.substr(9), Unlisted.insert(I);
    } else if (startsWith(Word, "-o") && !startsWith(Word, "-obj") &&
               !startsWith(Word, "-opt-record")) {
      Output = Word.substr(2), Unlisted.insert(I);
    } else if (startsWith(Word, "--language=")) {
      Chosen = Word.substr(11);
    } else if (startsWith(Word, "-x")) {
      Chosen = Word.substr(2);
    } else if (startsWith(Word, "-O") && !startsWith(Word, "-ObjC")) {
      Level = Word.substr(2);
    } else if (startsWith(Word, "--optimize")) {
      Level = Word.substr(Word.find('=') + 1);
    } else {
      OnlyInputs = Word == "--";
      if (among(Word, NotForListing) || startsWith(Word, "-flto"))
        Unlisted.insert(I);
      IsCc1 |= Word == "-cc1";
      NoCode |= among(Word, MakeNoCode);
      Links &= !among(Word, StopBeforeLink);
      Profiled |= profilesIr(Word);
      if (among(Word, "-flto -fno-lto") || startsWith(Word, "-flto="))
        Lto = Word == "-fno-lto"     ? NoLto
              : Word == "-flto=thin" ? ThinLto
                                     : FullLto;
      if (among(Word, "-S --assemble -emit-llvm"))
        Suffix.clear();
    }
  }
  if (Output.empty() && !Suffix.empty()) {
    const std::string Name = baseName(Source);
    Output = Name.substr(0, Name.rfind('.')) + Suffix;
  }
  if (Links || Sources.size() != 1 || Output == "-")
    Output.clear();

  if (NoCode || Sources.empty())
    PassesBecause = "it compiles no source to code";
  else if (Level != "z" && Level != "s")
    PassesBecause = "its last -O flag is neither -Oz nor -Os";
  else if (!contains(Programs, "clang") && !contains(Programs, "zig") &&
           (contains(Programs, "-gcc-") || contains(Programs, "-g++-")))
    PassesBecause = "the compiler is GCC";
  else if (Profiled)
    PassesBecause = "it makes or uses an instrumented profile";
  else if (sets("-inliner-interactive-channel-base"))
    PassesBecause = "something else answers on the channel";
  else if (ReadsStream)
    PassesBecause = "it reads a pipe, which cannot be looked at beforehand";
}

bool Command::sets(const std::string &Option) const {
  return std::any_of(Expanded.begin(), Expanded.end(), [&](const auto &Word) {
    return startsWith(Word, Option) || startsWith(Word, "-" + Option) ||
           startsWith(Word, "-mllvm=" + Option);
  });
}

Command Command::listing(size_t Source, Form As, const std::string &Out) const {
  Words Added = {"-w", "-o", Out};
  if (!IsCc1)
    Added.insert(Added.end(), {"-S", "-g0", "-Qunused-arguments"});
  if (As == IR)
    Added.push_back("-emit-llvm");
  else
    Added.push_back("-fstack-size-section");
  if (IsCc1 && As != IR)
    Added.push_back("-S");
  if (!IsCc1)
    Added.push_back("-Xclang");
  Added.push_back(As == IR ? "-disable-llvm-passes" : "-fno-verbose-asm");

  Words Line;
  for (size_t I = 0; I < Expanded.size(); ++I)
    if (I == Source ||
        !(Unlisted.count(I) || std::count(Sources.begin(), Sources.end(), I)))
      Line.push_back(Expanded[I]);
  Line.insert(std::find(Line.begin(), Line.end(), "--"), Added.begin(),
              Added.end());
  return Command(Line);
}

Words Command::with(const Words &Options) const {
  Words Added;
  for (const std::string &Option : Options)
    if (IsCc1)
      Added.insert(Added.end(), {"-mllvm", Option});
    else
      Added.insert(Added.end(), {"-Xclang", "-mllvm", "-Xclang", Option});
  // Clang takes every word after `--` for a file.
  const auto IsEnd = [](const std::string &Word) {
    Words Open, Inside;
    expand({Word}, Open, Inside);
    return std::count(Inside.begin(), Inside.end(), "--") > 0;
  };
  Words Line = Given;
  Line.insert(std::find_if(Line.begin(), Line.end(), IsEnd), Added.begin(),
              Added.end());
  return Line;
}

} // namespace compiler_opt
