// The activations that need too many registers to be applied to a micro-kernel's accumulators, and
// the exponential of which they are made.
#pragma once

#include <cstdint>

#include "kernels/simd.hpp"

namespace faltung::FALTUNG_ISA {

/// The function x P(x^2) / Q(x^2), which rises to 1 at `end` and stays there.
template <int Terms>
struct OddFraction {
  float end;
  float p[Terms];  ///< The highest power comes first.
  float q[Terms];

  FALTUNG_INLINE Floats operator()(Floats x) const {
    const auto within = [](Floats y, float size) {
      return at_most(at_least(y, splat(-size)), splat(size));
    };
    const Floats bounded = within(x, end);
    const Floats square = bounded * bounded;
    Floats above = splat(p[0]), below = splat(q[0]);
    FALTUNG_UNROLL for (int at = 1; at < Terms; ++at) {
      above = fma(above, square, splat(p[at]));
      below = fma(below, square, splat(q[at]));
    }
    return within(bounded * above / below, 1);
  }
};

template <class T>
struct Constants;

// `tail` is the polynomial, highest power first, that interpolates Q(x) exp(x^2 / 2) (x + 4) at
// the Chebyshev nodes of u = (x - 4) / (x + 4), where Q is the normal distribution's upper tail.
template <>
struct Constants<float> {
  using Bits [[gnu::vector_size(vector_bytes)]] = std::uint32_t;
  static constexpr int mantissa_bits = 23;
  static constexpr int exp_terms = 7;
  static constexpr float lowest_exponent = -104;  ///< The exponential of anything less is 0.
  static constexpr float highest_exponent = 89;   ///< The exponential of this is infinite.

  /// The lower coefficients, highest power first, of the polynomial for exp(-r) in sigmoid().
  static constexpr float decay[] = {0.0418979293F, -0.166676362F, 0.499991495F, -0.999999707F, 1};

  /// Those of the polynomial for 2^r in bell(), which has the least relative error for |r| <= 1/2.
  static constexpr float power[] = {0.00967151266F, 0.0555073374F, 0.240222421F, 0.693146978F, 1};

  /// These fractions have the least relative error, and are computed to within six units in the
  /// last place.
  static constexpr OddFraction<5> tanh = {
      9,
      {1.34199345e-08F, 2.06613549e-05F, 0.0034990022F, 0.133839861F, 1},
      {7.80477876e-07F, 0.000329104805F, 0.0258902293F, 0.46717307F, 1}};
  static constexpr OddFraction<6> erf = {
      3.875,
      {2.09136783e-06F, 0.000284895475F, 0.00368482084F, 0.0525087789F, 0.18828395F, 1.12837923F},
      {3.85174462e-05F, 0.00114626763F, 0.0148071423F, 0.113268562F, 0.500195324F, 1}};

  static constexpr float farthest = 14.5;  ///< The tail is 0 from here on.
  static constexpr float tail[] = {
      -0.000162616316F, 0.000129340123F, 0.00157575208F, -0.00347619646F, -0.00752125553F,
      0.0603953134F,    -0.186524184F,   0.387137559F,   -0.607896596F,   0.755285127F};
};

template <>
struct Constants<double> {
  using Bits [[gnu::vector_size(vector_bytes)]] = std::uint64_t;
  static constexpr int mantissa_bits = 52;
  static constexpr int exp_terms = 13;
  static constexpr double lowest_exponent = -746;
  static constexpr double highest_exponent = 710;
  static constexpr double farthest = 40;
  static constexpr double tail[] = {
      -1.773740504394911e-09,  -1.2845818869925267e-09, 1.6536044775506406e-08,
      1.9608339140939514e-08,  -7.989850752562261e-08,  -1.6231917680473563e-07,
      2.662327898883562e-07,   1.0270948807114341e-06,  -6.2620687669596e-07,
      -5.9229798276747605e-06, 7.152737509308815e-07,   3.514564458582385e-05,
      -1.9079074883936755e-06, -0.0002310951507876874,  0.00013334425890372837,
      0.0016308184878823643,   -0.0034796923628903557,  -0.007540188969137313,
      0.0603965748907624,      -0.1865218579595672,     0.38713740074221653,
      -0.6078966419718931,     0.7552851304157515};
};

template <class T>
struct Functions {
  using V = Vector<T>;
  using Bits = typename Constants<T>::Bits;

