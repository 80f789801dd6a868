// winograd, for integers: F(4x4, 3x3) on terms of 16 bits. It takes a quarter of the
// multiplications, and is exact; kernels/cells/winograd.hpp says why.
#include "core/text.hpp"
#include "solvers/cells/plan.hpp"

namespace faltung {
namespace {

constexpr Index tile_side = IntegerTile::outputs;
constexpr Index tile_points = Index{IntegerTile::points} * IntegerTile::points;

/// So many tiles are multiplied at a time.
constexpr Index bundled_tiles = 18;

/// Returns the chunks of the channels, whose sums are transformed back apart.
Blocks channel_chunks(const ConvProblem& p) {
  return {round_up(p.in_channels, 2), IntegerTile::most_channels, 2};
}

BoxSizes tiles_in(const BoxSizes& box) {
  return {box[0], box[1], ceil_div(box[2], tile_side), ceil_div(box[3], tile_side)};
}

/// The scratch of a task: the sums of a row of tiles, the points of the sums and of the input, and
/// the patch.
struct TileScratch {
  Recoding recoding;
  Index tiles;
  CellPatch patch;
  Index tile_step;   ///< The points of two tiles' inputs lie so many terms apart.
  Index point_step;  ///< Two points of one tile's input lie so many terms apart.
  Index sum_step;    ///< Two points of one tile's sums lie so many cells apart.
  Index sums_at;
  Index points_at;
  Index patch_at;

  TileScratch(const ConvProblem& p, const CellSet& set, const BoxSizes& box)
      : recoding(p.types.input, 1, false),
        tiles(pixels_in(tiles_in(box))),
        patch(p, p.in_channels,
              {box[0], box[1], round_up(box[2], tile_side), round_up(box[3], tile_side)}, recoding),
        tile_step(round_up(p.in_channels, 32)),
        point_step(tiles * tile_step | 32),
        sum_step(bundled_tiles * set.nr + 16),
        sums_at(tile_side * tile_side * bundled_tiles * set.nr * Index{sizeof(Cell)}),
        points_at(sums_at + channel_chunks(p).count * tile_points * sum_step * Index{sizeof(Cell)}),
        patch_at(points_at + tile_points * point_step * 2) {}
};

CellBlocking block_tiles(const CellLayer& layer, const CellKernel& kernel, const Machine& machine,
                         const CellLimits& limits) {
  const ConvProblem& p = layer.p;
  const CellSet& set = *machine.resources.kernels->cells;
  // The limit counts tiles.
  const BoxSizes lengths = layer.pixels();
  Boxes boxes(tiles_in(lengths), limits.pixels);
  for (const int axis : {2, 3}) {
    boxes[axis].total = lengths[axis];
    boxes[axis].size = std::min(boxes[axis].size * tile_side, lengths[axis]);
  }
  const Blocks chunks = channel_chunks(p);
  CellBlocking b(layer, machine, boxes, Blocks(layer.columns(), limits.columns, set.nr),
                 column_bytes(tile_points * chunks.total / 2));
  const TileScratch scratch(p, set, boxes.sizes());
  b.own_bytes = scratch.patch_at + scratch.patch.bytes();
  b.fixed_bytes = scratch.points_at;
  // These are the cycles to transform a vector of one tile's input, and one of its sums, and those
  // of a tile's calls.
  constexpr double to_points = 90;
  constexpr double from_points = 80;
  constexpr double tile_calls = 200;
  const Index vectors = machine.vectors(b.columns.size);
  b.estimate(layer, machine,
             scratch.patch.cycles(p, real(4 * set.lanes)) + tile_calls * real(scratch.tiles) +
                 kernel.cost * real(tile_points * chunks.count) *
                     machine.multiply_cycles(scratch.tiles, vectors * set.lanes, chunks.size / 2) +
                 machine.passes *
                     (real(scratch.tiles) * (to_points * real(machine.vectors(chunks.total / 2)) +
                                             from_points * real(chunks.count * vectors)) +
                      real(boxes.pixels() * vectors) * CellResult::vector_cycles(p)),
             0);
  return b;
}

/// Applies the weights' matrix G, scaled to whole numbers.
std::array<int, IntegerTile::points> taps_to_points(int a, int b, int c) {
  return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 6 * c};
}

class WinogradCells final : public CellPlan {
 public:
  WinogradCells(const CellLayer& layer, const KernelSet& kernels, const CellKernel& kernel,
                const CellBlocking& blocking, int threads)
      : CellPlan(layer, kernels, blocking, threads,
                 concat("integer points by ", layer.p.weight.outer, ' ', layer.p.weight.channel)),
        kernel_(kernel),
        chunks_(channel_chunks(layer.p)),
        scratch_(layer.p, set_, blocking.boxes.sizes()) {
    for (Index tile = 0; tile < bundled_tiles; ++tile) rows_[tile] = tile * scratch_.tile_step * 2;
    // Only the outermost axis of a box is ever cut short, so one list of corners serves all boxes.
    const Boxes tiles(tiles_in(blocking.boxes.sizes()), 1);
    for (Index tile = 0; tile < tiles.count(); ++tile) {
      Index digits = tile;
      Box& corner = corners_.emplace_back(tiles.take(digits));
      for (const int axis : {2, 3}) corner[axis].first *= tile_side;
    }
  }

