// Elementary functions of vectors, to a few units in the last place. All pass NaN on, and their
// results reach from the subnormal numbers to infinity.
#pragma once

#include "kernels/activation.hpp"

namespace faltung::FALTUNG_ISA {

template <class T>
struct Math : Functions<T> {
  using V = Vector<T>;
  using Bits = typename Constants<T>::Bits;
  using Exponential = typename Functions<T>::Exponential;
  using Functions<T>::abs;
  using Functions<T>::bits;
  using Functions<T>::decay;
  using Functions<T>::value;
  using Functions<T>::with_sign;

  static constexpr bool single = sizeof(T) == sizeof(float);
  static constexpr int mantissa_bits = Constants<T>::mantissa_bits;
  static constexpr T infinity = __builtin_inf();

  /// Every number of at least this size is an integer.
  static constexpr T all_integers = std::uint64_t{1} << mantissa_bits;

  static V greatest(V a, V b) { return is_nan(b) ? b : at_least(a, b); }
  static V least(V a, V b) { return is_nan(b) ? b : at_most(a, b); }

  static T root(T x) {
    if constexpr (single) return __builtin_sqrtf(x);
    return static_cast<T>(__builtin_sqrt(x));
  }

  static V sqrt(V x) {
    T each[lanes<T>];
    AllLanes<T>().store(each, x);
    for (T& one : each) one = root(one);
    return AllLanes<T>().load(each);
  }

  /// Rounds to the nearest integer, and ties to even.
  static V round(V x) {
    const V size = abs(x);
    return size < all_integers ? with_sign(size + all_integers - all_integers, x) : x;
  }

  static V floor(V x) {
    const V near = round(x);
    return near > x ? near - 1 : near;
  }

  FALTUNG_INLINE static V exp(V x) {
    // Most vectors are far from both ends of the range, and need none of the care below.
    if (lanes_reaching(abs(x), splat(T{80})) == 0) {
      const Exponential e(x);
      const V scale = e.scale(splat(T{1}));
      return fma(scale, e.excess, scale);
    }
    constexpr T lift = Functions<T>::lift;
    const V lowest = splat(Constants<T>::lowest_exponent);
    const Exponential e(at_most(at_least(x, lowest), splat(Constants<T>::highest_exponent)));
    const V scale = x < lowest ? V{} : e.scale(x < 0 ? splat(lift) : splat(1 / lift));
    return fma(scale, e.excess, scale) * (x < 0 ? splat(1 / lift) : splat(lift));
  }

  /// Returns exp(x) for x <= 0, and may give 0 where that is subnormal. Float has a shorter path
  /// than decay(), whose error grows with -x as that of x itself does.
  FALTUNG_INLINE static V normal_decay(V x) {
    if constexpr (single) {
      // The result is 2^n 2^r. The rounder leaves n with the exponent's bias in the lowest bits,
      // and at the lower bound those are the bits of 0.
      constexpr T rounder = 0x1.8p23 + 127;
      const V bounded = at_least(x, splat(T{-88}));
      const V rounded = fma(bounded, splat(Functions<T>::log2_e), splat(rounder));
      const V r = fma(bounded, splat(Functions<T>::log2_e), rounder - rounded);
      V series = splat(T{0.00132647269});
      FALTUNG_UNROLL for (const T term : Constants<T>::power) series = fma(series, r, splat(term));
      return series * value(bits(rounded) << 23);
    } else {
      return decay(x);
    }
  }

  FALTUNG_INLINE static V expm1(V x) {
    const Exponential e(at_most(at_least(x, splat(T{-64})), splat(Constants<T>::highest_exponent)));
    // Near the top of the range 2^n itself overflows, so a large result is formed at half its size.
    const V unit = x > 1 ? splat(T{0.5}) : splat(T{1});
    const V scale = e.scale(unit);
    const V part = fma(scale, e.excess, scale - unit);
    return x > 1 ? part + part : part;
  }

  /// Returns log((1 + s) / (1 - s)), for |s| up to 0.172.
  FALTUNG_INLINE static V log_ratio(V s) {
    V series{};
    FALTUNG_UNROLL for (int odd = single ? 9 : 21; odd > 0; odd -= 2) {
      series = fma(series, s * s, splat(T{2} / odd));
    }
    return series * s;
  }

  FALTUNG_INLINE static V log(V x) {
    constexpr T ln2 = 0.6931471805599453;
    constexpr T root_half = 0.7071067811865476;
    constexpr T bias = single ? 127 : 1023;
    const auto small = x < 1 / all_integers;  // A small x may be subnormal, and is scaled up first.
    const Bits moved =
        bits(small ? x * all_integers : x) + (bits(splat(T{1})) - bits(splat(root_half)));
    const Bits exponent = moved >> mantissa_bits;
    const V mantissa = value(moved - (exponent << mantissa_bits) + bits(splat(root_half)));
    const V power = value(exponent | bits(splat(all_integers))) - (all_integers + bias);
    const V result = fma(small ? power - mantissa_bits : power, splat(ln2),
                         log_ratio((mantissa - 1) / (mantissa + 1)));
    const V beyond = x < 0 ? splat<T>(__builtin_nan("")) : x == 0 ? splat(-infinity) : x;
    return ((x > 0) & (x < infinity)) ? result : beyond;
  }

  FALTUNG_INLINE static V power(V base, V exponent) {
    const V size = abs(base) == 1 ? splat(T{1}) : exp(exponent * log(abs(base)));
    const auto is_integer = round(exponent) == exponent;
    const auto odd = is_integer & (round(exponent / 2) != exponent / 2);
    const auto has_no_root = (base < 0) & (base > -infinity) & ~is_integer;
    const V result = has_no_root ? splat<T>(__builtin_nan("")) : odd ? with_sign(size, base) : size;
    return exponent == 0 ? splat(T{1}) : result;
  }

  FALTUNG_INLINE static V erf(V x) {
    if constexpr (single) return Constants<T>::erf(x);
    constexpr T root_two = 1.4142135623730951;
    constexpr T two_over_root_pi = 1.1283791670955126;
    // Near 0 the tail would cancel, so Taylor's series is used there.
    constexpr int terms = 12;
    T factorial = 1;
    FALTUNG_UNROLL for (int n = 2; n <= terms; ++n) factorial *= n;
    V series{};
    FALTUNG_UNROLL for (int n = terms; n >= 0; factorial /= n > 0 ? n : 1, --n) {
      series = fma(series, -x * x, splat(two_over_root_pi / (factorial * (2 * n + 1))));
    }
    const V far = 1 - 2 * Functions<T>::upper_tail(abs(x) * root_two);
    return abs(x) < T{0.5} ? series * x : x < 0 ? -far : far;
  }

  /// Returns log(1 + x).
  FALTUNG_INLINE static V log1p(V x) {
    const auto is_small = (x > T{-0.29}) & (x < T{0.4});
    return 1 + x == 1 ? x : is_small ? log_ratio(x / (x + 2)) : log(1 + x);
  }

  FALTUNG_INLINE static V softplus(V x) { return at_least(x, V{}) + log1p(decay(-abs(x))); }

  FALTUNG_INLINE static V tanh_gelu(V x) {
    constexpr T root_eight_over_pi = 1.5957691216057308;
    return x * Functions<T>::sigmoid(root_eight_over_pi * x * (1 + T{0.044715} * x * x));
  }
};

}  // namespace faltung::FALTUNG_ISA
