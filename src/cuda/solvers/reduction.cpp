// cuda-reduction: a weight gradient as a sum over slabs of the pixels, for layers with too few
// weights to fill the tiles of a matrix product: a bias, and depthwise and thin layers.
#include "cuda/kernels/reduction.hpp"

#include <bit>
#include <cmath>
#include <cstdlib>
#include <memory>

#include "core/text.hpp"
#include "cuda/kernels/image_grid.hpp"
#include "cuda/kernels/strip.hpp"
#include "cuda/solvers/cost.hpp"
#include "cuda/solvers/offers.hpp"

namespace faltung::cuda {
namespace {

/// A layer with more weights than this is better served by a matrix product.
constexpr Index most_weights = Index{1} << 22;

/// The kernels keep positions and offsets in 32 bits, which sets this limit on both.
constexpr Index most_positions = Index{1} << 30;

constexpr int warp = 32;

/// More blocks balance the multiprocessors better, but leave the second kernel more slabs to add.
constexpr int blocks_per_multiprocessor = 8;

/// A thread sums at least so many positions. With fewer, it would spend more of its time on adding
/// its sums to those of the other threads.
constexpr Index fewest_terms = 16;

/// On full tiles the kernel reaches these fractions of the float32 peak. Indices and loads take
/// most of its instructions.
constexpr double grouped_efficiency = 0.08;
constexpr double ungrouped_efficiency = 0.13;

bool has_small_images(const ConvProblem& p) {
  double offsets = 0;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const Window& w = p.axes[axis];
    if (std::max({w.reach(w.output) + std::abs(w.pad), w.input}) >= most_positions) return false;
    offsets += real(w.input) * std::abs(real(p.input.spatial[axis]));
  }
  return offsets < real(most_positions);
}

int power_of_two_for(Index count, int limit) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<Index>(count, 1, limit))));
}

/// Returns the blocking, except for the number of slabs, which offer_reduction() chooses.
Reduction blocking_for(const ConvProblem& p) {
  Reduction r;
  const Index channels = p.groups * p.out_channels;
  const Index strip = strip_bytes / size_of(p.types.input);
  r.only_sums = p.in_channels == 1 && p.input == ImageStrides{} &&
                std::ranges::all_of(p.axes, &Window::is_identity);
  r.channels_last = channels > 1 && has_channels_last(p.output);
  r.row_positions = p.axes[2].output;
  Index channels_a_thread = Reduction::tile_channels;
  if (r.only_sums) {
    channels_a_thread = r.channels_last ? strip : 1;
    // A row that is no multiple of the strip gets one more strip, so that its inner strips can be
    // aligned.
    if (!r.channels_last)
      r.row_positions = blocks_for(r.row_positions, strip) + (r.row_positions % strip == 0 ? 0 : 1);
  } else {
    const auto tiles = [&](int rows) {
      return p.in_channels * p.axes[0].kernel * blocks_for(p.axes[1].kernel, rows) *
             blocks_for(p.axes[2].kernel, Reduction::tile_columns(rows));
    };
    r.tile_rows = tiles(1) < tiles(Reduction::square_rows) ? 1 : Reduction::square_rows;
    r.tiles = tiles(r.tile_rows);
  }
  r.positions = p.batch * p.axes[0].output * p.axes[1].output * r.row_positions;
  const Index lanes = blocks_for(channels, channels_a_thread);
  const int position_lanes = power_of_two_for(r.positions / fewest_terms, Reduction::threads);
  r.channel_lanes = power_of_two_for(
      lanes, r.channels_last ? warp : Reduction::threads / std::max(position_lanes, warp));
  r.channel_blocks = blocks_for(lanes, r.channel_lanes);
  return r;
}

double cost_of(const ConvProblem& p, const Reduction& r, const Gpu& gpu) {
  const Work work(p);
  const double blocks = real(r.tiles * r.channel_blocks);
  const double busy =
      std::min(1.0, blocks * real(r.slabs) / (Reduction::resident_blocks * gpu.multiprocessors));
  const double tile = Reduction::tile_channels * r.tile_taps();
  const double first = r.only_sums
                           ? kernel_cost(gpu, work.sums / busy)
                           : kernel_cost(gpu, (work.input + work.sums) / busy,
                                         blocks * r.channel_lanes * tile * real(r.positions) / busy,
                                         p.groups == 1 ? ungrouped_efficiency : grouped_efficiency);
  if (r.slabs == 1) return first;
  return first + kernel_cost(gpu, 2 * sizeof(float) * real(r.slabs * p.weight_count()));
}

std::size_t workspace_of(const ConvProblem& p, const Reduction& r) {
  return r.slabs == 1 ? 0 : sizeof(float) * r.slabs * p.weight_count();
}

class ReductionPlan final : public Plan {
 public:
  ReductionPlan(const ConvProblem& p, const Reduction& r) : p_(p), r_(r) {
    summary_.workspace_bytes = workspace_of(p, r);
  }

  std::string describe() const override {
    const std::string kind = r_.only_sums ? "sums of channels"
                                          : concat("tiles of ", r_.tile_rows, "x",
                                                   Reduction::tile_columns(r_.tile_rows), " taps");
    return concat(kind, "; threads along ", r_.channels_last ? "channels" : "rows", "; ", r_.slabs,
                  r_.slabs == 1 ? " slab" : " slabs");
  }

  void run(const Operands& operands, const Context& context) const override {
    launch_reduction(p_, r_, operands, reinterpret_cast<float*>(context.workspace.data()),
                     context.stream);
  }

 private:
  ConvProblem p_;
  Reduction r_;
};

}  // namespace

Offer offer_reduction(const ConvProblem& p, const BidRequest& request) {
  const Gpu& gpu = *request.resources.gpu;
  if (p.weight_count() > most_weights)
    return Refusal{concat("needs at most ", most_weights, " weights")};
  Reduction r = blocking_for(p);
  if (r.positions > most_positions || !(r.only_sums || has_small_images(p)))
    return Refusal{"needs positions and offsets below 2^30"};

  const Index terms = blocks_for(r.positions, r.position_lanes());
  const Index for_accuracy =
      r.only_sums ? 1 : blocks_for(terms, Reduction::round_terms * Reduction::round_terms);
  const Index for_speed =
      Index{blocks_per_multiprocessor} * gpu.multiprocessors / (r.tiles * r.channel_blocks);
  const auto within_limit =
      static_cast<Index>(request.resources.workspace_limit / sizeof(float)) / p.weight_count();
  Reduction sliced = r;
  r.slabs = for_accuracy;
  sliced.slabs = std::max(for_accuracy, std::min({for_speed, terms / fewest_terms, within_limit}));
  if (cost_of(p, sliced, gpu) < cost_of(p, r, gpu)) r = sliced;
  return Bid{cost_of(p, r, gpu), workspace_of(p, r),
             [p, r] { return std::make_shared<ReductionPlan>(p, r); }};
}

}  // namespace faltung::cuda
