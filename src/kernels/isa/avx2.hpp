// What the kernels need of AVX2, FMA and F16C beyond the compiler's vector operators. portable.hpp
// says what each function does.
#pragma once

#include <immintrin.h>

namespace faltung::FALTUNG_ISA {

inline constexpr int vector_bytes = 32;
inline constexpr int vector_registers = 16;

using Floats [[gnu::vector_size(vector_bytes)]] = float;
using Doubles [[gnu::vector_size(vector_bytes)]] = double;

inline Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }

inline Floats at_least(Floats x, Floats low) { return _mm256_max_ps(low, x); }
inline Doubles at_least(Doubles x, Doubles low) { return _mm256_max_pd(low, x); }
inline Floats at_most(Floats x, Floats high) { return _mm256_min_ps(high, x); }
inline Doubles at_most(Doubles x, Doubles high) { return _mm256_min_pd(high, x); }

inline unsigned lanes_reaching(Floats x, Floats low) {
  return _mm256_movemask_ps(_mm256_cmp_ps(x, low, _CMP_GE_OQ));
}
inline unsigned lanes_reaching(Doubles x, Doubles low) {
  return _mm256_movemask_pd(_mm256_cmp_pd(x, low, _CMP_GE_OQ));
}

inline void stream(float* to, Floats x) { _mm256_stream_ps(to, x); }
inline void stream(double* to, Doubles x) { _mm256_stream_pd(to, x); }
inline void end_streaming() { _mm_sfence(); }

using Halves [[gnu::vector_size(vector_bytes / 2)]] = std::uint16_t;
using Words [[gnu::vector_size(vector_bytes)]] = std::uint32_t;

inline Words extend(Halves x) {
  return __builtin_bit_cast(Words, _mm256_cvtepu16_epi32(__builtin_bit_cast(__m128i, x)));
}
inline Floats from_float16(Halves x) { return _mm256_cvtph_ps(__builtin_bit_cast(__m128i, x)); }
inline Halves to_float16(Floats x) {
  return __builtin_bit_cast(Halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

template <class T>
class FirstLanes {
 public:
  explicit FirstLanes(int count)
      : words_(sizeof(T) == 8 ? 2 * count : count),
        mask_(_mm256_cmpgt_epi32(_mm256_set1_epi32(words_),
                                 _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))) {}

  Floats load(const float* from) const { return _mm256_maskload_ps(from, mask_); }
  Doubles load(const double* from) const { return _mm256_maskload_pd(from, mask_); }

  /// Stores in pieces, since a masked store takes some 20 cycles on AMD cores before Zen 4.
  void store(float* to, Floats x) const {
    if (words_ == 8) return _mm256_storeu_ps(to, x);
    __m128 rest = _mm256_castps256_ps128(x);
    if ((words_ & 4) != 0) {
      _mm_storeu_ps(to, rest);
      rest = _mm256_extractf128_ps(x, 1);
      to += 4;
    }
    if ((words_ & 2) != 0) {
      _mm_storeu_si64(to, _mm_castps_si128(rest));
      rest = _mm_movehl_ps(rest, rest);
      to += 2;
    }
    if ((words_ & 1) != 0) _mm_store_ss(to, rest);
  }

  void store(double* to, Doubles x) const {
    store(reinterpret_cast<float*>(to), _mm256_castpd_ps(x));
  }

  /// Loads pairs of elements under a mask, and then any odd one. Gathering them in memory would
  /// stall the load that follows.
  Halves load_halves(const void* from) const {
    const __m128i pairs = _mm_cmpgt_epi32(_mm_set1_epi32(words_ / 2), _mm_setr_epi32(0, 1, 2, 3));
    const auto x =
        __builtin_bit_cast(Halves, _mm_maskload_epi32(static_cast<const int*>(from), pairs));
    if (words_ % 2 == 0) return x;
    const auto last = static_cast<std::uint16_t>(words_ - 1);
    const Halves odd = Halves{} + static_cast<const std::uint16_t*>(from)[last];
    return Halves{0, 1, 2, 3, 4, 5, 6, 7} == last ? odd : x;
  }

  void store_halves(void* to, Halves x) const {
    for (int lane = 0; lane < words_; ++lane) static_cast<std::uint16_t*>(to)[lane] = x[lane];
  }

 private:
  int words_;  ///< So many 32-bit lanes are in use.
  __m256i mask_;
};

}  // namespace faltung::FALTUNG_ISA