  static constexpr T log2_e = 1.4426950408889634;
  static constexpr T ln2_high = 0.693359375;  // Short, so that its multiples are exact.
  static constexpr T ln2_low = -2.1219444005469058e-4;

  static Bits bits(V x) { return __builtin_bit_cast(Bits, x); }
  static V value(Bits x) { return __builtin_bit_cast(V, x); }
  static V abs(V x) { return value(bits(x) & ~bits(-V{})); }
  static V with_sign(V size, V sign) { return value(bits(size) | (bits(sign) & bits(-V{}))); }

  /// Multiplying by this takes a power of two that lies just outside the normal numbers well into
  /// them.
  static constexpr T lift = 0x1p64;

  /// Holds exp(x) as 2^n * (1 + excess), which also gives exp(x) - 1 without cancellation.
  struct Exponential {
    Bits power;  ///< This is n, shifted to the place of the exponent's bits.
    V excess;

    /// x must lie between lowest_exponent and highest_exponent.
    FALTUNG_INLINE explicit Exponential(V x) {
      // Adding this rounds to an integer, and leaves it in the lowest bits.
      constexpr T rounder = T{3} * (std::uint64_t{1} << (Constants<T>::mantissa_bits - 1));

      const V rounded = fma(x, splat(log2_e), splat(rounder));
      const V n = rounded - rounder;
      const V r = fma(n, splat(-ln2_low), fma(n, splat(-ln2_high), x));

      T factorial = 1;
      FALTUNG_UNROLL for (int k = 2; k <= Constants<T>::exp_terms; ++k) factorial *= k;
      V series = splat(1 / factorial);
      FALTUNG_UNROLL for (int k = Constants<T>::exp_terms; k > 1; --k) {
        factorial /= k;
        series = fma(series, r, splat(1 / factorial));
      }
      excess = series * r;
      power = bits(rounded) << Constants<T>::mantissa_bits;
    }

    /// Returns 2^n times `unit`, which must be a power of two that makes the product a normal
    /// number.
    V scale(V unit) const { return value(power + bits(unit)); }
  };

  /// Returns exp(x), for x <= 0. Only the last multiplication can give a subnormal number, so that
  /// is rounded once. A softmax's masks make very negative x common, and some cores are slow to
  /// underflow, so a result of 0 comes from a scale of 0.
  FALTUNG_INLINE static V decay(V x) {
    const V lowest = splat(Constants<T>::lowest_exponent);
    const Exponential e(at_least(x, lowest));
    const V scale = x < lowest ? V{} : e.scale(splat(lift));
    return fma(scale, e.excess, scale) * (1 / lift);
  }

  /// Returns exp(x) - 1, for x <= 0.
  FALTUNG_INLINE static V decay_minus_one(V x) {
    const Exponential e(at_least(x, splat(T{-64})));  // The result is -1 long before.
    const V scale = e.scale(splat(T{1}));
    return fma(scale, e.excess, scale - 1);
  }

  /// Returns 1 / (1 + exp(-x)). Networks spend a good part of their time here, so float has a
  /// shorter path of its own.
  FALTUNG_INLINE static V sigmoid(V x) {
    if constexpr (sizeof(T) == sizeof(float)) {
      // Both sides of the fraction are scaled by 2^-32, so that the denominator is finite wherever
      // the result is not 0. The rounder leaves the exponent with its bias in the lowest bits, and
      // at the lower bound that exponent is infinity's.
      constexpr T unit = 0x1p-32;
      constexpr T rounder = 0x1.8p23 + 127 - 32;
      const V bounded = at_most(at_least(x, splat(T{-110.9})), splat(T{32}));
      const V rounded = fma(bounded, splat(-log2_e), splat(rounder));
      const V n = rounded - rounder;
      const V r = fma(n, splat(ln2_low), fma(n, splat(ln2_high), bounded));
      // The series is the polynomial for exp(-r) with the least relative error.
      V series = splat(T{-0.00829031463});
      FALTUNG_UNROLL for (const T term : Constants<T>::decay) series = fma(series, r, splat(term));
      return unit / fma(value(bits(rounded) << 23), series, splat(unit));
    } else {
      const V small = decay(-abs(x));
      return (x < 0 ? small : splat(T{1})) / (1 + small);
    }
  }

