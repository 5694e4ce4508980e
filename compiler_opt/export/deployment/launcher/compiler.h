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
  /// `Identity` stands for the policy.
  explicit Compiler(std::string_view Identity);

  /// Runs the command, and gives the status of `waitpid`.
  int run(const Command &Cmd);

  /// The same, with these options of LLVM and `Talk` answering its channel.
  /// If the conversation goes wrong, the launcher ends with a message.
  int steer(const Command &Cmd, Words Options, Conversation Talk);

  bool Quiet = false;     // whether to drop what the compiler prints
  bool Signalled = false; // whether a signal has come for it
  const std::string_view Identity;

private:
  int start(const Command &Cmd, const Words &Options) const;
  int waitFor(int Child, int Server);
};

/// A private folder. It is removed with all that it holds when this object
/// ends, or when the launcher does, even by SIGKILL.
class Scratch {
public:
  Scratch(const Command &Cmd, std::string_view Identity);
  Scratch(const Scratch &) = delete;
  ~Scratch();

  const std::string Path;

private:
  int Lifeline, Cleaner;
};

} // namespace compiler_opt
#endif
