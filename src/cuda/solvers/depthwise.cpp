// cuda-depthwise: convolutions with one input channel a group, transposed or not. It reduces them
// to one launch of the depthwise kernel, and searches greedily for that kernel's tile. The tile
// grows from one strip, each time along the axis where that helps most: small maps get several
// channels a block, and large kernels get tiles that are large beside their halos.
#include "cuda/kernels/depthwise.hpp"

#include <algorithm>
#include <bit>
#include <memory>

#include "core/text.hpp"
#include "cuda/solvers/offers.hpp"
#include "cuda/solvers/tiled.hpp"

namespace faltung::cuda {
namespace {

constexpr int threads = DepthwiseTiling::threads;
constexpr int strip = DepthwiseTiling::strip;

/// A tile has at most so many sums. By then a block has long since repaid its set-up.
constexpr int most_sums = 64 * threads;

/// The first tile is widened to so many contiguous elements. More are copied in fewer transactions;
/// fewer leave room for a large window.
constexpr int least_run = 16;

class DepthwisePlan final : public Plan {
 public:
  DepthwisePlan(const ConvProblem& problem, const DepthwiseTiling& tiling)
      : problem_(problem), tiling_(tiling) {}

  std::string describe() const override {
    const Box& tile = tiling_.tile();
    return concat("tiles of ", tile[0], " channels x ", join(std::span(tile).subspan(1), "x"), ", ",
                  tiling_.rounds, " channels a thread");
  }

  void run(const Operands& operands, const Context& context) const override {
    launch_depthwise(problem_, tiling_, operands, context.stream);
  }

