#include "cuda/solvers/tiled.hpp"

#include <algorithm>
#include <cmath>

namespace faltung::cuda {
namespace {

// A multiprocessor, in turns of a scheduler: the time in which it issues one multiply-add.
constexpr double schedulers = 4;
constexpr double lanes = 32;
constexpr double issue_share = 0.85;          // What barriers and dependencies leave of the turns.
constexpr double wait_turns = 900;            // For global memory.
constexpr std::size_t shared_reserve = 1024;  // That the driver takes for each block.

/// Of the shorter of arithmetic and traffic, what does not overlap with the longer: some always,
/// and more that the blocks on a multiprocessor divide among them.
constexpr double exposed_share = 0.25;
constexpr double lone_exposed_share = 0.5;

/// What even the shortest kernel spends running, which launch_cost includes.
constexpr double shortest_duration = 1200;

/// Offsets are ints, and those that a kernel forms and does not use reach past the arrays: by the
/// padding, and by a tile that is at most the size of the result.
bool offsets_fit(const ConvProblem& p) {
  constexpr double most = 0x1p31 - 0x1p20;
  const auto real = [](Index count) { return std::abs(static_cast<double>(count)); };
  const auto span = [&](const ImageStrides& strides, Index outer, Index channels,
                        const auto& size_of_axis) {
    double sum = real(strides.outer) * real(outer) + real(strides.channel) * real(channels);
    for (int axis = 0; axis < spatial_axes; ++axis) {
      sum += std::max(real(strides.spatial[axis]), 1.0) * size_of_axis(p.axes[axis]);
    }
    return sum;
  };
  const bool forward = p.pass == Pass::forward;
  const auto covered = [&](const Window& w) {
    const double strided = real(forward ? w.output : w.input) * real(w.stride);
    return std::max({strided, real(w.input), real(w.output)}) + real(w.kernel) * real(w.dilation) +
           real(w.pad);
  };
  const auto taps = [&](const Window& w) { return real(w.kernel); };
  const auto outputs = [&](const Window& w) { return real(w.output) + 2 * real(w.stride); };
  const Index ins = p.groups * p.in_channels;
  const Index outs = p.groups * p.out_channels;
  const Work work(p);
  return 2 * std::max({span(p.input, p.batch, ins, covered),
                       span(p.residual, p.batch, outs, outputs),
                       span(p.output, p.batch, outs, outputs),
                       span(p.weight, forward ? p.out_channels : p.in_channels,
                            forward ? p.in_channels : p.out_channels, taps) +
                           real(p.groups) * real(p.weight_group),
                       std::max(work.sums, work.weight) / real(size_of(p.types.input))}) <
         most;
}

}  // namespace

std::optional<Refusal> refusal_of_tiled(const ConvProblem& p) {
  if (p.padding_mode != PaddingMode::zeros) return Refusal{"pads only with zeros"};
  const auto is_huge = [](const Window& w) { return std::max(w.kernel, w.stride) > 1 << 8; };
  if (std::ranges::any_of(p.pool, is_huge)) return Refusal{"needs a pool of at most 256"};
  if (!offsets_fit(p)) return Refusal{"needs arrays that span fewer than 2^30 elements"};
  return std::nullopt;
}

Duration::Duration(const Gpu& gpu, const Load& load) {
  const auto room = static_cast<Index>((gpu.shared_bytes + shared_reserve) /
                                       (load.shared_bytes + shared_reserve));
  const Index each = count_of(load.blocks, gpu.multiprocessors);
  const Index waves = count_of(each, std::clamp<Index>(room, 1, load.most_resident));
  const double together = static_cast<double>(each) / static_cast<double>(waves);

  // The blocks of a wave fill each other's idle turns, the more of them the better.
  const double busy = std::max(load.instructions, load.wavefronts) / issue_share;
  const double alone =
      std::max(busy, load.instructions * load.lone_turns) + load.waits * wait_turns;
  const double wave = std::max(alone, together * busy + (alone - busy) / together);
  const double turn = 2 * lanes * schedulers * gpu.multiprocessors / gpu.gflops;
  const double arithmetic = static_cast<double>(waves) * wave * turn;

  const double rate = streaming_share * gpu.bandwidth;
  const double traffic = (load.bytes + load.wasted_bytes) / rate;
  bound_ = std::max(arithmetic, load.bytes / rate);
  const double exposed = exposed_share + lone_exposed_share / together;
  total_ = std::max(arithmetic, traffic) + exposed * std::min(arithmetic, traffic);
}

double Duration::cost() const { return launch_cost + std::max(bound_ - shortest_duration, 0.0); }

double sector_waste(double run_bytes) {
  // The cache joins most of the partial sectors that neighbouring blocks leave.
  constexpr double wasted_bytes = 8;
  return wasted_bytes / run_bytes;
}

}  // namespace faltung::cuda
