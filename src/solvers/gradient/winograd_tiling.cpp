// Chooses the tiles of Winograd's weight gradient, lays out its scratch, and estimates its cycles.
#include "solvers/gradient/winograd_tiling.hpp"

#include <cmath>
#include <vector>

#include "solvers/transform/accuracy_check.hpp"

namespace faltung {
namespace {

/// Trying more shapes finds a slightly better tile now and then, and each takes some microseconds.
constexpr std::size_t tile_shapes_tried = 3;

/// A shape must allow at least so many roundings, since every sum has a few tiles and a few boxes.
constexpr double fewest_roundings = 40;

/// Returns the multiply-adds with which G^T takes one value of every point to the taps.
Index inverse_multiply_adds(const WinogradAxes& axes) {
  Index total = 0;
  Index values = axes[0].points * axes[1].points * axes[2].points;
  for (const WinogradAxis& axis : axes) {
    if (axis.points == 1) continue;
    total += values * axis.taps;
    values = values / axis.points * axis.taps;
  }
  return total;
}

/// Returns a 1x1 convolution whose input is grad_output, so that a Patch can gather that.
ConvProblem as_input(ConvProblem p) {
  p.input = p.output;
  p.padding_mode = PaddingMode::zeros;
  for (Window& w : p.axes) w = {.input = w.output, .output = w.output};
  return p;
}

struct TileShape {
  WinogradAxes axes;
  double roundings;  ///< A sum at a point may take so many roundings.
  double least;      ///< No tiling of this shape costs less.
  double likely;     ///< The shapes are tried in the order of this estimate.
};

/// Returns the shapes that can be accurate enough, with rough estimates of their cycles.
std::vector<TileShape> list_shapes(const ConvProblem& p, const Machine& machine) {
  const double most = rounding_budget(p.types.sums, machine.resources.accuracy);
  const double filters = real(p.groups * p.in_channels) * real(machine.vectors(p.out_channels));
  const std::array options = {axis_options(p.axes[0]), axis_options(p.axes[1]),
                              axis_options(p.axes[2])};
  std::vector<TileShape> shapes;
  const auto add = [&](const WinogradAxes& axes) {
    double points = 1;
    double tiles = real(p.batch);
    double parts = 1;
    double growth = 1;
    for (int at = 0; at < spatial_axes; ++at) {
      points *= real(axes[at].points);
      tiles *= real(axes[at].tiles_in(round_up(p.axes[at].output, axes[at].pitch())));
      parts *= real(axes[at].runs * axes[at].pieces);
      growth *= axes[at].growth;
    }
    const double roundings = most / growth - roundings_in_transforms;
    if (points == 1 || roundings < fewest_roundings) return;
    const double least =
        machine.peak_cycles(filters * parts * (points * tiles + real(inverse_multiply_adds(axes))));
    // Storing and fetching a point's products takes about as long as multiplying so many tiles.
    constexpr double tiles_to_store = 8;
    shapes.push_back({axes, roundings, least,
                      least + machine.peak_cycles(filters * parts * points * tiles_to_store)});
  };
  for (const WinogradAxis& z : options[0]) {
    for (const WinogradAxis& y : options[1]) {
      for (const WinogradAxis& x : options[2]) add({z, y, x});
    }
  }
  return shapes;
}

}  // namespace

WinogradGradientTiling::WinogradGradientTiling(const ConvProblem& p, const Machine& machine,
                                               const WinogradAxes& shape, const Limits& most,
                                               const BlockLimits& finer)
    : axes(shape), limits(most), checked(is_checked(machine.resources)) {
  Index runs = 1;
  Index pieces = 1;
  Index outputs = 1;
  double passes = 0;
  Extent pitch;
  Extent kernel;
  for (int at = 0; at < spatial_axes; ++at) {
    const WinogradAxis& axis = axes[at];
    points *= axis.points;
    runs *= axis.runs;
    pieces *= axis.pieces;
    outputs *= axis.outputs;
    passes += axis.points > 1 ? 1 : 0;
    pitch[at] = axis.pitch();
    kernel[at] = axis.runs * axis.pieces * axis.taps;
  }
  cut_boxes(p, most.tiles * outputs, pitch);
  tiles = boxes.pixels() / outputs;
  groups = Blocks(p.groups, 1);
  outs = Blocks(p.out_channels, most.outs, std::min(most.outs, machine.nr));
  const Index fitting = std::max<Index>(1, most.rows / (runs * pieces));
  ins = Blocks(p.in_channels, fitting, 4 * fitting >= machine.lanes ? machine.lanes : 1);
  narrow_blocks(finer, {1, machine.lanes, finer.ins >= machine.lanes ? machine.lanes : 1});
  width = runs * ins.size;
  rows = pieces * width;
  columns = round_up(outs.size, machine.lanes);
  slice = std::max(machine.line, machine.l1 / 3 / points / machine.line * machine.line);
  inverse_rows = std::max<Index>(1, machine.l1 / points / columns);
  patch = Patch(p, boxes.sizes(), ins.size, kernel);
  output_patch = Patch(as_input(p), boxes.sizes(), columns, {1, 1, 1});

  // The transforms write whole vectors, so the last piece needs room for its surplus lanes.
  input_row_stride = round_up(rows - width + round_up(width, machine.lanes), machine.lanes);
  // A sum walks from tile to tile, and should not crowd a few sets of L1.
  if (input_row_stride >= 4 * machine.line) input_row_stride = machine.odd_lines(input_row_stride);
  tile_point_stride = machine.odd_lines(tiles * (input_row_stride + columns));
  product_point_stride = machine.odd_lines(rows * columns);
  patch_size = machine.whole_lines(
      std::max({patch.size(), output_patch.size(), 2 * points * inverse_rows * columns}));
  product_count = points + (checked ? 1 : 0);
  strip = 2 * machine.lanes;
  most_strips = ins.size * p.taps() * ceil_div(columns, strip);
  if (checked) check_size = check_rows * strip + longest_chunk + 2 * most_strips;
  const Index transformed = product_count * tile_point_stride;
  own_scratch =
      product_count * product_point_stride + points * slice + patch_size + transformed + check_size;
  sums.out = 1;
  errors_offset = lay_out_filters(p, columns);
  sums_size = errors_offset + (checked ? rows * columns : 0);

  const Rates& rates = machine.rates;
  const auto transforming = [&](Index values, double per_point) {
    return real(tiles) * passes *
           (per_point * machine.passes * real(points * machine.vectors(values)) +
            rates.gradient_pass * real(ceil_div(values, slice)));
  };
  // What spills from L2 has two rates: the arithmetic hides the traffic of the products, but not
  // that of the transformed tiles.
  const double spilled = miss_share(machine.l2, real(own_scratch));
  box_cycles =
      rates.gradient_box + patch.gather_cycles(machine) + output_patch.gather_cycles(machine) +
      real(pieces) * transforming(width, rates.gradient_input_point) +
      transforming(columns, rates.gradient_output_point) +
      rates.gradient_winograd * real(points) * machine.multiply_cycles(rows, columns, tiles) +
      spilled *
          (rates.gradient_spilt_tiles * machine.spill_cycles(transformed) +
           rates.gradient_spilt_products * machine.spill_cycles(points * product_point_stride));
  slab_cycles =
      rates.gradient_way_back *
          machine.peak_cycles(real(inverse_multiply_adds(axes) * rows * machine.vectors(columns))) +
      spilled * rates.gradient_spilt_tiles * machine.spill_cycles(points * product_point_stride);
  if (checked && p.types.sums != DType::float64) {
    const double share =
        std::sqrt(growth_of(axes)) *
        (rates.gradient_check + rates.gradient_check_pixels / real(p.batch * p.pixels()));
    box_cycles += std::min(share, 1.1) *
                  machine.multiply_cycles(ins.size * p.taps(), columns, boxes.pixels());
  }
  const double crowded = 1 + rates.gradient_crowded * miss_share(machine.l3 / 5, real(own_scratch));
  box_cycles *= crowded;
  slab_cycles *= crowded;
  const auto most_boxes = static_cast<Index>(std::min(most.roundings - real(tiles), 1e4) / 2);
  defers_stores = p.epilogue.blends;
  cut_slabs(p, machine, std::max<Index>(most_boxes, 1));
  if (real(tiles + ceil_div(boxes.count(), slabs) + slabs) > most.roundings) cost = any_cost;
}

std::optional<WinogradGradientTiling> WinogradGradientTiling::choose(const ConvProblem& p,
                                                                     const Machine& machine,
                                                                     double to_beat) {
  std::vector<TileShape> shapes = list_shapes(p, machine);
  std::ranges::sort(shapes, {}, &TileShape::likely);
  std::optional<WinogradGradientTiling> best;
  const auto fits = [&] {
    return best && best->shared() + 2 * best->scratch() <= machine.workspace;
  };
  std::size_t tried = 0;
  for (const TileShape& shape : shapes) {
    if (shape.least >= to_beat || (fits() && shape.least >= best->cost)) continue;
    bool accurate = false;
    const auto consider = [&](Index rows, Index outs, Index tiles) {
      const WinogradGradientTiling tiling(p, machine, shape.axes,
                                          {rows, outs, tiles, shape.roundings});
      if (tiling.cost == any_cost) return;
      accurate = true;
      if (!best || tiling.beats(*best, machine)) best = tiling;
    };
    const Index side = 4 * machine.line;
    for (const Index rows : {side / 2, side, 2 * side}) {
      for (Index outs = side; outs <= 2 * side && outs / 2 < std::max(side, p.out_channels);
           outs *= 2) {
        for (const Index tiles : {16, 32, 64}) consider(rows, outs, tiles);
      }
    }
    if (!fits()) consider(machine.line, 2 * machine.line, 16);
    if (accurate && ++tried >= (fits() ? 1 : 4) * tile_shapes_tried) break;
  }
  return best;
}

}  // namespace faltung