  std::string describe() const override {
    return concat("F(4x4, 3x3) with ", kernel_.name, "; ", describe_tasks());
  }

  void run(const Operands& operands, const Context& context) const override {
    for_each_task(operands, context, [&](const Task& task) { run_task(task); });
  }

 private:
  /// A panel has the sums of the weights, and then for each chunk the cells of each point.
  void pack_block(const void* weight, Range columns, std::byte* to) const override {
    const ConvProblem& p = layer_.p;
    std::fill_n(to, round_up(columns.size, set_.lanes) * blocking_.column_bytes, std::byte{});
    for (Index number = 0; number < columns.size * p.in_channels; ++number) {
      const Index start = number / (set_.nr * p.in_channels) * set_.nr;
      const Index count = std::min(set_.nr, columns.size - start);
      const Index width = round_up(count, set_.lanes);
      const Index column = (number - start * p.in_channels) % count;
      const Index channel = (number - start * p.in_channels) / count;
      const auto* const filter = static_cast<const std::int8_t*>(weight) +
                                 (columns.first + start + column) * p.weight.outer +
                                 channel * p.weight.channel;
      Cell* const sum = reinterpret_cast<Cell*>(to + start * blocking_.column_bytes) + column;
      std::array<std::array<int, IntegerTile::points>, 3> rows;
      for (Index y = 0; y < 3; ++y) {
        const auto tap = [&](Index x) -> int {
          return filter[y * p.weight.spatial[1] + x * p.weight.spatial[2]];
        };
        rows[y] = taps_to_points(tap(0), tap(1), tap(2));
        *sum += static_cast<Cell>(tap(0) + tap(1) + tap(2));
      }
      const Range chunk = chunks_[channel / chunks_.size];
      Cell* const cell =
          sum + (1 + (tile_points * chunk.first + channel - chunk.first) / 2) * width;
      for (int x = 0; x < IntegerTile::points; ++x) {
        const auto points = taps_to_points(rows[0][x], rows[1][x], rows[2][x]);
        for (Index y = 0; y < IntegerTile::points; ++y) {
          cell[(y * IntegerTile::points + x) * chunk.size / 2 * width] |=
              Cell{static_cast<std::uint16_t>(points[y])} << channel % 2 * 16;
        }
      }
    }
  }

  void run_task(const Task& task) const {
    const ConvProblem& p = layer_.p;
    const PixelStrides& strides = scratch_.patch.strides;
    std::byte* const input = task.scratch + scratch_.patch_at;
    scratch_.patch.fill(p, kernels_, task.operands, {0, p.in_channels}, task.box, input);
    const Index tiles = pixels_in(tiles_in(sizes_of(task.box)));
    auto* const points = reinterpret_cast<std::int16_t*>(task.scratch + scratch_.points_at);
    for (Index tile = 0; tile < tiles; ++tile) {
      set_.to_points(input + strides.offset(0, corners_[tile]), strides.pixel[2], strides.pixel[3],
                     p.in_channels, {points + tile * scratch_.tile_step, scratch_.point_step});
    }
    // The transform has taken 128 off each byte.
    const CellResult result(p, kernels_, task.operands, task.channel,
                            scratch_.recoding.zero(task.operands) - 128, task.box);
    const Blocks bundles(tiles, bundled_tiles);
    for (Index done = 0; done < task.columns.size && !task.worker.cancelled(); done += set_.nr) {
      const Range columns = {task.columns.first + done,
                             std::min(set_.nr, task.columns.size - done)};
      const auto* const panel =
          reinterpret_cast<const Cell*>(task.weights + done * blocking_.column_bytes);
      for (Index bundle = 0; bundle < bundles.count; ++bundle) {
        multiply(task, points, panel, bundles[bundle], columns.size, bundle == 0);
        finish(task, result, panel, bundles[bundle], columns);
      }
    }
  }

