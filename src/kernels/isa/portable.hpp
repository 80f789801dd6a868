// Vectors of 16 bytes in plain C++: the baseline on every CPU and, with a true multiply-add and all
// 32 registers, NEON. It also says what each instruction set must provide.
#pragma once

#ifdef FALTUNG_NEON
#include <arm_neon.h>
#endif

namespace faltung::FALTUNG_ISA {

#if defined(FALTUNG_SIXTEEN)  // The tests' stand-in for AVX-512.
inline constexpr int vector_bytes = 64;
inline constexpr int vector_registers = 32;
#elif defined(FALTUNG_NEON)
inline constexpr int vector_bytes = 16;
inline constexpr int vector_registers = 32;
#else
inline constexpr int vector_bytes = 16;
inline constexpr int vector_registers = 16;
#endif

using Floats [[gnu::vector_size(vector_bytes)]] = float;
using Doubles [[gnu::vector_size(vector_bytes)]] = double;

/// These have one 16-bit element, or one 32-bit integer, for each lane of Floats.
using Halves [[gnu::vector_size(vector_bytes / 2)]] = std::uint16_t;
using Words [[gnu::vector_size(vector_bytes)]] = std::uint32_t;

/// Zero-extends each lane to 32 bits.
inline Words extend(Halves x) { return __builtin_convertvector(x, Words); }

// fma(a, b, c) is a * b + c. at_least and at_most pass a NaN in `x` on.
#ifdef FALTUNG_NEON

inline Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Doubles fma(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }

inline Floats from_float16(Halves x) { return vcvt_f32_f16(vreinterpret_f16_u16(x)); }
inline Halves to_float16(Floats x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

#else

template <class V>
V fma(V a, V b, V c) {
  return a * b + c;
}

// The exponents' biases differ by 112. A subnormal float16 is a multiple of 2^-24, which is the
// last place of a float between 0.5 and 1.
inline Floats from_float16(Halves x) {
  const Words size = extend(x) & 0x7fff;
  const Words normal = (size << 13) + (112 << 23);
  const Floats subnormal = __builtin_bit_cast(Floats, size | 0x3f000000) - 0.5F;
  const Words finite = size < 0x400 ? __builtin_bit_cast(Words, subnormal) : normal;
  const Words all = size < 0x7c00 ? finite : normal | 0x7f800000;
  return __builtin_bit_cast(Floats, all | (extend(x) & 0x8000) << 16);
}

inline Halves to_float16(Floats x) {
  const auto bits = __builtin_bit_cast(Words, x);
  const Words size = bits & 0x7fffffff;
  const Words normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const Words subnormal =
      __builtin_bit_cast(Words, __builtin_bit_cast(Floats, size) + 0.5F) & 0x7ff;
  const Words finite = size < 113 << 23 ? subnormal : normal;
  const Words beyond = size > 0x7f800000 ? Words{} + 0x7e00 : Words{} + 0x7c00;
  return __builtin_convertvector((size < 143 << 23 ? finite : beyond) | (bits >> 16 & 0x8000),
                                 Halves);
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

/// Returns a mask with a bit set for each lane in which x >= low.
template <class V>
unsigned lanes_reaching(V x, V low) {
  const auto reaches = x >= low;
  unsigned bits = 0;
  for (unsigned lane = 0; lane < sizeof x / sizeof x[0]; ++lane)
    bits |= reaches[lane] & (1U << lane);
  return bits;
}

/// Stores to an aligned address, with a non-temporal store if the CPU has one.
template <class T, class V>
void stream(T* to, V x) {
#ifdef FALTUNG_SIXTEEN
  // AVX-512 would fault here too.
  if (reinterpret_cast<std::uintptr_t>(to) % sizeof x != 0) __builtin_trap();
#endif
  __builtin_memcpy(to, &x, sizeof x);
}

/// Orders the non-temporal stores so far before all later stores.
inline void end_streaming() {}

/// Reads and writes the first `count` lanes of a vector, from one to all, and no other memory.
template <class T>
class FirstLanes {
 public:
  using Vector [[gnu::vector_size(vector_bytes)]] = T;

  explicit FirstLanes(int count) : count_(count) {}

  /// Loads the first lanes, and sets the others to zero.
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

  Halves load_halves(const void* from) const {
    Halves x{};
    for (int lane = 0; lane < count_; ++lane)
      x[lane] = static_cast<const std::uint16_t*>(from)[lane];
    return x;
  }

  void store_halves(void* to, Halves x) const {
    for (int lane = 0; lane < count_; ++lane) static_cast<std::uint16_t*>(to)[lane] = x[lane];
  }

 private:
  static constexpr int lanes = vector_bytes / sizeof(T);

  int count_;
};

}  // namespace faltung::FALTUNG_ISA
