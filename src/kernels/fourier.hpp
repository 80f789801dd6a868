// Fourier transforms with the lanes holding neighbouring columns. The forward one decimates in
// frequency and the backward one in time, so a convolution needs no reordering in between.
#pragma once

#include "kernels/simd.hpp"

namespace faltung::FALTUNG_ISA {

/// A pass does as many stages of radix 2 as its numbers leave room for in the registers.
inline constexpr int stages_in_a_pass = vector_registers >= 32 ? 3 : 2;

template <class T>
struct Complex {
  Vector<T> re;
  Vector<T> im;

  FALTUNG_INLINE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  FALTUNG_INLINE Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }

  FALTUNG_INLINE Complex times(T z_re, T z_im) const {
    return {fma(re, splat(z_re), -(im * z_im)), fma(re, splat(z_im), im * z_re)};
  }
};

/// Applies `Stages` stages of radix 2 to 2^Stages rows that lie `gap` apart, the first of which is
/// row `phase` of its block. In the last pass the gap is 1, and most twiddle factors are 1 or -i.
template <class T, bool Forward, int Stages, bool Last>
FALTUNG_INLINE void butterflies(Complex<T> (&z)[1 << Stages], Split<const T> roots, Index root_step,
                                Index phase, Index gap) {
  constexpr int count = 1 << Stages;
  FALTUNG_UNROLL for (int step = 0; step < Stages; ++step) {
    const int stage = Forward ? step : Stages - 1 - step;
    const int half = count >> (stage + 1);
    FALTUNG_UNROLL for (int i = 0; i < count; ++i) {
      if ((i & half) != 0) continue;
      const int place = i % half;
      const auto twiddled = [&](Complex<T> x) -> Complex<T> {
        if (Last && place == 0) return x;
        if (Last && 2 * place == half)
          return Forward ? Complex<T>{x.im, -x.re} : Complex<T>{-x.im, x.re};
        const Index root = (phase + place * gap) * root_step << stage;
        return x.times(roots.re[root], Forward ? roots.im[root] : -roots.im[root]);
      };
      const Complex<T> a = z[i];
      const Complex<T> b = Forward ? z[i + half] : twiddled(z[i + half]);
      z[i] = a + b;
      z[i + half] = Forward ? twiddled(a - b) : a - b;
    }
  }
}

/// Makes one pass over the matrix, which applies `Stages` stages within each block of `length`
/// rows.
template <class T, bool Forward, int Stages, bool Last>
[[gnu::flatten]] void fourier_pass(const Columns<T> c, Index length) {
  constexpr int count = 1 << Stages;
  const AllLanes<T> all;
  const Index gap = length / count;
  const Index root_step = c.height / length;
  const Index step = gap * c.stride;
  for (Index block = 0; block < c.height; block += length) {
    for (Index phase = 0; phase < gap; ++phase) {
      T* re = c.data.re + (block + phase) * c.stride;
      T* im = c.data.im + (block + phase) * c.stride;
      for (Index at = 0; at < c.width; at += lanes<T>, re += lanes<T>, im += lanes<T>) {
        Complex<T> z[count];
        FALTUNG_UNROLL for (int i = 0; i < count; ++i)
            z[i] = {in_register(all.load(re + i * step)), in_register(all.load(im + i * step))};
        butterflies<T, Forward, Stages, Last>(z, c.roots, root_step, phase, gap);
        FALTUNG_UNROLL for (int i = 0; i < count; ++i) {
          all.store(re + i * step, z[i].re);
          all.store(im + i * step, z[i].im);
        }
      }
    }
  }
}

/// Applies all stages within blocks of `length` rows. If one pass has fewer stages than the others,
/// it is that with the longest blocks.
template <class T, bool Forward, int Stages = stages_in_a_pass>
void fourier_stages(const Columns<T>& c, Index length) {
  const int left = __builtin_ctzll(length);
  if (left == 0) return;
  if constexpr (Stages > 1) {
    if ((left - 1) % stages_in_a_pass + 1 < Stages)
      return fourier_stages<T, Forward, Stages - 1>(c, length);
  }
  if (left == Stages) return fourier_pass<T, Forward, Stages, true>(c, length);
  if (Forward) fourier_pass<T, Forward, Stages, false>(c, length);
  fourier_stages<T, Forward>(c, length >> Stages);
  if (!Forward) fourier_pass<T, Forward, Stages, false>(c, length);
}

template <class T, bool Forward>
void fourier(const Columns<T>& columns) {
  fourier_stages<T, Forward>(columns, columns.height);
}

}  // namespace faltung::FALTUNG_ISA
