// Defines the max, average and norm pools, with windows that slide or that adapt to the result's
// size, and Col2Im, which sums sliding windows back into an image.
#include <cmath>
#include <limits>

#include "graph/operators/windows.hpp"

namespace faltung::graph {
namespace {

Index count_windows(const SlidingWindow& s, int axis, Index size, bool ceil_mode) {
  const Index room =
      size + s.low[axis] + s.high[axis] - s.span(axis) + (ceil_mode ? s.stride[axis] - 1 : 0);
  if (room < 0) fail("the window spans ", s.span(axis), ", which is more than the padded input");
  const Index count = room / s.stride[axis] + 1;
  // The last window may not start in the padding.
  return ceil_mode && (count - 1) * s.stride[axis] >= size + s.low[axis] ? count - 1 : count;
}

Taps taps_of(const Node& node, const SlidingWindow& s, int axis, Index size, Index windows) {
  const bool averages = !node.is("MaxPool");
  const bool counts_padding = node.integer("count_include_pad", 0) != 0;
  Taps taps = {.axis = axis + 2,
               .outside = averages ? 0 : -std::numeric_limits<double>::infinity()};
  // The windows that meet no padding are alike, so they can share one entry of the table. That
  // takes three steps, and for a few windows one step is quicker.
  constexpr Index few_windows = 1024;
  const Range alike =
      steps_within(-s.low[axis], s.stride[axis], windows, 0, size - s.span(axis) + 1);
  if (alike.size > few_windows) taps.run = {alike.first, alike.size, s.stride[axis]};
  bounded((windows - taps.run.count + 1) * std::min(size, s.kernel[axis]),
          "the number of taps along an axis", 0);
  for (Index window = 0; window < windows;
       window += window == taps.run.first ? taps.run.count : 1) {
    const Index start = window * s.stride[axis] - s.low[axis];
    const auto within = [&](Index low, Index high) {
      return steps_within(start, s.dilation[axis], s.kernel[axis], low, high);
    };
    const Range inside = within(0, size);
    // What ceil_mode adds is not counted, as in PyTorch. ONNX's cases count it under a dilation.
    const Index end = s.dilation[axis] > 1 ? start + s.span(axis) : size + s.high[axis];
    const Range counted = counts_padding ? within(-s.low[axis], end) : inside;
    for (Index tap = inside.first; tap < inside.end(); ++tap) {
      taps.sources.push_back(start + tap * s.dilation[axis]);
      if (averages) taps.weights.push_back(node.is("LpPool") ? 1 : 1 / real(counted.size));
    }
    taps.end_position();
  }
  return taps;
}

/// Types other than float32 and float64 pass through float64, but for the maxima of bytes.
void resample_any(Emitter& emitter, const Slot& to, const Slot& x, std::vector<Taps> axes) {
  const bool weighs = std::ranges::any_of(axes, [](const Taps& t) { return t.outside == 0; });
  if (x.type == DType::float32 || x.type == DType::float64 || (is_byte(x.type) && !weighs))
    return resample(emitter, to, x, std::move(axes));
  const Slot wide = emitter.temporary(DType::float64, to.shape, to.order());
  resample(emitter, wide, arranged(emitter, x, wide.type, x.order()), std::move(axes));
  copy(emitter, to, wide);
}

/// Emits a max pool and the positions of its maxima. It takes one axis after another, the last
/// first, so that of equal elements the first in row-major order wins.
void pool_with_positions(Call& call, const SlidingWindow& s, const Dims& shape) {
  Emitter& emitter = call.emitter;
  Slot values = call[0];
  const int rank = values.rank();
  Order order = plain_order(rank);
  if (call.node.integer("storage_order", 0) != 0) std::reverse(&order[2], &order[0] + rank);
  const Dims strides = strides_in(order, values.shape);
  Slot places = mapped(emitter, Map::multiply,
                       {positions(emitter, shape[0] * shape[1]), emitter.integer(strides[1])})
                    .split(spliced(ones(rank), 0, 2, {shape[0], shape[1]}));
  for (int axis = rank - 1; axis >= 2; --axis) {
    const int k = axis - 2;
    const Index size = values.shape[axis];
    const Index taps = std::min(s.kernel[k], size);
    // A window that meets the padding repeats its last tap.
    const Slot table = emitter.table(DType::int64, {taps, shape[axis]}, [&](void* data) {
      for (Index window = 0; window < shape[axis]; ++window) {
        const Index start = window * s.stride[k] - s.low[k];
        const Range inside = steps_within(start, s.dilation[k], s.kernel[k], 0, size);
        if (inside.size == 0) fail("a window holds nothing but padding, and so has no index");
        for (Index tap = 0; tap < taps; ++tap)
          static_cast<Index*>(data)[tap * shape[axis] + window] =
              start + std::min(inside.first + tap, inside.end() - 1) * s.dilation[k];
      }
    });
    const Slot windows = expand(emitter, "Gather", {values, table}, {{"axis", Index{axis}}});
    const Slot best = expand(emitter, "ArgMax", {windows}, {{"axis", Index{axis}}});
    const Dims pooled = spliced(values.shape, axis, axis + 1, {shape[axis]});
    const auto pick = [&](const Slot& from, const Slot& indices) {
      return expand(emitter, "GatherElements", {from, indices}, {{"axis", Index{axis}}})
          .split(pooled);
    };
    const Slot sources =
        pick(table.split(spliced(ones(rank), axis, axis + 1, table.shape)).broadcast(windows.shape),
             best);
    if (axis < rank - 1) places = pick(places, sources);
    places = mapped(emitter, Map::multiply_add, {sources, emitter.integer(strides[axis]), places});
    values = pick(windows, best);
  }
  call.alias(values);
  call.alias(places, 1);
}

/// Emits the p-norm that sum(to, terms) adds up.
template <class Sum>
void emit_norm(Call& call, const Slot& to, const Sum& sum) {
  Emitter& emitter = call.emitter;
  const Slot& x = call.reals(0);
  const auto p = static_cast<double>(bounded(call.node.integer("p", 2), "p", 1));
  const Slot sizes = p == 2 ? x : mapped(emitter, Map::abs, {x});
  sum(to, p == 1 ? sizes : expand(emitter, "Pow", {sizes, Tensor::scalar(p, x.type)}));
  if (p > 1) map(emitter, to, p == 2 ? Map::sqrt : Map::power, {to, emitter.scalar(1 / p, x.type)});
}

void global_norm_pool(Call& call) {
  const Slot& x = call.reals(0, 2);
  emit_norm(call, call.result(x.type, spliced(x.shape, 2, x.rank(), ones(x.rank() - 2)), x.order()),
            [&](const Slot& to, const Slot& terms) { reduce(call.emitter, to, Fold::sum, terms); });
}

/// Sums each window before it divides, so that the average of integers is rounded only once.
void average_exactly(Emitter& emitter, const Slot& to, const Slot& x, std::vector<Taps> axes) {
  Slot counts = emitter.scalar(1, x.type);
  for (Taps& taps : axes) {
    const Dims shape = spliced(ones(x.rank()), taps.axis, taps.axis + 1, {taps.size()});
    const Slot own = emitter.table_of_reals(x.type, shape, [&](double* count) {
      for (Index at = 0; at < taps.size(); ++at) {
        const Index entry = at - std::clamp<Index>(at - taps.run.first, 0, taps.run.count - 1);
        const Index tap = taps.starts[entry];
        count[at] = tap < taps.starts[entry + 1] ? std::round(1 / taps.weights[tap]) : 1;
      }
    });
    counts = mapped(emitter, Map::multiply, {counts, own});
    std::ranges::fill(taps.weights, 1);
  }
  resample_any(emitter, to, x, std::move(axes));
  map(emitter, to, Map::divide, {to, counts});
}

void pool(Call& call) {
  const Slot& x = call[0];
  if (x.rank() < 3) fail("the input needs at least 3 axes");
  if (!call.node.integers("kernel_shape")) fail("kernel_shape is missing");
  const int rank = x.rank() - 2;
  const SlidingWindow s =
      SlidingWindow(call.node, per_axis(call.node, "kernel_shape", rank, 1)).over(x.shape);
  const bool ceil_mode = call.node.integer("ceil_mode", 0) != 0;
  Dims shape = x.shape;
  for (int axis = 0; axis < rank; ++axis)
    shape[axis + 2] = count_windows(s, axis, x.shape[axis + 2], ceil_mode);
  if (call.wants(1)) return pool_with_positions(call, s, shape);
  const Slot to = call.result(x.type, shape, x.order());
  if (call.emitter.skips(to)) return;
  std::vector<Taps> axes(rank);
  for (int axis = 0; axis < rank; ++axis)
    axes[axis] = taps_of(call.node, s, axis, x.shape[axis + 2], shape[axis + 2]);
  if (call.node.integer("divides_last", 0) != 0)
    return average_exactly(call.emitter, to, x, std::move(axes));
  const auto combine = [&](const Slot& pooled, const Slot& from) {
    resample_any(call.emitter, pooled, from, std::move(axes));
  };
  call.node.is("LpPool") ? emit_norm(call, to, combine) : combine(to, x);
}

/// Pools as PyTorch's adaptive average pool does. The second operand gives the sizes of the last
/// axes.
void adaptive_average_pool(Call& call) {
  const Slot& x = call.reals(0);
  const Integers sizes = call.known(1).integers();
  const int first = x.rank() - static_cast<int>(sizes.size());
  if (first < 0) fail("it has more sizes than axes");
  Dims shape = x.shape;
  for (int axis = first; axis < x.rank(); ++axis) {
    bounded(x.shape[axis], "the input's size", 1);
    shape[axis] = bounded(sizes[axis - first], "a size", 0);
  }
  const Slot to = call.result(x.type, shape, x.order());
  if (call.emitter.skips(to)) return;
  std::vector<Taps> axes;
  for (int axis = first; axis < x.rank(); ++axis) {
    Taps& taps = axes.emplace_back(Taps{.axis = axis});
    for (Index window = 0; window < shape[axis]; ++window) {
      const Index start = window * x.shape[axis] / shape[axis];
      const Index end = ceil_div((window + 1) * x.shape[axis], shape[axis]);
      for (Index at = start; at < end; ++at) {
        taps.sources.push_back(at);
        taps.weights.push_back(1 / real(end - start));
      }
      taps.end_position();
    }
  }
  resample(call.emitter, to, x, std::move(axes));
}

/// Adds the columns into a padded image, of which the result is a view. Each step adds one tap of
/// all blocks or, where there are fewer blocks than taps, one block.
void columns_to_image(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot x = without_halves(emitter, call.of_rank(0, 3));
  const Dims image(call.known(1).integers());
  const SlidingWindow s(call.node, Dims(call.known(2).integers()));
  const int rank = image.size();
  if (s.kernel.size() != rank) fail("image_shape and block_shape differ in length");
  Dims padded = image;
  Dims blocks = image;
  for (int axis = 0; axis < rank; ++axis) {
    padded[axis] = bounded(image[axis], "image_shape", 0) + s.low[axis] + s.high[axis];
    blocks[axis] = count_windows(s, axis, image[axis], false);
  }
  const Index taps = size_of_axes(s.kernel, 0, rank);
  if (x.shape[1] % taps != 0 || x.shape[2] != size_of_axes(blocks, 0, rank))
    fail("it needs a multiple of ", taps, " rows, and a column for each of ", blocks, " blocks");
  const Slot columns = x.split({x.shape[0], x.shape[1] / taps, taps, x.shape[2]});
  Slot to = emitter.temporary(x.type, spliced(padded, 0, 0, {columns.shape[0], columns.shape[1]}));
  copy(emitter, to, emitter.scalar(0, x.type));

  const bool by_tap = taps <= x.shape[2];
  const auto [outer, outer_step, inner, inner_step] =
      by_tap ? std::tuple(s.kernel, s.dilation, blocks, s.stride)
             : std::tuple(blocks, s.stride, s.kernel, s.dilation);
  constexpr Index most_steps = 1 << 14;
  if (std::min(taps, x.shape[2]) > most_steps)
    fail("both its taps and its blocks are past the limit of ", most_steps);
  for (Index number = 0; number < std::min(taps, x.shape[2]) && !emitter.skips(to); ++number) {
    Slot part = to;
    Index left = number;
    for (int axis = rank - 1; axis >= 0; left /= outer[axis--])
      part = part.sliced(axis + 2, left % outer[axis] * outer_step[axis], inner[axis],
                         inner_step[axis]);
    map(emitter, part, Map::add,
        {part, columns.sliced(by_tap ? 2 : 3, number, 1).split(part.shape)});
  }
  for (int axis = 0; axis < rank; ++axis) to = to.sliced(axis + 2, s.low[axis], image[axis]);
  call.give(to, call[0].type);
}

}  // namespace

std::optional<MaxPool> fusable_pool(const Node& node, int rank) {
  const SlidingWindow s(node, per_axis(node, "kernel_shape", rank, 1));
  if (s.keeps_size() || s.dilation != ones(rank) || s.low != s.high) return std::nullopt;
  for (int axis = 0; axis < rank; ++axis) {
    if (2 * s.low[axis] > s.kernel[axis]) return std::nullopt;
  }
  return MaxPool{PerAxis(s.kernel), PerAxis(s.stride), PerAxis(s.low),
                 node.integer("ceil_mode", 0) != 0};
}

Operators pooling_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"MaxPool", pool, 1, 1,
       "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations kernel_shape pads strides "
       "storage_order",
       0, 2},
      {"LpPool", pool, 1, 1,
       "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations kernel_shape pads strides "
       "p"},
      {"Col2Im", columns_to_image, 3, 3, "dilations pads strides", 0b110},
      {"GlobalLpPool", global_norm_pool, 1, 1, "p"},
      {"AveragePool", pool, 1, 1,
       "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations kernel_shape pads strides "
       "count_include_pad divides_last"},
      {"AdaptiveAveragePool", adaptive_average_pool, 2, 2, "", 0b10},
  });
  return operators;
}

}  // namespace faltung::graph
