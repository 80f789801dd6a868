// Vectors of integers, and what the kernels on cells need of each instruction set. The extensions
// are written in assembly, so that no other code is compiled for a CPU that has them.
#pragma once

#include "kernels/cell_set.hpp"
#include "kernels/simd.hpp"

#if defined(FALTUNG_BASELINE) && defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace faltung::FALTUNG_ISA {

using Ints [[gnu::vector_size(vector_bytes)]] = std::int32_t;
using Shorts [[gnu::vector_size(vector_bytes)]] = std::int16_t;
using UnsignedShorts [[gnu::vector_size(vector_bytes)]] = std::uint16_t;
using Bytes [[gnu::vector_size(vector_bytes)]] = std::uint8_t;
using HalfBytes [[gnu::vector_size(vector_bytes / 2)]] = std::uint8_t;
using QuarterBytes [[gnu::vector_size(vector_bytes / 4)]] = std::uint8_t;

inline constexpr int cell_lanes = vector_bytes / sizeof(Cell);

template <class To, class From>
FALTUNG_INLINE To as(From x) {
  return __builtin_bit_cast(To, x);
}

template <class V>
FALTUNG_INLINE V load_as(const void* from) {
  V x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <class V>
FALTUNG_INLINE void store_at(void* to, V x) {
  __builtin_memcpy(to, &x, sizeof x);
}

// to_words() and to_shorts() zero-extend. to_bytes() takes lanes from 0 to 255, in their order.
// multiply_pairs() adds the two products of signed 16-bit numbers in each lane.
#if defined(FALTUNG_AVX512)

inline Words to_words(QuarterBytes x) {
  return as<Words>(_mm512_maskz_cvtepu8_epi32(0xffff, as<__m128i>(x)));
}
inline Shorts to_shorts(HalfBytes x) {
  return as<Shorts>(_mm512_maskz_cvtepu8_epi16(~0U, as<__m256i>(x)));
}
inline QuarterBytes to_bytes(Words x) {
  return as<QuarterBytes>(_mm512_maskz_cvtepi32_epi8(0xffff, as<__m512i>(x)));
}
inline Bytes to_bytes(const Words (&x)[4]) {
  const __m512i packed =
      _mm512_packus_epi16(_mm512_packus_epi32(as<__m512i>(x[0]), as<__m512i>(x[1])),
                          _mm512_packus_epi32(as<__m512i>(x[2]), as<__m512i>(x[3])));
  const Ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return as<Bytes>(_mm512_maskz_permutexvar_epi32(0xffff, as<__m512i>(order), packed));
}
inline Words multiply_pairs(Words a, Words b) {
  return as<Words>(_mm512_maskz_madd_epi16(0xffff, as<__m512i>(a), as<__m512i>(b)));
}

#elif defined(FALTUNG_AVX2)

inline Words to_words(QuarterBytes x) {
  return as<Words>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(as<std::int64_t>(x))));
}
inline Shorts to_shorts(HalfBytes x) { return as<Shorts>(_mm256_cvtepu8_epi16(as<__m128i>(x))); }
inline Bytes to_bytes(const Words (&x)[4]) {
  const __m256i packed =
      _mm256_packus_epi16(_mm256_packus_epi32(as<__m256i>(x[0]), as<__m256i>(x[1])),
                          _mm256_packus_epi32(as<__m256i>(x[2]), as<__m256i>(x[3])));
  return as<Bytes>(_mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}
inline QuarterBytes to_bytes(Words x) {
  const auto both = as<__m256i>(x);
  const __m128i shorts =
      _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
  return as<QuarterBytes>(_mm_cvtsi128_si64(_mm_packus_epi16(shorts, shorts)));
}
inline Words multiply_pairs(Words a, Words b) {
  return as<Words>(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)));
}

#else

inline Words to_words(QuarterBytes x) { return __builtin_convertvector(x, Words); }
inline Shorts to_shorts(HalfBytes x) { return __builtin_convertvector(x, Shorts); }
inline QuarterBytes to_bytes(Words x) { return __builtin_convertvector(x, QuarterBytes); }

constexpr int even_lanes(int lane, int /*count*/) { return 2 * lane; }

inline Bytes to_bytes(const Words (&x)[4]) {
  const auto halved = [](Words a, Words b) {
    return as<Bytes>(shuffle<even_lanes>(as<Shorts>(a), as<Shorts>(b)));
  };
  return shuffle<even_lanes>(halved(x[0], x[1]), halved(x[2], x[3]));
}

inline Words multiply_pairs(Words a, Words b) {
#if defined(FALTUNG_BASELINE) && defined(__SSE2__)
  return as<Words>(_mm_madd_epi16(as<__m128i>(a), as<__m128i>(b)));
#else
  const auto high = [](Words x) { return as<Words>(as<Ints>(x) >> 16); };
  return high(a << 16) * high(b << 16) + high(a) * high(b);
#endif
}

