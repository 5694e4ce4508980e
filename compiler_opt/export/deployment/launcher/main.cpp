// The launcher: runs a compiler, and decides its inlining from a policy.
#include "compiler.h"
#include "promises.h"

#include <cstdio>
#include <cstdlib>

// From policy.cpp. policy/blob.py writes these bytes.
extern "C" const char compiler_opt_policy_begin[], compiler_opt_policy_end[];

void compiler_opt::fail(const std::string &Message) {
  std::fprintf(stderr, "error: compiler-opt launcher: %s\n", Message.c_str());
  std::_Exit(1);
}

using namespace compiler_opt;

namespace {

// The build defines MARK, by which compiler-opt knows its own files.
const char *const Usage = MARK
    ".\n"
    "Runs a clang, and decides its inlining at -Oz and -Os from a policy.\n\n"
    "usage: %s [--verbose] COMPILER [ARGUMENT...]\n";

struct Policy {
  explicit Policy(std::string_view Bytes) : Bytes(Bytes) {
    Reader R(Bytes);
    for (bool &InPhase : Decides)
      InPhase = R.number();
    FrameBound = R.number();
    Options.resize(R.number());
    for (std::string &Option : Options)
      Option = R.text();
    Model.read(R);
  }

  /// Those of `Options` that the command does not set itself.
  Words optionsFor(const Command &Cmd) const {
    Words Unset;
    for (const std::string &Option : Options)
      if (!Cmd.sets(Option.substr(0, Option.find('='))))
        Unset.push_back(Option);
    return Unset;
  }

  std::string_view Bytes;
  bool Decides[3]; // by Command::Lto
  uint64_t FrameBound;
  Words Options; // of LLVM, for the limits on stack and growth
  Network Model;
};

void sayPassed(const char *Reason) {
  std::fprintf(stderr, "compiler-opt launcher: passed through: %s\n", Reason);
}

/// Why the policy must not decide for this source, or an empty text.
///
/// The channel shows neither names nor frames. So the compiler is asked for the
/// source's IR, and for its assembly without the policy and with it.
std::string objection(Compiler &Clang, const Command &Cmd, size_t Source,
                      const Policy &P) {
  const Scratch Folder(Cmd, P.Bytes);
  const auto List = [&](const char *Name, Command::Form As, bool Steered) {
    const std::string Out = Folder.Path + "/" + Name;
    const Command Listing = Cmd.listing(Source, As, Out);
    const int Status =
        Steered ? Clang.steer(Listing, P.optionsFor(Cmd), {P.Model, false})
                : Clang.run(Listing);
    if (Status && Clang.Signalled)
      endAs(Status);
    std::string Written;
    if (!Status)
      readFile(Out, Written);
    return Written;
  };

  const Unit Seen(List("unit.ll", Command::IR, false));
  if (Seen.Triple.empty())
    return "the compiler did not give its IR";
  if (Seen.Hazard)
    return Seen.Hazard;
  if (Cmd.Lto != Command::NoLto && Seen.isBareMetal())
    return "on bare metal, it cannot see what an LTO link makes of its code";
  if (!Assembly::knows(Seen.Triple))
    return "the launcher cannot read assembly for " + Seen.Triple;
  const Assembly Plain(List("plain.s", Command::Assembler, false), Seen);
  if (Plain.Routines.empty())
    return "its assembly shows no function";
  const Assembly Steered(List("steered.s", Command::Assembler, true), Seen);
  if (Steered.Routines.empty())
    return "it does not compile with the policy";
  return brokenPromise(Seen, Plain, Steered, P.FrameBound);
}

/// Compiles under the policy if that is safe, and gives the compiler's status.
int compile(const Command &Cmd, const Policy &P, bool Verbose) {
  Compiler Clang(P.Bytes);
  Clang.Quiet = true;
  std::string Reason;
  for (const size_t Source : Cmd.Sources)
    if (Reason.empty())
      Reason = objection(Clang, Cmd, Source, P);
  Clang.Quiet = false;
  if (Reason.empty())
    return Clang.steer(Cmd, P.optionsFor(Cmd), {P.Model, Verbose});
  if (Verbose)
    sayPassed(Reason.c_str());
  return Clang.run(Cmd);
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
    sayPassed(Reason);
  become(Line);
}
