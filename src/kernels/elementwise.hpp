// The element-wise passes of Winograd's algorithm, the FFT and Strassen's. TransformKernels in
// kernel_set.hpp says what each does.
#pragma once

#include "kernels/post_ops.hpp"

namespace faltung::FALTUNG_ISA {

/// Few calls scale, and the test for it would slow the others, so those have a loop of their own.
template <class T, bool Scales>
[[gnu::flatten]] bool finish_sums(const Finish<T>& given) {
  using V = Vector<T>;
  Finish<T> f = given;
  if (!Scales) f.post_ops.scale = nullptr;
  const Activation& activation = f.post_ops.activation;
  const Rectifier<T> rectify(activation.kind);
  decltype(V{} < V{}) seen{};
  for (Index plane = 0; plane < f.planes.size; ++plane) {
    T* const first = f.to + plane * f.planes.to;
    for (Index row = 0; row < f.rows.size; ++row) {
      const T* from = f.from + plane * f.planes.from + row * f.rows.from;
      T* to = first + row * f.rows.to;
      for_each_vector<T>(f.width, [&](Index at, auto part) {
        V x = part.load(from + at);
        const V zero_or_nan = x * 0;
        seen |= __builtin_bit_cast(decltype(seen), zero_or_nan);
        x = scale_and_shift(f.post_ops, x + zero_or_nan, 0, at, part);
        if (f.adds) x += part.load(to + at);
        x = rectify(x);
        f.stream ? stream(to + at, x) : part.store(to + at, x);
      });
    }
    if (!fits_in_registers(activation)) {
      activate<T>(activation, {first, f.rows.to}, f.rows.size, f.width);
    }
  }
  bool finite = true;
  for (int lane = 0; lane < lanes<T>; ++lane) finite &= !is_nan(__builtin_bit_cast(V, seen)[lane]);
  return finite;
}

template <class T>
bool finish(const Finish<T>& f) {
  return f.post_ops.scale != nullptr ? finish_sums<T, true>(f) : finish_sums<T, false>(f);
}

template <class T>
[[gnu::flatten]] void multiply_complex(Split<const T> a, Split<const T> b, Split<T> to, Index count,
                                       bool adds) {
  const AllLanes<T> all;
  for (Index at = 0; at < count; at += lanes<T>) {
    const Vector<T> a_re = all.load(a.re + at);
    const Vector<T> a_im = all.load(a.im + at);
    const Vector<T> b_re = all.load(b.re + at);
    const Vector<T> b_im = all.load(b.im + at);
    const Vector<T> re = adds ? all.load(to.re + at) : Vector<T>{};
    const Vector<T> im = adds ? all.load(to.im + at) : Vector<T>{};
    all.store(to.re + at, fma(a_re, b_re, fma(-a_im, b_im, re)));
    all.store(to.im + at, fma(a_re, b_im, fma(a_im, b_re, im)));
  }
}

template <class T, int Count = Combination<T>::most_terms>
[[gnu::flatten]] void combine(const Combination<T>& given) {
  if constexpr (Count > 1) {
    if (given.count < Count) return combine<T, Count - 1>(given);
  }
  const Combination<T> c = given;
  for (Index row = 0; row < c.rows; ++row) {
    for_each_vector<T>(c.width, [&](Index at, auto part) {
      Vector<T> sum{};
      FALTUNG_UNROLL for (int i = 0; i < Count; ++i) {
        const T* from = c.terms[i].data + row * c.terms[i].stride + at;
        __builtin_prefetch(from + c.terms[i].stride, 0, 2);
        sum = fma(part.load(from), splat(c.weights[i]), sum);
      }
      part.store(c.to.data + row * c.to.stride + at, sum);
    });
  }
}

}  // namespace faltung::FALTUNG_ISA
