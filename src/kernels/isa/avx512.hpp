// What the kernels need of AVX-512 beyond the compiler's vector operators. portable.hpp says what
// each function does.
#pragma once

#include <immintrin.h>

namespace faltung::FALTUNG_ISA {

inline constexpr int vector_bytes = 64;
inline constexpr int vector_registers = 32;

using Floats [[gnu::vector_size(vector_bytes)]] = float;
using Doubles [[gnu::vector_size(vector_bytes)]] = double;

inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }

// These use the masked intrinsics, because GCC 12 warns about the undefined operand of the plain
// ones.
inline Floats at_least(Floats x, Floats low) { return _mm512_maskz_max_ps(0xffff, low, x); }
inline Doubles at_least(Doubles x, Doubles low) { return _mm512_maskz_max_pd(0xff, low, x); }
inline Floats at_most(Floats x, Floats high) { return _mm512_maskz_min_ps(0xffff, high, x); }
inline Doubles at_most(Doubles x, Doubles high) { return _mm512_maskz_min_pd(0xff, high, x); }

inline unsigned lanes_reaching(Floats x, Floats low) {
  return _mm512_cmp_ps_mask(x, low, _CMP_GE_OQ);
}
inline unsigned lanes_reaching(Doubles x, Doubles low) {
  return _mm512_cmp_pd_mask(x, low, _CMP_GE_OQ);
}

/// These return the lanes of `a` followed by `b`, from lane `first` on. Only this set has them.
inline Floats lanes_from(Floats a, Floats b, int first) {
  const __v16si order = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return _mm512_permutex2var_ps(a, __builtin_bit_cast(__m512i, order + first), b);
}
inline Doubles lanes_from(Doubles a, Doubles b, int first) {
  return _mm512_permutex2var_pd(a, __m512i{0, 1, 2, 3, 4, 5, 6, 7} + first, b);
}

inline void stream(float* to, Floats x) { _mm512_stream_ps(to, x); }
inline void stream(double* to, Doubles x) { _mm512_stream_pd(to, x); }
inline void end_streaming() { _mm_sfence(); }

using Halves [[gnu::vector_size(vector_bytes / 2)]] = std::uint16_t;
using Words [[gnu::vector_size(vector_bytes)]] = std::uint32_t;

inline Words extend(Halves x) {
  return __builtin_bit_cast(Words,
                            _mm512_maskz_cvtepu16_epi32(0xffff, __builtin_bit_cast(__m256i, x)));
}
inline Floats from_float16(Halves x) {
  return _mm512_maskz_cvtph_ps(0xffff, __builtin_bit_cast(__m256i, x));
}
inline Halves to_float16(Floats x) {
  return __builtin_bit_cast(Halves, _mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
}

template <class T>
class FirstLanes {
 public:
  explicit FirstLanes(int count) : mask_((1U << count) - 1) {}

  Floats load(const float* from) const { return _mm512_maskz_loadu_ps(mask_, from); }
  Doubles load(const double* from) const { return _mm512_maskz_loadu_pd(mask_, from); }
  void store(float* to, Floats x) const { _mm512_mask_storeu_ps(to, mask_, x); }
  void store(double* to, Doubles x) const { _mm512_mask_storeu_pd(to, mask_, x); }

  Halves load_halves(const void* from) const {
    return __builtin_bit_cast(Halves, _mm256_maskz_loadu_epi16(mask_, from));
  }
  void store_halves(void* to, Halves x) const {
    _mm256_mask_storeu_epi16(to, mask_, __builtin_bit_cast(__m256i, x));
  }

 private:
  __mmask16 mask_;
};

}  // namespace faltung::FALTUNG_ISA
