// The limits of the gather and depthwise kernels, and the model of how long their launches take.
#include "cuda/solvers/tiled.hpp"

#include <algorithm>
#include <cmath>

namespace faltung::cuda {
namespace {

// The model of a multiprocessor. A scheduler issues one instruction for a warp in each cycle.
constexpr double schedulers = 4;
constexpr double lanes = 32;
constexpr double issue_efficiency = 0.85;      // Barriers and dependencies waste the other cycles.
constexpr double memory_latency_cycles = 900;  // A load from global memory takes so long.
// The driver takes so many bytes of shared memory for each block.
constexpr std::size_t shared_reserve = 1024;

/// Arithmetic and memory traffic do not overlap fully. Of the shorter of the two, the first
/// fraction is always exposed. So is the second, divided by the number of blocks that share a
/// multiprocessor.
constexpr double exposed_fraction = 0.25;
constexpr double lone_exposed_fraction = 0.5;

/// Even the shortest kernel runs for so many nanoseconds, which launch_cost already includes.
constexpr double shortest_duration = 1200;

/// Returns whether all offsets fit in an int. The kernels also form offsets that they do not use,
/// which reach past the arrays by the padding, and by a tile that is at most the size of the
/// result.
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

Duration::Duration(const Gpu& gpu, const LaunchProfile& profile) {
  const auto room = static_cast<Index>((gpu.shared_bytes + shared_reserve) /
                                       (profile.shared_bytes + shared_reserve));
  const Index each = divide_up(profile.blocks, gpu.multiprocessors);
  const Index waves = divide_up(each, std::clamp<Index>(room, 1, profile.most_resident));
  const double together = static_cast<double>(each) / static_cast<double>(waves);

  // A wave is the blocks that are resident together. They fill each other's idle cycles, and the
  // more of them there are, the better they do so.
  const double busy = std::max(profile.instructions, profile.wavefronts) / issue_efficiency;
  const double alone = std::max(busy, profile.instructions * profile.cycles_alone) +
                       profile.waits * memory_latency_cycles;
  const double wave = std::max(alone, together * busy + (alone - busy) / together);
  const double cycle_time = 2 * lanes * schedulers * gpu.multiprocessors / gpu.gflops;
  const double arithmetic = static_cast<double>(waves) * wave * cycle_time;

  const double rate = streaming_efficiency * gpu.bandwidth;
  const double traffic = (profile.bytes + profile.wasted_bytes) / rate;
  bound_ = std::max(arithmetic, profile.bytes / rate);
  const double exposed = exposed_fraction + lone_exposed_fraction / together;
  total_ = std::max(arithmetic, traffic) + exposed * std::min(arithmetic, traffic);
}

double Duration::cost() const { return launch_cost + std::max(bound_ - shortest_duration, 0.0); }

double sector_waste(double run_bytes) {
  // The cache joins most of the partial sectors that neighbouring blocks leave.
  constexpr double wasted_bytes = 8;
  return wasted_bytes / run_bytes;
}

}  // namespace faltung::cuda
