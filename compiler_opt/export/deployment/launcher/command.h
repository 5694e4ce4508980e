// What a compiler's command line asks for, read without running the compiler.
#ifndef COMPILER_OPT_LAUNCHER_COMMAND_H
#define COMPILER_OPT_LAUNCHER_COMMAND_H

#include <set>
#include <string>
#include <vector>

namespace compiler_opt {

using Words = std::vector<std::string>;

struct Command {
  explicit Command(Words Line);

  /// The command with these options of LLVM added. They reach only the
  /// compiler proper, never the assembler or the linker.
  Words with(const Words &Options) const;

  /// The command that writes one of `Sources` as text to the file `Out`, and
  /// nothing else: as IR that no pass has touched, or as assembly without LTO.
  enum Form { IR, Assembler };
  Command listing(size_t Source, Form As, const std::string &Out) const;

  /// Whether the command sets this option of LLVM itself.
  bool sets(const std::string &Option) const;

  Words Given;
  const char *PassesBecause = nullptr; // null if the policy is to decide
  std::vector<size_t> Sources;         // as places in `Expanded`
  enum { NoLto, ThinLto, FullLto } Lto = NoLto;
  /// The one file that it compiles to, or empty if it writes others or links.
  std::string Output;

private:
  Words Expanded;            // with the contents of response files
  std::set<size_t> Unlisted; // the places that `listing` leaves out
  bool IsCc1 = false;
};

/// The contents of a regular file. False for anything else, such as a pipe.
bool readFile(const std::string &Path, std::string &Contents);

} // namespace compiler_opt
#endif