  void multiply(const Task& task, const std::int16_t* points, const Cell* panel, Range tiles,
                Index columns, bool prefetches) const {
    static constexpr Index one_run = 0;
    const Index width = round_up(columns, set_.lanes);
    const Cell* weights = panel + width;
    auto* sums = reinterpret_cast<Cell*>(task.scratch + scratch_.sums_at);
    for (Index number = 0; number < chunks_.count; ++number) {
      const Range chunk = chunks_[number];
      const Index cells = chunk.size / 2 * width;
      for (Index point = 0; point < tile_points; ++point) {
        kernel_.multiply({.a = reinterpret_cast<const std::byte*>(
                              points + point * scratch_.point_step +
                              tiles.first * scratch_.tile_step + chunk.first),
                          .rows = rows_.data(),
                          .row_count = tiles.size,
                          .runs = &one_run,
                          .run_count = 1,
                          .run_cells = chunk.size / 2,
                          .b = weights,
                          .vectors = width / set_.lanes,
                          .c = {sums, width},
                          .prefetch = reinterpret_cast<const std::byte*>(weights + cells),
                          .prefetch_bytes = prefetches ? cells * Index{sizeof(Cell)} : 0});
        weights += cells;
        sums += scratch_.sum_step;
      }
    }
  }

  /// Transforms the tiles back, and stores those that lie side by side together.
  void finish(const Task& task, const CellResult& result, const Cell* weight_sums, Range tiles,
              Range columns) const {
    const Index width = round_up(columns.size, set_.lanes);
    const Index row_step = tile_side * bundled_tiles * width;
    const auto* const points = reinterpret_cast<const Cell*>(task.scratch + scratch_.sums_at);
    auto* const sums = reinterpret_cast<Cell*>(task.scratch);
    for (Index done = 0; done < tiles.size;) {
      Box strip = corners_[tiles.first + done];
      strip[2].size = std::min(tile_side, task.box[2].size - strip[2].first);
      strip[innermost].size = std::min((tiles.size - done) * tile_side,
                                       task.box[innermost].size - strip[innermost].first);
      for (Index x = 0; x < strip[innermost].size; x += tile_side, ++done) {
        set_.from_points({points + done * width, scratch_.sum_step}, chunks_.count,
                         width / set_.lanes, sums + x * width, row_step, width);
      }
      const PixelStrides numbers(1, sizes_of(task.box), Layout::channels_last);
      for (Index y = 0; y < strip[2].size; ++y) {
        result.store({sums + y * row_step, width},
                     {numbers.offset(0, strip) + y * numbers.pixel[2], strip[3].size}, columns,
                     weight_sums);
      }
    }
  }

  const CellKernel& kernel_;
  Blocks chunks_;
  TileScratch scratch_;
  std::array<Index, bundled_tiles> rows_{};
  std::vector<Box> corners_;  ///< The tiles start here within a box.
};

}  // namespace

Offer offer_integer_winograd(const ConvProblem& p, const BidRequest& request) {
  const auto fits = [](const Window& w) { return w.kernel == 3 && w.stride * w.dilation == 1; };
  if (p.axes[0].kernel != 1 || !fits(p.axes[1]) || !fits(p.axes[2]) || p.in_channels == 0)
    return Refusal{"needs a 3x3 kernel without stride or dilation"};
  if (p.types.weight != DType::int8) return Refusal{"needs weights that fit in 8 bits"};
  if (!p.prepared) return Refusal{"needs a layer, which transforms its integer weights once"};
  const KernelSet* const kernels = request.resources.kernels;
  const CellKernel* const kernel = find_cell_kernel(*kernels, CellKind::int16);
  const CellLayer layer(p, 1);
  Bid bid = bid_on_cells(
      layer, request.resources,
      {std::min(6 * bundled_tiles, pixels_in(tiles_in(layer.pixels()))), layer.columns()},
      [=](const Machine& machine, const CellLimits& limits) {
        return block_tiles(layer, *kernel, machine, limits);
      },
      [=](const CellBlocking& blocking, int threads) {
        return std::make_shared<WinogradCells>(layer, *kernels, *kernel, blocking, threads);
      });
  // Nine bytes of a filter become 36 terms of two, which is two of a Machine's elements for each.
  bid.cost += Machine(request.resources, p).keeping_cycles(2 * real(p.weight_count()));
  return bid;
}

}  // namespace faltung
