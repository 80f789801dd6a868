// The circular and hyperbolic functions of vectors, and their inverses, to a few units in the last
// place.
#pragma once

#include "kernels/math.hpp"

namespace faltung::FALTUNG_ISA {

template <class T>
struct Trigonometry {
  using V = Vector<T>;
  using M = Math<T>;

  static constexpr bool single = M::single;
  static constexpr T half_pi = 1.5707963267948966;
  static constexpr T ln2 = 0.6931471805599453;

  /// Holds an angle as a number of quarter turns, and the sine and the cosine of what is left.
  struct Angle {
    /// The reduction is accurate up to here.
    static constexpr T largest = 8192;

    typename M::Bits quarters;
    V sine;
    V cosine;

    FALTUNG_INLINE explicit Angle(V x) {
      // They sum to pi / 2. All but the last are so short that their multiples are exact.
      constexpr double parts[2][4] = {
          {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104},
          {0x1.92p+0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68c234p-39}};
      constexpr T rounder = M::all_integers * T{1.5};
      const V rounded = fma(x, splat(1 / half_pi), splat(rounder));
      const V n = rounded - rounder;
      V r = x;
      FALTUNG_UNROLL for (const double part : parts[single ? 1 : 0]) {
        r = fma(n, splat(static_cast<T>(-part)), r);
      }
      quarters = M::bits(rounded);
      sine = fma(taylor<3>(r * r) * (r * r), r, r);
      cosine = fma(taylor<2>(r * r), r * r, splat(T{1}));
    }

    /// Returns -1 / n! + x / (n + 2)! - x^2 / (n + 4)! and so on.
    template <int N>
    FALTUNG_INLINE static V taylor(V x) {
      constexpr double factorial = [] {
        double product = 1;
        for (int k = 2; k <= N; ++k) product *= k;
        return product;
      }();
      constexpr auto term = static_cast<T>((N / 2 % 2 == 1 ? -1 : 1) / factorial);
      if constexpr (N >= (single ? 9 : 17)) {
        return splat(term);
      } else {
        return fma(taylor<N + 2>(x), x, splat(term));
      }
    }

    /// Returns the sine of the angle plus so many quarter turns.
    FALTUNG_INLINE V sin(int more) const {
      const typename M::Bits turns = quarters + more;
      const V size = (turns & 1) != 0 ? cosine : sine;
      return M::value(M::bits(size) ^ ((turns & 2) << (8 * sizeof(T) - 2)));
    }
  };

  /// Returns `near`, with the C library's results in the lanes where x is too large for an Angle.
  template <class Far>
  FALTUNG_INLINE static V unless_far(V x, V near, const Far& far) {
    const unsigned far_lanes = lanes_reaching(M::abs(x), splat(Angle::largest));
    if (__builtin_expect(far_lanes == 0, 1)) return near;
    T each[lanes<T>];
    T results[lanes<T>];
    AllLanes<T>().store(each, x);
    AllLanes<T>().store(results, near);
    FALTUNG_NO_UNROLL for (int lane = 0; lane < lanes<T>; ++lane) {
      if ((far_lanes >> lane & 1) != 0) results[lane] = far(each[lane]);
    }
    return AllLanes<T>().load(results);
  }

  FALTUNG_INLINE static V sin(V x) {
    return unless_far(x, x == 0 ? x : Angle(x).sin(0), [](T one) -> T {
      return single ? __builtin_sinf(static_cast<float>(one)) : __builtin_sin(one);
    });
  }

  FALTUNG_INLINE static V cos(V x) {
    return unless_far(x, Angle(x).sin(1), [](T one) -> T {
      return single ? __builtin_cosf(static_cast<float>(one)) : __builtin_cos(one);
    });
  }

  FALTUNG_INLINE static V tan(V x) {
    const Angle angle(x);
    return unless_far(x, x == 0 ? x : angle.sin(0) / angle.sin(1),
                      [](T one) -> T { return __builtin_tan(one); });
  }

  /// The series is taken around the nearest multiple of pi / 4.
  FALTUNG_INLINE static V atan(V x) {
    const V size = M::abs(x);
    const auto steep = size > T{2.414213562373095};
    const auto middling = size > T{0.414213562373095};
    const V t = (steep      ? splat(T{-1})
                 : middling ? size - 1
                            : size) /
                (steep      ? size
                 : middling ? size + 1
                            : splat(T{1}));
    V series{};
    FALTUNG_UNROLL for (int odd = single ? 17 : 39; odd > 1; odd -= 2) {
      series = fma(series, -t * t, splat(T{-1} / odd));
    }
    const V base = steep ? splat(half_pi) : middling ? splat(half_pi / 2) : V{};
    return M::with_sign(base + fma(series * (t * t), t, t), x);
  }

  FALTUNG_INLINE static V asin(V x) { return atan(x / M::sqrt((1 - x) * (1 + x))); }
  FALTUNG_INLINE static V acos(V x) { return 2 * atan(M::sqrt((1 - x) / (1 + x))); }

  /// Far out, exp(x) may overflow although half of it does not. So it is formed from its root.
  FALTUNG_INLINE static V sinh(V x) {
    const V size = M::abs(x);
    const auto far = size > 40;
    const V e = M::expm1(far ? size / 2 : size);
    return M::with_sign(far ? (e + 1) / 2 * (e + 1) : (e + e / (e + 1)) / 2, x);
  }

  FALTUNG_INLINE static V cosh(V x) {
    const V size = M::abs(x);
    const auto far = size > 40;
    const V e = M::exp(far ? size / 2 : size);
    return far ? e / 2 * e : (e + 1 / e) / 2;
  }

  FALTUNG_INLINE static V asinh(V x) {
    const V size = M::abs(x);
    const auto far = size > M::all_integers;
    const V excess = far ? size : size + x * x / (1 + M::sqrt(1 + x * x));
    return M::with_sign(M::log1p(excess) + (far ? splat(ln2) : V{}), x);
  }

  FALTUNG_INLINE static V acosh(V x) {
    const auto far = x > M::all_integers;
    const V excess = far ? x - 1 : x - 1 + M::sqrt((x - 1) * (x + 1));
    return x < 1 ? splat<T>(__builtin_nan("")) : M::log1p(excess) + (far ? splat(ln2) : V{});
  }

  FALTUNG_INLINE static V atanh(V x) {
    const V size = M::abs(x);
    return M::with_sign(M::log1p(2 * size / (1 - size)) / 2, x);
  }
};

}  // namespace faltung::FALTUNG_ISA