 private:
  ConvProblem problem_;
  DepthwiseTiling tiling_;
};

/// Counts a loop that a block's threads share, with so many instructions for each item.
void add_loop(LaunchProfile& profile, int items, double instructions) {
  profile.instructions += static_cast<double>(divide_up(items, threads)) * instructions;
}

/// Counts a copy between global and shared memory. Returns how many elements each thread copies.
double add_copy(LaunchProfile& profile, const SharedBox& box, bool channels_last,
                double for_each_element) {
  const int length = box.size[box.walked_axis(channels_last)];
  const int lines = volume(box.size) / length;
  add_loop(profile, lines, 80 + for_each_element * length);
  // One access by a warp touches so many contiguous runs.
  const double runs = 1 + 32.0 / box.size[channels_last ? 0 : 3];
  profile.wavefronts += volume(box.size) / 32.0 * (runs + (channels_last ? 4 : 1));
  return static_cast<double>(divide_up(lines, threads) * length);
}

/// Returns the work of a launch. The plain numbers are counts of instructions and of accesses to
/// shared memory in the kernel's machine code, and must follow any change to the kernel.
LaunchProfile profile_of(const ConvProblem& p, const DepthwiseTiling& tiling) {
  const auto real = [](Index count) { return static_cast<double>(count); };
  const bool is_float32 = p.types.input == DType::float32;
  constexpr int resident_blocks = 9;  // The kernel's registers allow so many on a multiprocessor.
  constexpr double set_up_instructions = 220;
  constexpr double instructions_a_weight = 70;
  const Box& tile = tiling.tile();
  LaunchProfile profile = {.blocks = tiling.blocks(p),
                           .most_resident = resident_blocks,
                           .shared_bytes = tiling.shared_bytes()};
  add_loop(profile, threads, set_up_instructions);
  add_loop(profile, tile[0] * static_cast<int>(p.taps()), instructions_a_weight);
  const double fetches =
      add_copy(profile, tiling.patch, tiling.input_channels_last, is_float32 ? 9 : 12);
  add_copy(profile, tiling.sums, tiling.output_channels_last, p.epilogue.residual ? 16 : 8);
  if (!is_float32) profile.waits = 1 + fetches / DepthwiseTiling::fetch_batch;

  const Window x = as_forward(p, 2);
  const double rows = real(p.axes[0].kernel * p.axes[1].kernel * std::min(x.stride, x.kernel));
  const double instructions = 70 + strip * real(p.taps()) + rows * (8 + 2.5 * tiling.phase_quads);
  const int strips = volume(tiling.round());
  add_loop(profile, strips, 70 + tiling.rounds * instructions);
  const double conflicts = tile[2] < 8 || as_forward(p, 1).stride % 2 == 0 ? 2 : 1;
  profile.wavefronts += real(divide_up(strips, 32) * tiling.rounds) * rows *
                        (4 * conflicts * (2 + tiling.phase_quads) + 2 * tiling.phase_quads);

  const auto waste = [&](const Box& box, Index row, bool channels_last) {
    const bool whole = channels_last ? box[0] >= p.groups : box[3] >= row;
    return whole ? 0 : sector_waste(real(size_of(p.types.input) * box[channels_last ? 0 : 3]));
  };
  const Work work(p);
  const double results = work.sums * (p.epilogue.residual ? 2 : 1);
  profile.bytes = work.input + results;
  profile.wasted_bytes =
      work.input * waste(tiling.patch.size, x.input, tiling.input_channels_last) +
      results * waste(tile, x.output, tiling.output_channels_last);
  return profile;
}

struct Candidate {
  DepthwiseTiling tiling;
  Duration time;
};

/// Returns the tile with its best number of rounds. The time is infinite if the tile does not fit.
Candidate candidate(const ConvProblem& p, const Box& tile, const Gpu& gpu) {
  // The layout is computed in ints, so a tile that could overflow them is rejected first.
  constexpr double far_too_many = 1 << 24;
  const Window x = as_forward(p, 2);
  double floats = static_cast<double>(x.stride * x.dilation) * tile[0];
  for (int axis = 0; axis < spatial_axes; ++axis) {
    floats *= static_cast<double>(as_forward(p, axis).reach(tile[axis + 1]));
  }
  if (volume(tile) > most_sums || floats > far_too_many) return {};

  Candidate best;
  DepthwiseTiling tiling(p, tile);
  if (tiling.shared_bytes() > gpu.shared_bytes) return {};
  for (; tile[0] % tiling.rounds == 0; tiling.rounds *= 2) {
    const Duration time(gpu, profile_of(p, tiling));
    if (time.beats(best.time)) best = {tiling, time};
    if (volume(tiling.round()) <= threads / 2) break;
  }
  return best;
}

/// Returns the next larger size for one axis of a tile. Rows hold whole strips; channels come in
/// powers of two, to be shared out in rounds; and the other axes are cut into equal parts.
int grown(const ConvProblem& p, const Box& tile, int axis) {
  if (axis == 0) return tile[0] < p.groups ? 2 * tile[0] : tile[0];
  const Window w = as_forward(p, axis - 1);
  const Index unit = axis == spatial_axes ? strip * w.dilation : 1;
  const Index units = divide_up(w.output, unit);
  const Index parts = divide_up(divide_up(units, divide_up(tile[axis], unit)), 2);
  return static_cast<int>(std::min({divide_up(units, parts) * unit, w.output, Index{most_sums}}));
}

/// Returns the tile at which the search starts. If there is room, it is wide along the axis on
/// which the output is contiguous.
Candidate first_candidate(const ConvProblem& p, const Gpu& gpu) {
  Box tile = {1, 1, 1, static_cast<int>(std::min<Index>(strip, p.axes[2].output))};
  Candidate first = candidate(p, tile, gpu);
  const int axis = first.tiling.output_channels_last ? 0 : spatial_axes;
  while (tile[axis] < least_run && grown(p, tile, axis) > tile[axis]) {
    tile[axis] = grown(p, tile, axis);
    const Candidate wider = candidate(p, tile, gpu);
    if (wider.tiling.shared_bytes() > gpu.shared_bytes / 4 || !wider.time.is_known()) break;
    first = wider;
  }
  return first;
}

Candidate search(const ConvProblem& p, const Gpu& gpu) {
  Candidate best = first_candidate(p, gpu);
  for (Candidate present = best; present.time.is_known();) {
    if (present.time.beats(best.time)) best = present;
    const Box from = present.tiling.tile();
    present = {};
    for (int axis = spatial_axes; axis >= 0; --axis) {
      Box tile = from;
      tile[axis] = grown(p, from, axis);
      if (tile[axis] <= from[axis]) continue;
      const Candidate next = candidate(p, tile, gpu);
      if (next.time.beats(present.time)) present = next;
    }
  }
  return best;
}

}  // namespace

Offer offer_depthwise(const ConvProblem& p, const BidRequest& request) {
  if (p.in_channels != 1) return Refusal{"needs one input channel a group"};
  if (p.pooled()) return Refusal{"cannot pool"};
  if (const auto refusal = refusal_of_tiled(p)) return *refusal;
  const auto is_uneven = [](const Window& w) {
    return !std::has_single_bit<std::uint64_t>(w.stride);
  };
  if (p.pass != Pass::forward && std::ranges::any_of(p.axes, is_uneven)) {
    return Refusal{"needs a transposed stride that is a power of two"};
  }
  if (const Window x = as_forward(p, 2); x.stride > 1 && x.dilation > 1) {
    return Refusal{"cannot both stride and dilate the last axis"};
  }
  const Candidate best = search(p, *request.resources.gpu);
  if (!best.time.is_known()) return Refusal{"needs a window that fits in shared memory"};
  return Bid{.cost = best.time.cost(), .build = [p, tiling = best.tiling] {
               return std::make_shared<DepthwisePlan>(p, tiling);
             }};
}

}  // namespace faltung::cuda