  FALTUNG_INLINE static V tanh(V x) {
    if constexpr (sizeof(T) == sizeof(float)) {
      return Constants<T>::tanh(x);
    } else {
      const V e = decay_minus_one(-2 * abs(x));
      return with_sign(abs(e / (e + 2)), x);
    }
  }

  /// Returns exp(-x^2 / 2), for x from 0 to `farthest`. Float has a shorter path, as in sigmoid().
  FALTUNG_INLINE static V bell(V x) {
    if constexpr (sizeof(T) == sizeof(float)) {
      // The result is 2^n 2^r. The rounder leaves n + 64 in the lowest bits, which keeps the power
      // normal until the last multiplication.
      constexpr T rounder = 0x1.8p23 + 64;
      const V square = x * x;
      const V rounded = fma(square, splat(-log2_e / 2), splat(rounder));
      const V r = fma(square, splat(-log2_e / 2), rounder - rounded);
      V series = splat(T{0.00132647269});
      FALTUNG_UNROLL for (const T term : Constants<T>::power) series = fma(series, r, splat(term));
      return value(bits(series) + (bits(rounded) << 23)) * (1 / lift);
    } else {
      return decay(x * x * T{-0.5});
    }
  }

  /// Returns the probability that a standard normal variable exceeds x, for x >= 0.
  FALTUNG_INLINE static V upper_tail(V x) {
    const V distance = at_most(x, splat(Constants<T>::farthest));
    const V inverse = 1 / (distance + 4);
    const V u = (distance - 4) * inverse;
    V series = splat(Constants<T>::tail[0]);
    constexpr int terms = sizeof Constants<T>::tail / sizeof(T);
    FALTUNG_UNROLL for (int at = 1; at < terms; ++at) series =
        fma(series, u, splat(Constants<T>::tail[at]));
    return series * inverse * bell(distance);
  }

  FALTUNG_INLINE static V gelu(V x) {
    const V tail = upper_tail(abs(x));
    return x * (x < 0 ? tail : 1 - tail);
  }

  static V hardswish(V x) { return x * (at_most(at_least(x + 3, V{}), splat(T{6})) * (T{1} / 6)); }
};

inline bool is_rectifier(const Activation& activation) {
  return activation.kind == Activation::relu || activation.kind == Activation::relu6;
}

/// Returns whether a tile applies the activation itself, before it is stored.
inline bool fits_in_registers(const Activation& activation) {
  return activation.kind == Activation::none || is_rectifier(activation);
}

/// Applies an activation for which fits_in_registers() is false, to a block that was just stored.
template <class T>
[[gnu::noinline, gnu::flatten]] void activate(const Activation& activation, Rows<T> block,
                                              Index rows, Index columns) {
  using F = Functions<T>;
  using V = Vector<T>;
  const auto apply = [&](const auto& function) {
    if (block.stride == columns) {  // The rows are one long run.
      columns *= rows;
      rows = 1;
    }
    for (Index row = 0; row < rows; ++row) {
      T* values = block.data + row * block.stride;
      for_each_vector<T>(columns, [&](Index at, auto part) {
        part.store(values + at, function(part.load(values + at)));
      });
    }
  };
  const auto slope = static_cast<T>(activation.slope);
  switch (activation.kind) {
    case Activation::leaky_relu: return apply([slope](V x) { return x < 0 ? x * slope : x; });
    case Activation::gelu: return apply([](V x) { return F::gelu(x); });
    case Activation::silu: return apply([](V x) { return x * F::sigmoid(x); });
    case Activation::hardswish: return apply([](V x) { return F::hardswish(x); });
    case Activation::sigmoid: return apply([](V x) { return F::sigmoid(x); });
    case Activation::tanh: return apply([](V x) { return F::tanh(x); });
    case Activation::none:
    case Activation::relu:
    case Activation::relu6: return;
  }
}

}  // namespace faltung::FALTUNG_ISA
