#include "solvers/transform/fft_tiling.hpp"

#include <bit>
#include <cmath>
#include <vector>

namespace faltung {
namespace {

/// The rows and columns of a tile fill whole vectors on any CPU.
constexpr Index shortest = 16;
constexpr Index largest_tile = Index{1} << 24;

/// The input under one pooled output.
Index least_length(const ConvProblem& p, int axis) {
  return p.axes[axis].reach(std::min(p.pool[axis].kernel, p.pool[axis].input));
}

std::vector<Index> options_for(const ConvProblem& p, int axis, Index least) {
  const Index whole = p.axes[axis].reach(p.axes[axis].output);
  const Index first =
      std::max(least, static_cast<Index>(std::bit_ceil<std::uint64_t>(least_length(p, axis))));
  std::vector<Index> lengths;
  for (Index length = first; length <= std::min(16 * first, largest_tile); length *= 2) {
    lengths.push_back(length);
    if (length >= whole) break;
  }
  return lengths;
}

bool has_one_axis(const ConvProblem& p) { return p.axes[1] == Window{} && p.axes[0] == Window{}; }

}  // namespace

FftTiling::FftTiling(const ConvProblem& p, const Machine& machine, const Extent& tile)
    : lengths(tile),
      size(tile[0] * tile[1] * tile[2]),
      rows(tile[1]),
      columns(tile[2]),
      folded(has_one_axis(p)) {
  if (folded) {
    rows = Index{1} << std::countr_zero<std::uint64_t>(size) / 2;
    columns = size / rows;
  }
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const Window& pool = p.pool[axis];
    const Index valid = (lengths[axis] - p.axes[axis].span()) / p.axes[axis].stride + 1;
    boxes[axis] = Blocks(
        pool.output, valid >= pool.input ? pool.output : (valid - pool.kernel) / pool.stride + 1);
    sums[axis] = std::min(pool.input, pool.reach(boxes[axis].size));
    tiles *= boxes[axis].count;
  }
  part = size +
         machine.whole_lines(1) * 5;  // An odd number of lines, to spread over the cache's sets.
  const Index room = std::min(machine.l2 * 3 / 4, machine.workspace) / (2 * part);
  outs = Blocks(p.out_channels, std::max<Index>(room - 2, p.in_channels > 1 ? 4 : 1));
  staged = p.pooled() || converts(p) || !is_contiguous(sums[2], p.output.spatial[2]);
  weights = p.groups * p.out_channels * p.in_channels * 2 * size;

  // All for one pair of vectors, real and imaginary.
  const double vectors = real(size) / real(machine.lanes);
  const double overflow = real(4 * part) / real(machine.l2);
  const double crowding = overflow > 1            ? 2.5 + std::log2(overflow)
                          : 4 * part > machine.l1 ? 1.3
                                                  : 1;
  const double transform =
      crowding * vectors * (1.6 * std::log2(real(size)) + (folded ? 16 : 12)) + 500;
  const auto move = [&](const ImageStrides& strides, Index stride) {
    const Move how = move_for(strides.spatial[2] * stride, 0);
    return 2 * machine.copy_cycles(how, size / lengths[2], lengths[2] / stride) *
               (how == Move::elements ? 2 : 1) +
           600;
  };
  const double products =
      machine.while_streaming(5 * vectors * real(outs.size), 2 * size * outs.size, weights);
  const double task = real(p.in_channels) * (move(p.input, 1) + transform + products) +
                      real(outs.size) * (transform + move(p.output, p.axes[2].stride));
  cycles = real(p.batch * p.groups * pairs()) * outs.share() * (task + task_overhead);
  if (!p.prepared) {
    cycles += real(weights) / real(2 * size) * (transform + real(p.taps())) +
              machine.while_streaming(0, 2 * weights, weights);
  }
}

std::optional<FftTiling> FftTiling::choose(const ConvProblem& p, const Machine& machine) {
  const auto rank = [&](const FftTiling& t) {
    return std::pair(t.scratch() + (p.prepared ? 0 : t.weights) > machine.workspace, t.cycles);
  };
  const bool one_axis = has_one_axis(p);
  std::optional<FftTiling> best;
  for (const Index z : options_for(p, 0, 1)) {
    for (const Index y : options_for(p, 1, one_axis ? 1 : shortest)) {
      for (const Index x : options_for(p, 2, one_axis ? shortest * shortest : shortest)) {
        const double filters = real(p.groups * p.out_channels * p.in_channels);
        if (z * y > largest_tile / x || filters * real(z * y * x) > 0x1p50) continue;
        const FftTiling tiling(p, machine, {z, y, x});
        if (!best || rank(tiling) < rank(*best)) best = tiling;
      }
    }
  }
  return best;
}

}  // namespace faltung
