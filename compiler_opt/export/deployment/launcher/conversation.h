// LLVM's interactive protocol, apart from the pipes.
#ifndef COMPILER_OPT_LAUNCHER_CONVERSATION_H
#define COMPILER_OPT_LAUNCHER_CONVERSATION_H

#include "network.h"

namespace compiler_opt {

/// For each module clang writes a JSON line that lists its features. For each
/// call it then writes a JSON line, the raw tensors and a newline, and waits
/// for eight bytes.
class Conversation {
public:
  Conversation(const Network &Policy, bool Verbose)
      : Policy(Policy), Verbose(Verbose) {}

  /// Takes any piece of clang's output, and gives what to answer.
  std::string hear(std::string_view Piece);

  /// Once this is set, every answer is "no", so that clang can finish.
  std::string Error;

private:
  /// Where one of the network's inputs lies in an observation.
  struct Field {
    size_t Offset;
    float (*Read)(const char *);
  };

  void bind(std::string_view Header);
  bool decide(const char *Observation);

  const Network &Policy;
  const bool Verbose;
  std::string Unread;
  std::vector<Field> Fields;
  std::vector<float> Row;
  size_t ObservationSize = 0;
  uint64_t Asked = 0; // in this module
};

} // namespace compiler_opt
#endif
