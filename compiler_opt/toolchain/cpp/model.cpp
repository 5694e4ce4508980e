#include "model.h"

#include "llvm/ADT/SmallVector.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

using namespace llvm;

namespace compiler_opt {

void fail(const std::string &Message) {
  std::fprintf(stderr, "error: compiler-opt plugin: %s\n", Message.c_str());
  std::_Exit(1);
}

namespace {

/// Reads arrays that are each a 64-bit count, the items, and padding to 8.
class Reader {
public:
  explicit Reader(StringRef Bytes) : Rest(Bytes) {}

  uint64_t number() { return *reinterpret_cast<const uint64_t *>(take(8)); }

  template <typename T> ArrayRef<T> array() {
    uint64_t Count = number();
    return {reinterpret_cast<const T *>(take((Count * sizeof(T) + 7) & ~7ull)),
            Count};
  }

  StringRef text() {
    ArrayRef<char> Chars = array<char>();
    return {Chars.data(), Chars.size()};
  }

private:
  const char *take(uint64_t Size) {
    if (Size > Rest.size())
      fail("the policy data is truncated");
    const char *Start = Rest.data();
    Rest = Rest.drop_front(Size);
    return Start;
  }
  StringRef Rest;
};

/// How many trailing path components two paths share.
unsigned sharedTail(StringRef A, StringRef B) {
  unsigned Shared = 0;
  while (!A.empty() && !B.empty()) {
    size_t I = A.rfind('/') + 1, J = B.rfind('/') + 1; // npos wraps to 0
    if (A.substr(I) != B.substr(J))
      break;
    ++Shared;
    A = A.take_front(I ? I - 1 : 0);
    B = B.take_front(J ? J - 1 : 0);
  }
  return Shared;
}

} // namespace

Model::Model(StringRef Bytes) {
  Reader R(Bytes);
  FollowsHeuristic = R.number();
  GrowthLimit = R.number();
  Inputs.resize(R.number());
  for (Input &I : Inputs) {
    I.Name = R.text();
    I.Width = R.number();
    I.Used = R.number();
    if (!I.Used)
      continue;
    I.Edges = R.array<float>();
    I.Levels = R.array<float>();
    ArrayRef<float> S = R.array<float>();
    I.Low = S[0], I.High = S[1], I.Mean = S[2], I.Gain = S[3];
  }
  Layers.resize(R.number());
  for (Layer &L : Layers) {
    L.In = R.number();
    L.Kernel = R.array<float>();
    L.Bias = R.array<float>();
    L.Out = L.Bias.size();
  }
  Programs.resize(R.number());
  for (auto &Census : Programs)
    Census = R.array<Facts>();
  Sources.resize(R.number());
  for (Source &S : Sources) {
    S.Path = R.text();
    S.Program = R.number();
    S.Overrides = R.array<Override>();
  }
}

float Model::score(const float *Row) const {
  SmallVector<float, 256> Now, Next;
  for (const Input &I : Inputs) {
    for (uint32_t K = 0; I.Used && K < I.Width; ++K) {
      float X = Row[K];
      Now.push_back(
          I.Levels[std::upper_bound(I.Edges.begin(), I.Edges.end(), X) -
                   I.Edges.begin()]);
      X = std::min(std::max(X, I.Low), I.High);
      Now.push_back((std::copysign(std::log(1 + std::fabs(X)), X) - I.Mean) *
                    I.Gain);
    }
    Row += I.Width;
  }
  for (const Layer &L : Layers) {
    Next.assign(L.Bias.begin(), L.Bias.end());
    float *__restrict Sum = Next.data();
    const bool Rectify = &L != &Layers.front();
    for (uint32_t I = 0; I < L.In; ++I) {
      const float X = Now[I];
      if (X == 0 || (Rectify && X < 0))
        continue;
      const float *__restrict Weights = L.Kernel.data() + size_t(I) * L.Out;
      for (uint32_t J = 0; J < L.Out; ++J)
        Sum[J] += X * Weights[J];
    }
    Now.swap(Next);
  }
  return Now[0];
}

SourceTables Model::tablesFor(StringRef Path) const {
  const Source *Best = nullptr;
  unsigned BestShared = 0;
  bool Ambiguous = false;
  for (const Source &S : Sources) {
    unsigned Shared = S.Path == Path ? ~0u : sharedTail(S.Path, Path);
    if (Shared > BestShared)
      Best = &S, BestShared = Shared, Ambiguous = false;
    else if (Shared == BestShared)
      Ambiguous = true;
  }
  SourceTables Tables;
  if (Best && !Ambiguous)
    Tables.Overrides = Best->Overrides;
  if (Programs.size() == 1)
    Tables.Census = Programs.front(); // a new file of the only program
  else if (Best && !Ambiguous && Best->Program < Programs.size())
    Tables.Census = Programs[Best->Program];
  return Tables;
}

} // namespace compiler_opt
