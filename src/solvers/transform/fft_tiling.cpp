// Chooses the tiles of an FFT convolution, and estimates its cycles.
#include "solvers/transform/fft_tiling.hpp"

#include <bit>
#include <cmath>
#include <vector>

#include "solvers/output_stage.hpp"

namespace faltung {
namespace {

/// With at least this length, the rows and columns of a tile fill whole vectors on any CPU.
constexpr Index shortest = 16;
constexpr Index largest_tile = Index{1} << 24;

/// Returns the length of the input under one pooled output.
Index least_length(const ConvProblem& p, int axis) {
  return p.axes[axis].reach(std::min(p.pool[axis].kernel, p.pool[axis].input));
}

/// Returns the lengths of a tile that are worth trying along an axis.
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

FftTiling::FftTiling(const ConvProblem& p, const Machine& machine, const Extent& tile,
                     Index most_outs)
    : lengths(tile),
      size(tile[0] * tile[1] * tile[2]),
      rows(tile[1]),
      columns(tile[2]),
      folded(has_one_axis(p)) {
  if (folded) {
    rows = folded_rows(size);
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
  // An odd number of cache lines between the arrays spreads them over the sets of the cache.
  part_stride = size + 5 * machine.line;
  // So many complex arrays fit in L2 and the workspace. The tile and its spectrum take two.
  const Index room = std::min(machine.l2 * 3 / 4, machine.workspace / 2) / (2 * part_stride);
  outs = Blocks(p.out_channels,
                std::min(most_outs, std::max<Index>(room - 2, p.in_channels > 1 ? 4 : 1)));
  staged = must_stage_output(p) || !is_contiguous(sums[2], p.output.spatial[2]);
  const Index filters = p.groups * p.out_channels * p.in_channels;
  spectra_size = filters * 2 * size;
  weights = spectra_size + filters * filter_stats_size;
  input_stats_size = 2 * p.in_channels;

  tasks_ = p.groups * outs.count * p.batch * pairs();

  // The FFT's rates are for one pair of vectors, real and imaginary.
  const Rates& rates = machine.rates;
  const double vectors = machine.passes * real(size) / real(machine.lanes);
  const double overflow = real(4 * part_stride) / real(machine.l2);
  const double crowding = 1 + rates.fft_near * miss_share(machine.l1, real(4 * part_stride)) +
                          (overflow > 0.5 ? rates.fft_far * std::log2(2 * overflow) : 0);
  const int levels = std::countr_zero<std::uint64_t>(size);
  const double transform =
      crowding * vectors *
          (rates.fft_level * levels + rates.fft_vector + (folded ? rates.fft_folded_vector : 0)) +
      rates.fft_transform;
  // This gives the cycles to copy both tiles of a task, of which the `used` part is not padding.
  const auto move = [&](Index step, const Extent& used, auto traffic) {
    const Index runs = used[0] * used[1];
    const Runs touched =
        std::abs(step) > 1 ? Runs{real(runs * used[2]), 1, step}
                           : Runs{real(runs), used[2], tiles > 1 ? 2 * used[2] + machine.line : 0};
    return (tiles > 1 ? 2 : 1) * (machine.copy_cycles(move_for(step, 0), runs, used[2]) +
                                  (machine.*traffic)(touched)) +
           rates.fft_tile;
  };
  Extent read;
  for (int axis = 0; axis < spatial_axes; ++axis)
    read[axis] = std::min(lengths[axis], p.axes[axis].input);
  const double gathering = move(p.input.spatial[2], read, &Machine::read_cycles);
  const double storing =
      move(p.output.spatial[2], sums, &Machine::write_cycles) +
      (p.axes[2].stride > 1
           ? 2 * machine.copy_cycles(move_for(p.axes[2].stride, 0), sums[0] * sums[1], sums[2])
           : 0);
  const double products = machine.roofline_cycles(rates.fft_product * vectors * real(outs.size),
                                                  2 * size * outs.size, weights);
  task_cycles_ = real(p.in_channels) * (gathering + transform + products) +
                 real(outs.size) * (transform + storing) + rates.task;
  cycles = real(p.batch * p.groups * pairs()) * outs.fractional_count() * task_cycles_;
  cost = cycles +
         rates.fft_lone * std::max(0.0, cycles - 2 * Machine::least_shared_cycles) / real(tasks_);
  if (!p.prepared) {
    const double preparing =
        real(filters) * (rates.fft_weight * transform + rates.element * real(p.taps()));
    cycles += preparing;
    cost += machine.cost_as_part(preparing);
  } else {
    cost += machine.keeping_cycles(real(weights));
  }
  cost *= machine.crowding(p.prepared ? 0 : weights, scratch());
}

double FftTiling::least_cycles(const ConvProblem& p, const Machine& machine) {
  const Rates& rates = machine.rates;
  // Two real tiles share one transform, and the smallest transform has 8 levels of butterflies.
  double vectors = machine.passes * real(p.batch * p.groups) / real(2 * machine.lanes);
  for (int axis = 0; axis < spatial_axes; ++axis)
    vectors *= real((p.pool[axis].output - 1) * p.axes[axis].stride + 1);
  const double transform = 8 * rates.fft_level + rates.fft_vector;
  const auto filters = real(p.in_channels * p.out_channels);
  const double spectra =
      p.prepared ? 0
                 : machine.passes * real(p.groups * shortest * shortest / machine.lanes) * filters;
  return vectors *
             (filters * rates.fft_product + real(p.in_channels + p.out_channels) * transform) +
         spectra * rates.fft_weight * transform;
}

std::optional<FftTiling> FftTiling::choose(const ConvProblem& p, const Machine& machine) {
  const auto rank = [&](const FftTiling& t) {
    return std::pair(t.scratch() + (p.prepared ? 0 : t.weights) > machine.workspace, t.cost);
  };
  const bool one_axis = has_one_axis(p);
  std::optional<FftTiling> best;
  const std::vector<Index> heights = options_for(p, 1, one_axis ? 1 : shortest);
  const std::vector<Index> widths = options_for(p, 2, one_axis ? shortest * shortest : shortest);
  for (const Index z : options_for(p, 0, 1)) {
    for (const Index y : heights) {
      for (const Index x : widths) {
        const double filters = real(p.groups * p.out_channels * p.in_channels);
        if (z * y > largest_tile / x || filters * real(z * y * x) > 0x1p50) continue;
        const FftTiling tiling(p, machine, {z, y, x}, p.out_channels);
        if (!best || rank(tiling) < rank(*best)) best = tiling;
      }
    }
  }
  return best;
}

}  // namespace faltung
