// Filters on plain arrays, which is what SciPy's convolutions come down to. The arrays hold any
// type of real numbers but the halves, have one rank and any strides, and must not overlap.
#pragma once

#include <vector>

#include "faltung/tensor.hpp"

namespace faltung::filters {

/// The ways to extend an axis that holds a b c d, as scipy.ndimage names them.
enum class Boundary : std::uint8_t {
  constant,  ///< k k k | a b c d | k k k
  reflect,   ///< c b a | a b c d | d c b
  mirror,    ///< d c b | a b c d | c b a
  nearest,   ///< a a a | a b c d | d d d
  wrap,      ///< b c d | a b c d | a b c
};

/// The order of a sum. An integer that is cut from a sum of fractions depends on its last bit, so
/// the last two orders round exactly as SciPy does.
enum class Order : std::uint8_t {
  any,
  sparse,     ///< Any order, but a weight of 0 hides its input even if that is NaN.
  row_major,  ///< The weights that are not 0, one after the other.
  line,       ///< If the weights are symmetric, the centre and then pairs; else the last one first.
};

/// y[i] = (the sum of weights[t] * x[i + t]) / divisor, where i and t have a number for each axis.
struct Pass {
  Tensor weights;  ///< They are dense, and int64 if the sums are, and otherwise float64.
  Order order = Order::any;
  double divisor = 1;
};

/// A chain of passes, each along axes of its own. If the result holds integers, so does that of
/// each pass.
struct Filter {
  std::vector<Pass> passes;
  Dims starts;  ///< The window of the first output starts here, which may be outside the input.
  std::vector<Boundary> boundaries;
  Tensor fill;  ///< The constant with which each pass pads. It has no axes, and the weights' type.
  DType sums;   ///< It is float32, float64 or int64.
};

/// Throws ValueError if the arguments do not fit together.
void apply(const Filter& filter, const Tensor& input, const MutableView& output);

/// y[m] = the sum of taps[k] * u[m * down + start - k] along one axis, where u[j * up] = x[j], and
/// u is 0 in between.
struct Resampler {
  Tensor taps;  ///< They are a dense vector of float64.
  int axis;
  Index up;
  Index down;
  Index start;
  Boundary boundary;
  double fill;
  DType sums;  ///< It is float32 or float64.
};

void apply(const Resampler& resampler, const Tensor& input, const MutableView& output);

}  // namespace faltung::filters
