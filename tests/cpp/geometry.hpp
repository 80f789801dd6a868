// Random convolutions, and where their taps read.
#pragma once

#include "tensor.hpp"

namespace faltung::test {

struct Geometry {
  Dims input;
  Dims weight;
  Dims result;  ///< Before pooling.
  ConvParams params;

  int rank() const { return input.size() - 2; }
  Index terms() const {
    return std::accumulate(weight.begin() + 2, weight.end(), input[1] / params.groups,
                           std::multiplies());
  }
  Index outputs() const {
    return std::accumulate(result.begin(), result.end(), Index{1}, std::multiplies());
  }
};

/// Returns false if the axis that it drew is not valid.
inline bool add_axis(Geometry& g, Index longest, bool pointwise, Random& random) {
  ConvParams& p = g.params;
  const Index size = random.size(longest);
  const Index stride =
      random.one_in(p.transposed ? 2 : 3) ? random.between(2, longest > 1000 ? 20 : 5) : 1;
  const Index kernel = pointwise ? 1
                       : p.transposed && random.one_in(2)
                           ? stride * random.between(1, 3)
                           : random.size(random.one_in(10) ? longest : 7);
  const Index dilation = random.one_in(4) ? random.size(20) : 1;
  const Index span = (kernel - 1) * dilation + 1;
  const Index low = pointwise || random.one_in(3) ? 0 : random.between(0, span + 1);
  const Index high = pointwise || random.one_in(2) ? low : random.between(0, span + 1);
  const Index extra = p.transposed ? random.between(0, std::max(stride, dilation) - 1) : 0;
  g.input.push_back(size);
  g.weight.push_back(kernel);
  p.stride.values.push_back(stride);
  p.dilation.values.push_back(dilation);
  p.padding.low.values.push_back(low);
  p.padding.high.values.push_back(high);
  p.output_padding.values.push_back(extra);
  const Index result = p.transposed ? (size - 1) * stride + span + extra - low - high
                                    : (size + low + high - span + stride) / stride;
  g.result.push_back(result);
  const bool wraps =
      p.padding_mode == PaddingMode::reflect || p.padding_mode == PaddingMode::circular;
  return result >= 1 && (!wraps || std::max(low, high) < size);
}

enum class Kind { any, transposed, depthwise };

/// `most_work` bounds the terms of all its sums together.
inline Geometry random_geometry(Random& random, Kind kind, Index most_work = 12'000'000) {
  const bool transposed = kind == Kind::transposed;
  const bool depthwise = kind == Kind::depthwise;
  for (;;) {
    Geometry g;
    ConvParams& p = g.params;
    p.stride = p.dilation = p.output_padding = p.padding.low = p.padding.high = PerAxis(Dims{});
    p.transposed = transposed;
    p.groups = depthwise ? random.between(2, 150) : random.one_in(3) ? random.size(40) : 1;
    if (!transposed && random.one_in(2))
      p.padding_mode = static_cast<PaddingMode>(random.between(1, 3));
    const Index in = depthwise ? 1 : random.one_in(60) ? 0 : random.size(1200 / p.groups);
    const Index out = depthwise ? 1 : random.size(400 / p.groups);
    g.input = {random.size(9), p.groups * in};
    g.weight = transposed ? Dims{p.groups * in, out} : Dims{p.groups * out, in};
    g.result = {g.input[0], p.groups * out};
    const Index rank = random.between(1, 3);
    const bool pointwise = random.one_in(6);
    bool valid = true;
    for (int axis = 0; axis < rank; ++axis) {
      valid = add_axis(g, rank == 1 ? 9000 : rank == 2 ? 150 : 24, pointwise, random) && valid;
    }
    const Index taps =
        std::accumulate(g.weight.begin() + 2, g.weight.end(), Index{1}, std::multiplies());
    if (valid && g.outputs() < 300'000 && g.outputs() * (g.terms() + 4 * taps) < most_work)
      return g;
  }
}

/// Draws a 2-D layer with one input channel a group and small strides, which the other geometries
/// seldom are.
inline Geometry random_planes(Random& random, bool transposed, Index fewest_groups = 1) {
  for (;;) {
    Geometry g;
    ConvParams& p = g.params;
    p.stride = p.dilation = p.output_padding = p.padding.low = p.padding.high = PerAxis(Dims{});
    p.transposed = transposed;
    p.groups = fewest_groups - 1 + random.size(5);
    const Index filters = random.size(3);
    g.input = {random.size(2), p.groups};
    g.weight = transposed ? Dims{p.groups, filters} : Dims{p.groups * filters, 1};
    g.result = {g.input[0], p.groups * filters};
    if (add_axis(g, 40, false, random) && add_axis(g, 70, false, random) && p.dilation[0] == 1 &&
        p.stride[0] <= 2 && (transposed ? p.stride[1] == 2 : p.stride[1] <= 2) &&
        g.weight[2] * g.weight[3] < 150) {
      return g;
    }
  }
}

/// The input position that a tap meets at an output position, or -1 for a zero.
inline Index source(const Geometry& g, int axis, Index position, Index tap) {
  const ConvParams& p = g.params;
  const Index size = g.input[axis + 2];
  if (p.transposed) {
    const Index spread = position + p.padding.low[axis] - tap * p.dilation[axis];
    const bool hits = spread >= 0 && spread % p.stride[axis] == 0 && spread / p.stride[axis] < size;
    return hits ? spread / p.stride[axis] : -1;
  }
  const Index at = position * p.stride[axis] + tap * p.dilation[axis] - p.padding.low[axis];
  switch (p.padding_mode) {
    case PaddingMode::zeros: return at >= 0 && at < size ? at : -1;
    case PaddingMode::reflect: return size - 1 - std::abs(size - 1 - std::abs(at));
    case PaddingMode::replicate: return std::clamp<Index>(at, 0, size - 1);
    case PaddingMode::circular: return (at + size) % size;
  }
  return -1;
}

/// Calls visit(input, weight) with the indices of each term of one element of the result.
template <class Visit>
void for_each_term(const Geometry& g, const Dims& at, const Visit& visit) {
  const Index ins = g.input[1] / g.params.groups;
  const Index outs = g.result[1] / g.params.groups;
  Dims taps = g.weight;
  taps[0] = taps[1] = 1;
  for_each_index(taps, [&](Dims tap) {
    Dims from = at;
    for (int axis = 0; axis < g.rank(); ++axis) {
      from[axis + 2] = source(g, axis, at[axis + 2], tap[axis + 2]);
      if (from[axis + 2] < 0) return;
    }
    for (Index in = 0; in < ins; ++in) {
      from[1] = at[1] / outs * ins + in;
      tap[0] = g.params.transposed ? from[1] : at[1];
      tap[1] = g.params.transposed ? at[1] % outs : in;
      visit(from, tap);
    }
  });
}

}  // namespace faltung::test
