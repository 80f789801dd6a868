// Chooses the tiling of the gather kernel. It tries each tile width and each shape of a block, and
// bids the one that the model of tiled.hpp finds fastest. kernels/gather.hpp explains the terms.
#include "cuda/solvers/gather.hpp"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <tuple>

#include "core/text.hpp"
#include "cuda/kernels/gather.hpp"
#include "cuda/solvers/tiled.hpp"

namespace faltung::cuda {
namespace {

/// A block's matrices take about so much shared memory. More saves barriers; less lets more blocks
/// hide each other's waits.
constexpr int matrix_bytes = 32 << 10;

class GatherPlan final : public Plan {
 public:
  GatherPlan(const ConvProblem& problem, const GatherTiling& tiling)
      : problem_(problem), tiling_(tiling) {}

  std::string describe() const override {
    return concat("blocks of ", tiling_.block_cells(), " cells x ", tiling_.block_filters(),
                  " filters, ", GatherTiling::rows, "x", tiling_.columns, " sums a thread, ",
                  tiling_.depth, " terms at a time, stores of ", tiling_.run);
  }

  void run(const Operands& operands, const Context& context) const override {
    launch_gather(problem_, tiling_, operands, context.stream);
  }

 private:
  ConvProblem problem_;
  GatherTiling tiling_;
};

/// How the columns of the product lie in the output array.
struct Columns {
  Index contiguous = 1;  ///< So many consecutive columns are adjacent in memory.
  /// A run of columns whose length divides this number is aligned, and is either all inside the
  /// result or all outside.
  Index aligned = 0;
};

Columns columns_of(const ConvProblem& p, const GatherTiling& tiling) {
  Columns found;
  bool open = true;
  const auto add = [&](Index size, Index stride, bool counts_columns) {
    if (size == 1) return;
    if (counts_columns && open && stride == found.contiguous) {
      found.contiguous *= size;
      return;
    }
    open = open && !counts_columns;
    found.aligned = std::gcd(found.aligned, stride);
  };
  const bool filters = tiling.filters_are_columns;
  if (!tiling.channels_first) add(p.out_channels, p.output.channel, filters);
  for (int at = spatial_axes - 1; at >= 0; --at) {
    const CellAxis axis(p, at);
    const Index stride = p.output.spatial[at];
    add(axis.phases, stride, filters);
    add(axis.cells, axis.phases * stride, !filters);
    if (axis.phases > 1) {
      found.aligned = std::gcd(found.aligned, std::gcd(axis.crop, p.axes[at].output) * stride);
      open = false;  // Whatever its stride, the next axis may be cut elsewhere.
    }
  }
  if (tiling.channels_first) add(p.out_channels, p.output.channel, filters);
  add(p.batch, p.output.outer, !filters);
  add(p.groups, p.out_channels * p.output.channel, false);
  found.aligned = std::gcd(found.aligned, found.contiguous);
  return found;
}

/// Returns how many terms are gathered at a time: all if they fit, or else equal parts that fit in
/// two buffers.
int depth_of(const GatherSizes& sizes, const GatherTiling& tiling) {
  const Index room = matrix_bytes / (static_cast<Index>(sizeof(float)) * tiling.lines());
  if (sizes.terms <= std::min<Index>(room, GatherTiling::most_depth)) {
    return static_cast<int>(sizes.terms);
  }
  const Index most = std::clamp<Index>(room / 8 * 4, 4, GatherTiling::most_depth);
  return static_cast<int>(4 * divide_up(divide_up(sizes.terms, divide_up(sizes.terms, most)), 4));
}

/// Returns the work of a launch. The plain numbers are counts of instructions and of accesses to
/// shared memory in the kernel's machine code, and must follow any change to the kernel.
LaunchProfile profile_of(const ConvProblem& p, const GatherSizes& sizes, const GatherTiling& tiling,
                         const Columns& columns) {
  const auto real = [](Index count) { return static_cast<double>(count); };
  constexpr double warps = GatherTiling::threads / 32.0;
  const bool is_float32 = p.types.input == DType::float32;
  const double sums = GatherTiling::rows * tiling.columns;
  const double quads = (GatherTiling::rows + tiling.columns) / 4.0;
  const double terms = real(sizes.terms);
  const double parts = real(divide_up(sizes.terms, tiling.depth));
  const double taps = real(sizes.pool_taps);
  const double cells = tiling.block_cells() / real(GatherTiling::threads);
  const double filters = tiling.block_filters() / real(GatherTiling::threads);

  // These count the instructions of one thread, at one position of the pool's window.
  const double fetch = is_float32 ? 7 : 11;
  const double listing = 150 + 90 * cells + 80 * parts;
  const double fetching = terms * (cells * (fetch + (sizes.padded ? 6 : 0)) +
                                   filters * fetch / (parts > 1 ? 1 : taps)) +
                          20 * parts * (cells + 4 * filters);
  const double summing = (terms + 1) * (sums + quads + 2);
  const double finishing = sums * (1 + (taps > 1 ? 1.5 : 0) + (p.epilogue.residual ? 6 : 0));
  const double storing = sums * (4.0 / tiling.run + (is_float32 ? 0 : 1));
  const double each = taps * (listing + fetching + summing + finishing) + storing + 100 * filters;

  const Work work(p);
  const double stored_bytes =
      real(size_of(p.types.input) * std::min<Index>(columns.contiguous, tiling.lanes * tiling.run));
  const double batches = is_float32 ? 1
                                    : parts * std::max(1.0, cells) +
                                          terms * (cells + filters) / GatherTiling::fetch_batch;
  return {.blocks = p.groups * tiling.blocks(sizes),
          .most_resident = tiling.columns == 8 ? 4 : 6,
          .shared_bytes = tiling.shared_bytes(sizes),
          .instructions = each,
          .cycles_alone = 1.3,  // Its multiply-adds do not wait for each other.
          .wavefronts = warps * taps * terms * (3 * quads + 4 * (cells + filters)),
          .waits = taps * batches,
          .bytes = work.input + work.weight + (p.epilogue.residual ? work.sums : 0) + work.output,
          .wasted_bytes = work.output * sector_waste(stored_bytes)};
}

/// Returns a tiling whose columns run along the output's axis with the smallest stride.
GatherTiling oriented(const ConvProblem& p) {
  const Index along = std::abs(p.output.spatial[2]);
  const bool channels_last =
      p.out_channels > 1 && (along == 0 || std::abs(p.output.channel) < along);
  return {.filters_are_columns = channels_last || CellAxis(p, 2).phases > 1,
          .channels_first = !channels_last};
}

}  // namespace

Offer offer_gather(const ConvProblem& p, const Resources& resources) {
  if (const auto refusal = refusal_of_tiled(p)) return *refusal;
  const GatherSizes sizes(p);
  GatherTiling tiling = oriented(p);
  const Columns columns = columns_of(p, tiling);
  const Index longest_run = std::gcd(columns.aligned, resources.alignment / size_of(p.types.input));

  GatherTiling best;
  Duration least;
  for (const int width : {4, 8}) {
    tiling.columns = width;
    tiling.run = static_cast<int>(std::gcd(longest_run, width));
    for (tiling.lanes = 1; tiling.lanes <= GatherTiling::threads; tiling.lanes *= 2) {
      tiling.depth = depth_of(sizes, tiling);
      if (tiling.shared_bytes(sizes) > resources.gpu->shared_bytes) continue;
      const Duration time(*resources.gpu, profile_of(p, sizes, tiling, columns));
      if (time.beats(least)) std::tie(least, best) = std::tie(time, tiling);
    }
  }
  if (!least.is_known()) return Refusal{"needs more shared memory than this GPU has"};
  return Bid{.cost = least.cost(),
             .build = [p, best] { return std::make_shared<GatherPlan>(p, best); }};
}

}  // namespace faltung::cuda
