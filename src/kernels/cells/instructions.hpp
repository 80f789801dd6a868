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

/// Adding this to a small number rounds it to an integer, and leaves that in the lowest bits.
inline constexpr float shifter = 0x1.8p23F;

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

// to_words() and to_shorts() zero-extend. multiply_pairs() adds the two products of signed 16-bit
// numbers in each lane. to_bytes() rounds to the nearest integers, adds `offset`, and raises what
// is negative or NaN to 0; no result may exceed 255.
#if defined(FALTUNG_AVX512)

inline Words to_words(QuarterBytes x) {
  return as<Words>(_mm512_maskz_cvtepu8_epi32(0xffff, as<__m128i>(x)));
}
inline Shorts to_shorts(HalfBytes x) {
  return as<Shorts>(_mm512_maskz_cvtepu8_epi16(~0U, as<__m256i>(x)));
}
FALTUNG_INLINE Bytes to_bytes(Floats a, Floats b, Floats c, Floats d, Shorts offset) {
  const auto halved = [&](Floats x, Floats y) {
    return _mm512_adds_epi16(_mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xffff, x),
                                                _mm512_maskz_cvtps_epi32(0xffff, y)),
                             as<__m512i>(offset));
  };
  const Ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return as<Bytes>(_mm512_maskz_permutexvar_epi32(0xffff, as<__m512i>(order),
                                                  _mm512_packus_epi16(halved(a, b), halved(c, d))));
}
inline Words multiply_pairs(Words a, Words b) {
  return as<Words>(_mm512_maskz_madd_epi16(0xffff, as<__m512i>(a), as<__m512i>(b)));
}

#elif defined(FALTUNG_AVX2)

inline Words to_words(QuarterBytes x) {
  return as<Words>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(as<std::int64_t>(x))));
}
inline Shorts to_shorts(HalfBytes x) { return as<Shorts>(_mm256_cvtepu8_epi16(as<__m128i>(x))); }
FALTUNG_INLINE Bytes to_bytes(Floats a, Floats b, Floats c, Floats d, Shorts offset) {
  const auto halved = [&](Floats x, Floats y) {
    return _mm256_adds_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(x), _mm256_cvtps_epi32(y)),
                             as<__m256i>(offset));
  };
  return as<Bytes>(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(halved(a, b), halved(c, d)),
                                               _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}
inline Words multiply_pairs(Words a, Words b) {
  return as<Words>(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)));
}

#else

constexpr int interleaved_lanes(int lane, int count) { return lane / 2 + lane % 2 * count; }

/// Compilers take a conversion of less than a vector apart into its lanes, but not these shuffles.
template <class Lanes, class Few>
FALTUNG_INLINE Lanes zero_extended(Few x) {
  Words words{};
  FALTUNG_UNROLL for (unsigned at = 0; at < sizeof x / sizeof(Cell); ++at) {
    words[at] = load_as<Cell>(reinterpret_cast<const std::byte*>(&x) + at * sizeof(Cell));
  }
  const auto shorts = as<Shorts>(shuffle<interleaved_lanes>(as<Bytes>(words), Bytes{}));
  return as<Lanes>(sizeof x == sizeof(HalfBytes) ? shorts
                                                 : shuffle<interleaved_lanes>(shorts, Shorts{}));
}

inline Words to_words(QuarterBytes x) { return zero_extended<Words>(x); }
inline Shorts to_shorts(HalfBytes x) { return zero_extended<Shorts>(x); }

constexpr int even_lanes(int lane, int /*count*/) { return 2 * lane; }

FALTUNG_INLINE Bytes to_bytes(Floats a, Floats b, Floats c, Floats d, Shorts offset) {
  const Floats low = splat(static_cast<float>(-offset[0]));
  const auto rounded = [&](Floats x) { return as<Shorts>((x > low ? x : low) + shifter); };
  const auto halved = [&](Floats x, Floats y) {
    return as<Bytes>(shuffle<even_lanes>(rounded(x), rounded(y)) + offset);
  };
  return shuffle<even_lanes>(halved(a, b), halved(c, d));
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

// These read and write the first `count` bytes, and no other memory. store_first() stores at most
// as many as `Width` vectors of sums have lanes.
#ifdef FALTUNG_AVX512

inline QuarterBytes load_first(const void* from, int count) {
  return as<QuarterBytes>(_mm_maskz_loadu_epi8((1U << count) - 1, from));
}

template <int Width>
FALTUNG_INLINE void store_first(void* to, Bytes x, int count) {
  const std::uint64_t mask = ~std::uint64_t{0} >> (64 - count);
  if constexpr (Width == 1) {
    _mm_mask_storeu_epi8(to, mask, load_as<__m128i>(&x));
  } else if constexpr (Width == 2) {
    _mm256_mask_storeu_epi8(to, mask, load_as<__m256i>(&x));
  } else {
    _mm512_mask_storeu_epi8(to, mask, as<__m512i>(x));
  }
}

#else

[[gnu::noinline]] inline void copy_few(void* to, const void* from, int count) {
  FALTUNG_NO_UNROLL for (int at = 0; at < count; ++at) {
    static_cast<std::uint8_t*>(to)[at] = static_cast<const std::uint8_t*>(from)[at];
  }
}

FALTUNG_INLINE QuarterBytes load_first(const void* from, int count) {
  if (count == cell_lanes) return load_as<QuarterBytes>(from);
  QuarterBytes few{};
  copy_few(&few, from, count);
  return few;
}

template <int Width>
FALTUNG_INLINE void store_first(void* to, Bytes x, int count) {
  if (count == Width * cell_lanes) {
    __builtin_memcpy(to, &x, sizeof(QuarterBytes) * Width);
  } else {
    const Bytes kept = x;
    copy_few(to, &kept, count);
  }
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
// NOLINTBEGIN(bugprone-macro-parentheses): asm takes only a bare string.
#define FALTUNG_DOT(Name, its_kind, instruction)                                                  \
  struct Name {                                                                                   \
    static constexpr CellKind kind = CellKind::its_kind;                                          \
    FALTUNG_INLINE static Words step(Words sum, Words a, Words b) {                               \
      asm volatile(instruction : "+" FALTUNG_VECTOR(sum) : FALTUNG_VECTOR(a), FALTUNG_VECTOR(b)); \
      return sum;                                                                                 \
    }                                                                                             \
  }
// NOLINTEND(bugprone-macro-parentheses)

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
