// Runs the compiler so that the caller cannot tell that we are in between.
#ifndef COMPILER_OPT_LAUNCHER_COMPILER_H
#define COMPILER_OPT_LAUNCHER_COMPILER_H

#include "command.h"
#include "conversation.h"

namespace compiler_opt {

/// Replaces this process with the command.
[[noreturn]] void become(const Words &Line);

/// Ends this process with a status of `waitpid`: the same code or signal.
[[noreturn]] void endAs(int Status);

/// Runs the compiler as a child that gets our signals and dies with us. From
/// its construction on, signals end the launcher only by ending the compiler.
class Compiler {
public:
  explicit Compiler(const Command &Cmd);

  /// The command with these options of LLVM. Gives the status of `waitpid`.
  int run(const Words &Options);

  /// The same, with `Talk` answering LLVM's channel. `Identity` stands for the
  /// policy.
  int steer(Words Options, Conversation Talk, std::string_view Identity);

  bool Quiet = false; // a repeated compile has nothing new to say

private:
  int start(const Words &Line) const;
  int waitFor(int Child, int Server) const;

  const Command &Cmd;
};

} // namespace compiler_opt
#endif
