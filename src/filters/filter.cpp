// Checks a filter, and chooses for its passes between tiles in the cache and the planner.
#include "api/views.hpp"
#include "core/text.hpp"
#include "filters/sweeps.hpp"

namespace faltung::filters {
namespace {

void check_filter(const Filter& filter, const Tensor& input, const MutableView& output) {
  const int rank = input.shape.size();
  const DType given = filter.sums == DType::int64 ? DType::int64 : DType::float64;
  if (is_half(input.type) || is_half(output.dtype) ||
      (filter.sums != given && filter.sums != DType::float32) || filter.fill.type != given)
    fail<TypeError>("a filter does not take these types");
  if (rank == 0 || filter.passes.empty() || output.shape.size() != rank ||
      filter.starts.size() != rank || std::ssize(filter.boundaries) != rank)
    fail("a filter needs a pass, and a start and a boundary for each axis of its arrays");
  std::array<int, max_rank> passes{};
  for (const Pass& pass : filter.passes) {
    if (pass.weights.type != given || pass.weights.shape.size() != rank ||
        count_elements("the weights", pass.weights.shape) == 0 || pass.divisor <= 0)
      fail("a pass needs weights of ", name_of(given), " with ", rank, " axes, and a divisor");
    for (int axis = 0; axis < rank; ++axis) {
      if (pass.weights.shape[axis] > 1 && passes[axis]++ > 0) fail("two passes filter axis ", axis);
    }
  }
}

/// Returns whether the pass has so many taps that an FFT is likely to be quicker.
bool is_large(const Pass& pass, const Filter& filter, const Tensor& input) {
  if (filter.sums == DType::int64 || pass.order >= Order::row_major) return false;
  const Dims& shape = pass.weights.shape;
  const auto axes = std::ranges::count_if(shape, [](Index size) { return size > 1; });
  const std::span weights(static_cast<const double*>(pass.weights.data),
                          count_elements("the weights", shape));
  const Index taps =
      std::ssize(weights) - (pass.order == Order::sparse ? std::ranges::count(weights, 0) : 0);
  const Index least_taps = axes > 1 ? 256 : 192;
  // A strided line has to be transposed, and a pass that leaves its chain goes through memory.
  constexpr Index least_taps_with_a_detour = 1024;
  const auto innermost = static_cast<int>(axes_from_innermost(input.shape, input.strides)[0]);
  const bool is_direct = axes > 1 || (shape[innermost] > 1 && filter.passes.size() == 1);
  return axes <= spatial_axes && taps > (is_direct ? least_taps : least_taps_with_a_detour);
}

/// Runs the first pass into an array of its own, and then the others.
void apply_in_turn(const Filter& filter, const Tensor& input, const MutableView& output) {
  Filter first = filter;
  Filter rest = filter;
  first.passes.resize(1);
  rest.passes.erase(rest.passes.begin());
  Dims shape = input.shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const bool is_done = first.passes[0].weights.shape[axis] > 1;
    (is_done ? rest : first).starts[axis] = 0;
    if (is_done) shape[axis] = output.shape[axis];
  }
  Tensor between(nullptr, is_float(output.dtype) ? filter.sums : output.dtype, shape);
  between.strides = graph::strides_in(graph::Slot{{}, {}, shape, input.strides}.order(), shape);
  const std::shared_ptr<void> memory =
      allocate(count_elements("a pass", shape) * size_of(between.type), "a filter's pass");
  between.data = memory.get();
  apply(first, input, {memory.get(), between.type, shape, between.strides});
  apply(rest, between, output);
}

}  // namespace

void apply(const Filter& filter, const Tensor& input, const MutableView& output) {
  check_filter(filter, input, output);
  if (count_elements("the result", output.shape) == 0) return;
  check_extensible(input, filter.boundaries);
  const bool has_large = std::ranges::any_of(
      filter.passes, [&](const Pass& pass) { return is_large(pass, filter, input); });
  if (filter.passes.size() > 1) {
    if (has_large || !sweep_in_tiles(filter, input, output)) apply_in_turn(filter, input, output);
  } else if (!has_large || !sweep_by_plan(filter, input, output)) {
    sweep_in_tiles(filter, input, output);
  }
}

}  // namespace faltung::filters
