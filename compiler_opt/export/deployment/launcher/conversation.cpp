#include "conversation.h"
#include "text.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace compiler_opt {
namespace {

template <typename T> float readAs(const char *Bytes) {
  T Value;
  std::memcpy(&Value, Bytes, sizeof Value);
  return Value;
}

struct Type {
  std::string_view Name;
  size_t Size;
  float (*Read)(const char *);
};
#define TYPE(T) {#T, sizeof(T), readAs<T>}
const Type Types[] = {TYPE(int64_t),  TYPE(uint64_t), TYPE(int32_t),
                      TYPE(uint32_t), TYPE(int16_t),  TYPE(uint16_t),
                      TYPE(int8_t),   TYPE(uint8_t),  TYPE(float),
                      TYPE(double)};
#undef TYPE

/// The number of values in a tensor of a shape such as "2,3".
size_t elements(const std::string &Shape) {
  size_t Count = 1;
  for (const char *Next = Shape.c_str(); Next;) {
    Count *= std::strtoul(Next, nullptr, 10);
    Next = std::strchr(Next, ',');
    Next += Next != nullptr;
  }
  return Count;
}

} // namespace

void Conversation::bind(std::string_view Header) {
  struct Tensor {
    std::string_view Name;
    const Type *Kind;
    size_t Offset, Count;
  };
  std::vector<Tensor> Sent;
  ObservationSize = Asked = 0;
  std::string_view Rest = between(Header, "\"features\":[", "}]");
  while (!Rest.empty()) {
    const std::string_view Spec = Rest.substr(0, Rest.find('}'));
    Rest.remove_prefix(std::min(Spec.size() + 1, Rest.size()));
    const std::string_view TypeName = between(Spec, "\"type\":\"", "\"");
    const Type *Kind =
        std::find_if(std::begin(Types), std::end(Types),
                     [&](auto &T) { return T.Name == TypeName; });
    const size_t Count =
        elements(std::string(between(Spec, "\"shape\":[", "]")));
    if (Kind == std::end(Types) || !Count || Count > 1 << 20) {
      Error = "the compiler described a feature as " + std::string(Spec);
      return;
    }
    Sent.push_back(
        {between(Spec, "\"name\":\"", "\""), Kind, ObservationSize, Count});
    ObservationSize += Count * Kind->Size;
  }
  Fields.clear();
  for (const Input &I : Policy.Inputs) {
    const auto T = std::find_if(Sent.begin(), Sent.end(), [&](const Tensor &T) {
      return T.Name == I.Name && T.Count == I.Width;
    });
    if (T == Sent.end()) {
      Error = "the policy wants feature '" + std::string(I.Name) +
              "', which this compiler does not supply\n"
              "  Fix: train the policy with this compiler";
      return;
    }
    for (size_t K = 0; K < T->Count; ++K)
      Fields.push_back({T->Offset + K * T->Kind->Size, T->Kind->Read});
  }
}

bool Conversation::decide(const char *Observation) {
  Row.clear();
  for (const Field &F : Fields)
    Row.push_back(F.Read(Observation + F.Offset));
  const float Score = Policy.score(Row.data());
  if (Verbose) // nine digits give a float back exactly
    std::fprintf(stderr, "compiler-opt launcher: score %+.9g\n", Score);
  return Score > 0;
}

std::string Conversation::hear(std::string_view Piece) {
  std::string Answer;
  if (Error.empty())
    Unread += Piece;
  while (Error.empty()) {
    size_t End = Unread.find('\n') + 1; // npos wraps to 0
    if (!End)
      return Answer;
    const std::string_view Line(Unread.data(), End - 1);
    const std::string Number(between(Line, "{\"observation\":", "}"));
    if (!between(Line, "{\"features\":", "\n").empty()) {
      bind(Line);
    } else if (!Number.empty() && ObservationSize) {
      const size_t Start = End;
      End += ObservationSize + 1;
      if (Unread.size() < End)
        return Answer;
      if (Unread[End - 1] != '\n')
        Error = "an observation is not of the size that the compiler gave";
      else if (Number != std::to_string(Asked++))
        Error = "the command compiled several modules at once, and their "
                "questions are mixed up\n  Fix: give each source a command";
      const int64_t Inline = Error.empty() && decide(&Unread[Start]);
      Answer.append(reinterpret_cast<const char *>(&Inline), sizeof Inline);
    } else if (between(Line, "{\"context\":", "}").empty()) {
      Error = "the compiler sent something that is not LLVM's protocol";
    }
    Unread.erase(0, End);
  }
  // Questions can no longer be counted, but none is shorter than its answer.
  return Answer.append(Piece.size() / 8 * 8 + 8, '\0');
}

} // namespace compiler_opt
