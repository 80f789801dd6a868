// Measures a weight's filters, to tell which gains can be folded into them safely.
#include "graph/passes/filters.hpp"

#include <cmath>

#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

/// A filter is scaled only if its sum can exceed its inputs by at most this factor. The sum then
/// cannot overflow for inputs up to 1e33 in float32. The filters of trained networks stay below a
/// few thousand.
constexpr double most_growth = 0x1p16;

/// A gain below this one is there to bring a huge sum down, and folding it would hide the sum's
/// overflow.
constexpr double least_gain = 0x1p-24;

Tensor reshaped(const Tensor& tensor, const Dims& shape) {
  return evaluate("Reshape", {tensor, Tensor::of(Integers(shape.begin(), shape.end()))});
}

bool is_power_of_two(double size) {
  int exponent = 0;
  return std::frexp(size, &exponent) == 0.5;
}

}  // namespace

Filters::Filters(const Node& layer, const Tensor& weight, Index outputs) : shape_(weight.shape) {
  const Index groups = layer.is("ConvTranspose") ? layer.integer("group", 1) : shape_[0];
  grouped_ = reshaped(weight, {groups, shape_[0] / groups, outputs / groups, -1});
}

template <class T>
void Filters::measure() {
  const Dims& shape = grouped_.shape;
  sizes_.resize(shape[0] * shape[2]);
  // The loops follow the order of memory.
  const Slot weights = {{}, grouped_.type, shape, grouped_.strides};
  const Slot outputs = {{}, grouped_.type, shape, {shape[2], 0, 1, 0}};
  const Slot from = weights.permuted(weights.order());
  const Slot to = outputs.permuted(weights.order());
  for (Index row = 0; row < from.shape[0] * from.shape[1] * from.shape[2]; ++row) {
    const auto start = [&](const Slot& slot) {
      const Index plane = row / from.shape[2];
      return plane / from.shape[1] * slot.strides[0] + plane % from.shape[1] * slot.strides[1] +
             row % from.shape[2] * slot.strides[2];
    };
    const T* values = static_cast<const T*>(grouped_.data) + start(from);
    Sizes* filters = sizes_.data() + start(to);
    for (Index at = 0; at < from.shape[3]; ++at) {
      const double size = std::abs(values[at * from.strides[3]]);
      Sizes& filter = filters[at * to.strides[3]];
      filter.sum += size;
      if (size < filter.least && size != 0) filter.least = size;
      holds_integers_ = holds_integers_ && size == std::floor(size);
    }
  }
}

bool Filters::may_scale(Index output, double gain) {
  if (gain == 1) return true;
  const bool single = grouped_.type == DType::float32;
  if (sizes_.empty()) single ? measure<float>() : measure<double>();
  const Sizes& filter = sizes_[output];
  const double size = std::abs(gain);
  const double tiny =
      single ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
  // Each comparison fails for a NaN.
  if (!(size <= 1 / tiny && filter.sum <= most_growth)) return false;
  if (size == 0 || filter.sum == 0) return true;
  const bool hides_overflow = size < least_gain && filter.sum > 1;
  // Terms that cancel give a finite sum on huge inputs, unless the gain makes them overflow first.
  const bool brings_overflow = size > 1 && size * filter.sum > 1;
  const bool underflows = size < 1 && std::min(filter.least, 1.0) * size < tiny;
  // Nine ones divided by 9 must give 1, which nine rounded ninths need not.
  const bool rounds = holds_integers_ && size != std::floor(size) && !is_power_of_two(size);
  return !hides_overflow && !brings_overflow && !underflows && !rounds;
}

Tensor Filters::scaled(const std::vector<double>& gains) const {
  const Dims shape = {grouped_.shape[0], 1, grouped_.shape[2], 1};
  const Tensor factors = converted({gains.data(), DType::float64, shape}, grouped_.type);
  return reshaped(evaluate("Mul", {grouped_, factors}), shape_);
}

}  // namespace faltung::graph
