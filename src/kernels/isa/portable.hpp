// Vectors of 16 bytes in plain C++: the baseline on every CPU and, with a true multiply-add and all
// 32 registers, NEON. It also says what each instruction set must provide.
#pragma once

#ifdef FALTUNG_NEON
#include <arm_neon.h>
#endif

namespace faltung::FALTUNG_ISA {

inline constexpr int vector_bytes = 16;

using Floats [[gnu::vector_size(vector_bytes)]] = float;
using Doubles [[gnu::vector_size(vector_bytes)]] = double;

// fma(a, b, c) is a * b + c. at_least and at_most pass a NaN in `x` on.
#ifdef FALTUNG_NEON

inline constexpr int vector_registers = 32;

inline Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Doubles fma(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }

#else

inline constexpr int vector_registers = 16;

template <class V>
V fma(V a, V b, V c) {
  return a * b + c;
}

#endif

template <class V>
V at_least(V x, V low) {
  return x < low ? low : x;
}

template <class V>
V at_most(V x, V high) {
  return high < x ? high : x;
}

/// Stores to an aligned address, past the caches if the CPU can.
template <class T, class V>
void stream(T* to, V x) {
  __builtin_memcpy(to, &x, sizeof x);
}

/// Orders the streamed stores before all later ones.
inline void end_streaming() {}

/// Reads and writes the first `count` lanes of a vector, from one to all, and no other memory.
template <class T>
class FirstLanes {
 public:
  using Vector [[gnu::vector_size(vector_bytes)]] = T;

  explicit FirstLanes(int count) : count_(count) {}

  /// The other lanes are zero.
  Vector load(const T* from) const {
    Vector x{from[0]};
    for (int lane = 1; lane < lanes; ++lane) {
      if (lane < count_) x[lane] = from[lane];
    }
    return x;
  }

  void store(T* to, Vector x) const {
    for (int lane = 0; lane < lanes; ++lane) {
      if (lane < count_) to[lane] = x[lane];
    }
  }

 private:
  static constexpr int lanes = vector_bytes / sizeof(T);

  int count_;
};

}  // namespace faltung::FALTUNG_ISA
