// The launcher: runs a compiler, and decides its inlining from a policy.
#include "compiler.h"

#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <set>

// From policy.cpp. policy/blob.py writes these bytes.
extern "C" const char compiler_opt_policy_begin[], compiler_opt_policy_end[];

void compiler_opt::fail(const std::string &Message) {
  std::fprintf(stderr, "error: compiler-opt launcher: %s\n", Message.c_str());
  std::_Exit(1);
}

using namespace compiler_opt;

namespace {

// `compiler-opt launcher` knows its own files by the first line.
const char *const Usage =
    "Written by `compiler-opt launcher`.\n"
    "Runs a clang, and decides its inlining at -Oz and -Os from a policy.\n\n"
    "usage: %s [--verbose] COMPILER [ARGUMENT...]\n";

// A C99 `inline` function may have no definition anywhere else, and then the
// program links only if every call is inlined. With this option LLVM keeps a
// local copy of each one that is still called, as NAME.__uniq.HASH.
const std::string KeepCopies = "-avail-extern-to-local";

std::set<std::string> copiesIn(const std::string &Path) {
  std::set<std::string> Names;
  std::string Object;
  readFile(Path, Object);
  const auto InName = [](unsigned char C) {
    return std::isalnum(C) || C == '_' || C == '$' || C > 127;
  };
  for (size_t End = 0;
       (End = Object.find(".__uniq.", End + 1)) != Object.npos;) {
    size_t Start = End;
    while (Start && InName(Object[Start - 1]))
      --Start;
    Names.insert(Object.substr(Start, End - Start));
  }
  return Names;
}

struct Policy {
  explicit Policy(std::string_view Bytes) : Bytes(Bytes) {
    Reader R(Bytes);
    for (bool &InPhase : Decides)
      InPhase = R.number();
    Options.resize(R.number());
    for (std::string &Option : Options)
      Option = R.text();
    Model.read(R);
  }

  std::string_view Bytes;
  bool Decides[3]; // by Command::Lto
  Words Options;   // of LLVM, for the limits on stack and growth
  Network Model;
};

/// Compiles under the policy, and gives the compiler's status.
int compile(const Command &Cmd, const Policy &P, bool Verbose) {
  Words Options;
  for (const std::string &Option : P.Options)
    if (!Cmd.sets(Option.substr(0, Option.find('='))))
      Options.push_back(Option);
  Compiler Clang(Cmd);
  const auto Steer = [&](const Words &With) {
    return Clang.steer(With, {P.Model, Verbose && !Clang.Quiet}, P.Bytes);
  };
  if (!Cmd.HasC || Cmd.sets(KeepCopies))
    return Steer(Options);

  Words Careful = Options;
  Careful.push_back(KeepCopies);
  if (const int Status = Steer(Careful))
    return Status;
  const std::set<std::string> Called = copiesIn(Cmd.Output);
  if (Called.empty() || Cmd.ReadsStream ||
      Cmd.sets("-funique-internal-linkage-names"))
    return 0;

  // The copies link, but cost bytes. They are needless if the plain compile
  // calls the same functions. Otherwise the plain object is the safe one.
  Clang.Quiet = true;
  int Status = Clang.run({KeepCopies});
  const std::set<std::string> Plain = copiesIn(Cmd.Output);
  const bool Links =
      std::includes(Plain.begin(), Plain.end(), Called.begin(), Called.end());
  if (Verbose && !Links)
    std::fprintf(stderr, "compiler-opt launcher: the policy would call a C99 "
                         "inline function, so the heuristic decides\n");
  if (Status == 0 && !Plain.empty())
    Status = Links ? Steer(Options) : Clang.run({});
  if (Status > 255) // an exit code, and not a signal
    std::fprintf(stderr, "error: compiler-opt launcher: the compiler failed "
                         "when the command was repeated\n");
  return Status;
}

} // namespace

int main(int Count, char **Arguments) {
  Words Line(Arguments + 1, Arguments + Count);
  const bool Verbose = !Line.empty() && Line[0] == "--verbose";
  Line.erase(Line.begin(), Line.begin() + Verbose);
  if (Line.empty() || Line[0][0] == '-') {
    const bool Asked =
        !Line.empty() && (Line[0] == "--help" || Line[0] == "-h");
    std::fprintf(Asked ? stdout : stderr, Usage, Arguments[0]);
    return Asked ? 0 : 2;
  }
  const Policy P({compiler_opt_policy_begin,
                  size_t(compiler_opt_policy_end - compiler_opt_policy_begin)});
  const Command Cmd(Line);
  const char *Reason = Cmd.PassesBecause;
  if (!Reason && !P.Decides[Cmd.Lto])
    Reason = "the policy leaves such compiles to LLVM's heuristic";
  if (!Reason)
    endAs(compile(Cmd, P, Verbose));
  if (Verbose)
    std::fprintf(stderr, "compiler-opt launcher: passed through: %s\n", Reason);
  become(Line);
}
