// The network's operations. LLVM includes this text inside a namespace, where
// no further standard header may be opened, so mathematics uses built-ins.

/// How a feature becomes a quantile and a standardised logarithm.
struct Scaling {
  int EdgeCount;
  const float *Edges, *Levels;
  float Low, High, Mean, Gain;
};

/// Writes two values for each element of a feature.
template <typename T, int Width>
inline void scale(const T (&Feature)[Width], const Scaling &S, float *Out) {
  for (const T Element : Feature) {
    float X = static_cast<float>(Element);
    int First = 0;
    for (int Last = S.EdgeCount; First < Last;) {
      const int Middle = (First + Last) / 2;
      if (X < S.Edges[Middle])
        Last = Middle;
      else
        First = Middle + 1;
    }
    *Out++ = S.Levels[First];
    X = X < S.Low ? S.Low : X > S.High ? S.High : X;
    const float Log = __builtin_logf(1 + __builtin_fabsf(X));
    *Out++ = (__builtin_copysignf(Log, X) - S.Mean) * S.Gain;
  }
}

/// Out = In * Kernel + Bias, summed in the same order as in the plugin.
template <int Outputs>
inline void dense(const float *In, int Inputs, const float *Kernel,
                  const float (&Bias)[Outputs], float (&Out)[Outputs]) {
  for (int J = 0; J < Outputs; ++J)
    Out[J] = Bias[J];
  for (int I = 0; I < Inputs; ++I, Kernel += Outputs)
    for (int J = 0; In[I] != 0 && J < Outputs; ++J)
      Out[J] += In[I] * Kernel[J];
}

template <int Count> inline void rectify(float (&Values)[Count]) {
  for (float &Value : Values)
    Value = Value < 0 ? 0 : Value;
}
