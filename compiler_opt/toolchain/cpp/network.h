// A policy's network, read from the bytes that policy/blob.py writes. The
// plugin and the launcher both score with it, so it uses nothing of LLVM.
#ifndef COMPILER_OPT_NETWORK_H
#define COMPILER_OPT_NETWORK_H

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace compiler_opt {

/// Prints the message and ends the process. Each program defines its own.
[[noreturn]] void fail(const std::string &Message);

/// Items that lie in the policy's bytes. It converts to an llvm::ArrayRef.
template <typename T> struct Span {
  const T *First = nullptr;
  size_t Count = 0;
  const T *data() const { return First; }
  size_t size() const { return Count; }
  const T *begin() const { return First; }
  const T *end() const { return First + Count; }
  const T &operator[](size_t I) const { return First[I]; }
};

/// Reads arrays that are each a 64-bit count, the items, and padding to 8.
class Reader {
public:
  /// `Bytes` must be 8-byte aligned and outlive what is read from them.
  explicit Reader(std::string_view Bytes) : Rest(Bytes) {}

  uint64_t number() { return *reinterpret_cast<const uint64_t *>(take(8)); }

  template <typename T> Span<T> array() {
    const size_t Count = number();
    return {reinterpret_cast<const T *>(take((Count * sizeof(T) + 7) & ~7ull)),
            Count};
  }

  std::string_view text() {
    const Span<char> Chars = array<char>();
    return {Chars.data(), Chars.size()};
  }

private:
  const char *take(uint64_t Size) {
    if (Size > Rest.size())
      fail("the policy data is truncated");
    const char *Start = Rest.data();
    Rest.remove_prefix(Size);
    return Start;
  }
  std::string_view Rest;
};

/// One input feature and how its values are scaled for the network.
struct Input {
  std::string_view Name;
  uint32_t Width = 1;
  bool Used = false;
  Span<float> Edges;  // sorted, distinct bucket boundaries
  Span<float> Levels; // the quantile of each bucket
  float Low = 0, High = 0, Mean = 0, Gain = 0;
};

class Network {
public:
  void read(Reader &R) {
    Inputs.resize(R.number());
    for (Input &I : Inputs) {
      I.Name = R.text();
      I.Width = R.number();
      I.Used = R.number();
      if (!I.Used)
        continue;
      I.Edges = R.array<float>();
      I.Levels = R.array<float>();
      const Span<float> S = R.array<float>();
      I.Low = S[0], I.High = S[1], I.Mean = S[2], I.Gain = S[3];
    }
    Layers.resize(R.number());
    for (Layer &L : Layers) {
      L.In = R.number();
      L.Kernel = R.array<float>();
      L.Bias = R.array<float>();
    }
  }

  /// The score for one row of raw features; positive means inline.
  float score(const float *Row) const { return scores(Row).front(); }

  /// Every output for one row of raw features.
  std::vector<float> scores(const float *Row) const {
    std::vector<float> Now, Next;
    Now.reserve(Layers.front().In);
    for (const Input &I : Inputs) {
      for (uint32_t K = 0; I.Used && K < I.Width; ++K) {
        float X = Row[K];
        Now.push_back(
            I.Levels[std::upper_bound(I.Edges.begin(), I.Edges.end(), X) -
                     I.Edges.begin()]);
        X = std::min(std::max(X, I.Low), I.High);
        // In double precision, because C libraries round logf differently.
        const float Log = std::log(double(1 + std::fabs(X)));
        Now.push_back((std::copysign(Log, X) - I.Mean) * I.Gain);
      }
      Row += I.Width;
    }
    for (const Layer &L : Layers) {
      Next.assign(L.Bias.begin(), L.Bias.end());
      float *__restrict Sum = Next.data();
      const size_t Out = Next.size();
      const bool Rectify = &L != &Layers.front();
      for (uint32_t I = 0; I < L.In; ++I) {
        const float X = Now[I];
        if (X == 0 || (Rectify && X < 0))
          continue;
        const float *__restrict Weights = L.Kernel.data() + I * Out;
        for (size_t J = 0; J < Out; ++J)
          Sum[J] += X * Weights[J];
      }
      Now.swap(Next);
    }
    return Now;
  }

  std::vector<Input> Inputs;

private:
  struct Layer {
    uint32_t In = 0;
    Span<float> Kernel; // In rows, each as long as the bias
    Span<float> Bias;
  };
  std::vector<Layer> Layers;
};

} // namespace compiler_opt
#endif