#endif

// These read and write the first `count` bytes, and no other memory.
#ifdef FALTUNG_AVX512

inline QuarterBytes load_first(const void* from, int count) {
  return as<QuarterBytes>(_mm_maskz_loadu_epi8((1U << count) - 1, from));
}
inline void store_first(void* to, QuarterBytes x, int count) {
  _mm_mask_storeu_epi8(to, (1U << count) - 1, as<__m128i>(x));
}

#else

inline QuarterBytes load_first(const void* from, int count) {
  if (count == cell_lanes) return load_as<QuarterBytes>(from);
  QuarterBytes x{};
  for (int lane = 0; lane < min(count, cell_lanes); ++lane)
    x[lane] = static_cast<const std::uint8_t*>(from)[lane];
  return x;
}
inline void store_first(void* to, QuarterBytes x, int count) {
  if (count == cell_lanes) return store_at(to, x);
  for (int lane = 0; lane < count; ++lane) static_cast<std::uint8_t*>(to)[lane] = x[lane];
}

#endif

// A Dot's step() adds the products of the cells of `a` and `b` to `sum`.

/// Multiplies 16-bit integers with what the instruction set itself has.
struct PairDot {
  static constexpr CellKind kind = CellKind::int16;

  FALTUNG_INLINE static Words step(Words sum, Words a, Words b) {
#ifdef FALTUNG_NEON
    const auto pairs = as<int16x8_t>(b);
    const int32x4_t even = vmlal_s16(as<int32x4_t>(sum), vmovn_s32(as<int32x4_t>(a)),
                                     vget_low_s16(vuzp1q_s16(pairs, pairs)));
    return as<Words>(
        vmlal_s16(even, vshrn_n_s32(as<int32x4_t>(a), 16), vget_low_s16(vuzp2q_s16(pairs, pairs))));
#else
    // Left to itself, GCC forms all products of a tile first, and spills.
    sum += multiply_pairs(a, b);
#if defined(FALTUNG_AVX2) || defined(FALTUNG_AVX512)
    asm volatile("" : "+v"(sum));
#endif
    return sum;
#endif
  }
};

/// Multiplies bfloat16 as float32, which keeps subnormal numbers.
struct WidenedDot {
  static constexpr CellKind kind = CellKind::bfloat16;

  FALTUNG_INLINE static Words step(Words sum, Words a, Words b) {
    const Floats high =
        fma(as<Floats>(a & 0xffff0000), as<Floats>(b & 0xffff0000), as<Floats>(sum));
    return as<Words>(fma(as<Floats>(a << 16), as<Floats>(b << 16), high));
  }
};

#ifdef FALTUNG_NEON
#define FALTUNG_VECTOR "w"
#elif defined(FALTUNG_AVX2)
#define FALTUNG_VECTOR "x"
#else
#define FALTUNG_VECTOR "v"
#endif

/// Defines a Dot that is one instruction, whose operands 0, 1 and 2 are the sum, a and b.
#define FALTUNG_DOT(Name, its_kind, instruction)                                                  \
  struct Name {                                                                                   \
    static constexpr CellKind kind = CellKind::its_kind;                                          \
    FALTUNG_INLINE static Words step(Words sum, Words a, Words b) {                               \
      asm volatile(instruction : "+" FALTUNG_VECTOR(sum) : FALTUNG_VECTOR(a), FALTUNG_VECTOR(b)); \
      return sum;                                                                                 \
    }                                                                                             \
  }

#if defined(FALTUNG_AVX512)
FALTUNG_DOT(ByteDot, int8, "vpdpbusd %2, %1, %0");
FALTUNG_DOT(ShortDot, int16, "vpdpwssd %2, %1, %0");
FALTUNG_DOT(BFloatDot, bfloat16, "vdpbf16ps %2, %1, %0");
#elif defined(FALTUNG_AVX2)
FALTUNG_DOT(ByteDot, int8, "%{vex%} vpdpbusd %2, %1, %0");
FALTUNG_DOT(ShortDot, int16, "%{vex%} vpdpwssd %2, %1, %0");
#elif defined(FALTUNG_NEON)
FALTUNG_DOT(ByteDot, int8, ".arch armv8.2-a+dotprod+bf16\n sdot %0.4s, %1.16b, %2.16b");
FALTUNG_DOT(BFloatDot, bfloat16, ".arch armv8.2-a+dotprod+bf16\n bfdot %0.4s, %1.8h, %2.8h");
#endif

}  // namespace faltung::FALTUNG_ISA
