#include "solvers/transform/winograd_tiling.hpp"

#include <cmath>
#include <numeric>

#include "core/text.hpp"
#include "kernels/winograd_matrices.hpp"

namespace faltung {
namespace {

/// The transforms magnify the error of the sums, so these are kept short.
constexpr Index longest_sum = 128;

constexpr Index fewest_tiles = 6;
constexpr std::size_t modest_bytes = 500'000;

/// Of an output, relative to a plain sum, if inputs and weights are independent noise.
double error_growth(int points, int outputs) {
  const WinogradMatrices matrices(points, outputs);
  const auto squares = [](const auto& row) {
    return std::inner_product(std::begin(row), std::end(row), std::begin(row), 0.0);
  };
  double total = 0;
  for (int point = 0; point < points; ++point) {
    for (int row = 0; row < outputs; ++row) {
      total += std::pow(matrices.output[row][point], 2) * squares(matrices.filter[point]) *
               squares(matrices.input[point]);
    }
  }
  return total / outputs / (points - outputs + 1);
}

/// The ways to treat an axis that save multiplications, after the one that leaves it alone.
std::vector<WinogradAxis> options_for(const Window& window) {
  const PatchAxis form = PatchAxis::phased(window);
  const Index length = ceil_div(window.kernel, form.runs);
  std::vector<WinogradAxis> options = {{.pieces = length, .runs = form.runs, .shift = form.shift}};
  for (int points = 4; points <= most_points; points += 2) {
    for (int taps = 2; taps < points; ++taps) {
      const Index pieces = ceil_div(length, taps);
      const int outputs = points - taps + 1;
      if (ceil_div(length, pieces) != taps || points * pieces >= length * outputs) continue;
      options.push_back(
          {points, outputs, taps, pieces, form.runs, form.shift, error_growth(points, outputs)});
    }
  }
  return options;
}

/// The relative L2 error to expect, with a constant fitted to measurements.
double expected_error(const WinogradTiling& tiling, DType dtype) {
  constexpr double roundings_in_transforms = 25;
  const double unit = dtype == DType::float64 ? 4e-17 : 2e-8;
  double square = real(tiling.depth.size + tiling.depth.count) + roundings_in_transforms;
  for (const WinogradAxis& axis : tiling.axes) square *= axis.growth;
  return unit * std::sqrt(square);
}

}  // namespace

WinogradTiling::WinogradTiling(const ConvProblem& p, const Machine& machine,
                               const WinogradAxes& shape, const Limits& most)
    : axes(shape), limits(most), width(p.in_channels), groups_(p.groups) {
  Index pieces = 1;
  for (const WinogradAxis& axis : axes) {
    points *= axis.points;
    taps *= axis.taps;
    width *= axis.runs;
    pieces *= axis.pieces;
  }
  const Index line = machine.whole_lines(1);
  depth = Blocks(pieces * width, longest_sum, line);
  panel = std::min(machine.panel, round_up(p.out_channels, machine.lanes));
  block = std::min(4 * line, round_up(p.out_channels, panel));
  slice = std::max(line, machine.l1 / 3 / points / line * line);
  outs = Blocks(p.out_channels, limits.outs, block);
  cut_boxes(p);

  // The transforms work on whole vectors, so the last piece needs room for its surplus.
  const Index written = depth.total - width + round_up(width, machine.lanes);
  input_row = written > 8 * line ? machine.odd_lines(written) : round_up(written, machine.lanes);
  input_point = machine.odd_lines(tiles * input_row);
  product_point = machine.odd_lines(tiles * block);
  block_weights = points * depth.total * block;
  weights = p.groups * ceil_div(p.out_channels, block) * block_weights;
  patch_size = machine.whole_lines(std::max(patch.size(), points * product_point));
  tile_size = machine.whole_lines(std::max(points * slice, taps * weight_slice * panel));
  staged = p.pooled() || converts(p) || !is_contiguous(p.out_channels, p.output.channel);
  const ImageStrides& out = p.output;
  stream =
      !staged && !p.epilogue.residual && p.epilogue.activation.kind <= Activation::relu6 &&
      machine.should_stream(p.batch * p.groups * p.out_channels * p.pixels()) &&
      (out.outer | out.spatial[0] | out.spatial[1] | out.spatial[2] | p.out_channels) % line == 0;
  if (staged) staging_size = machine.whole_lines(block * sums[0] * sums[1] * sums[2] * sums[3]);
  estimate(p, machine);
}

void WinogradTiling::cut_boxes(const ConvProblem& p) {
  PerPixelAxis<Index> lengths;  // Of the whole tiles that cover a box.
  Extent kernel;
  for (int at = spatial_axes - 1; at >= 0; --at) {
    const WinogradAxis& axis = axes[at];
    const Window& pool = p.pool[at];
    const Index wanted = std::max<Index>(1, (limits.tiles + tiles / 3) / tiles) * axis.outputs;
    Blocks& box = boxes[at + 1];
    box = Blocks(pool.output, std::max<Index>(1, wanted / pool.stride),
                 axis.pitch() / std::gcd(axis.pitch(), pool.stride));
    sums[at + 1] = std::min(pool.input, pool.reach(box.size));
    const Index lead = box.count > 1 && pool.pad > 0 ? axis.pitch() - 1 : 0;
    lengths[at + 1] = round_up(std::min(pool.input, lead + sums[at + 1]), axis.pitch());
    tiles *= axis.tiles_in(lengths[at + 1]);
    kernel[at] = axis.runs * axis.pieces * axis.taps;
  }
  boxes[0] = Blocks(p.batch, std::max<Index>(1, (limits.tiles + tiles / 3) / tiles));
  sums[0] = lengths[0] = boxes[0].size;
  tiles *= lengths[0];
  patch = Patch(p, lengths, kernel);
}

void WinogradTiling::estimate(const ConvProblem& p, const Machine& machine) {
  constexpr double per_point = 1.8;  // One vector's way through one axis of a transform.
  constexpr double per_pass = 55;
  double passes = 0;
  for (const WinogradAxis& axis : axes) passes += axis.points > 1 ? 1 : 0;
  const auto transform = [&](Index values) {
    return real(tiles) * passes *
           (per_point * real(points * ceil_div(values, machine.lanes)) +
            per_pass * real(ceil_div(values, slice)));
  };
  const Index pixels = sums[0] * sums[1] * sums[2] * sums[3];
  const Index columns = std::min(block, p.out_channels);
  const Index held = points * (input_point + product_point);
  // What overflows the second cache is written to the last, and read back.
  const double spilt =
      std::clamp(real(held) / real(machine.l2) - 0.6, 0.0, 1.0) * (held > machine.l3 / 4 ? 4 : 1);

  const double input = patch.gather_cycles(machine) + machine.fetch_cycles(patch.size()) +
                       transform(width) * real(depth.total) / real(width) +
                       2 * spilt * machine.fetch_cycles(points * input_point);
  const double products =
      real(points) * depth.share() * machine.multiply_cycles(tiles, columns, depth.size);
  double each_block = machine.while_streaming(products, block_weights, weights) +
                      transform(columns) + real(tiles) * per_pass +
                      machine.copy_cycles(Move::rows, pixels, columns) +
                      spilt * machine.fetch_cycles(held) / 2;
  if (staged)
    each_block +=
        machine.copy_cycles(move_for(p.output.channel == 1 ? 1 : block, 1), columns, pixels);
  task_cycles_ = task_overhead + input + each_block * real(outs.size) / real(columns);

  // Over random problems, its time exceeds these sums by this much more than a direct solver's
  // does.
  constexpr double shortfall = 1.15;
  cycles_ = shortfall * task_cycles_ * real(p.groups) * outs.share();
  for (int axis = 0; axis < pixel_axes; ++axis) {
    // A short last box still computes whole tiles.
    const Index pitch = axis == 0 || p.pooled() ? 1 : axes[axis - 1].pitch();
    cycles_ *= real(round_up(boxes[axis].total, pitch)) / real(round_up(boxes[axis].size, pitch));
  }
  if (!p.prepared) {
    const Index filters = weights / points;
    cycles_ += machine.multiply_cycles(points, filters, taps) + real(filters * taps) +
               machine.while_streaming(0, 3 * weights, weights);
  }
}

std::optional<WinogradTiling> WinogradTiling::choose(const ConvProblem& p, const Machine& machine,
                                                     Accuracy accuracy) {
  const double promise = accuracy == Accuracy::fast  ? 1e-4
                         : p.dtype == DType::float64 ? 1e-12
                                                     : 1e-5;
  const auto rank = [&](const WinogradTiling& t) {
    return std::pair(t.scratch() + (p.prepared ? 0 : t.weights) > machine.workspace, t.cycles());
  };
  std::optional<WinogradTiling> best;
  const auto consider = [&](const WinogradAxes& shape, Index tiles) {
    const WinogradTiling tiling(p, machine, shape, {tiles, p.out_channels});
    // More tiles only spread the cost of fetching weights, so small weights keep the scratch small.
    const bool lavish = tiles > fewest_tiles && machine.bytes(tiling.weights) < modest_bytes &&
                        machine.bytes(tiling.scratch()) > modest_bytes;
    const bool admitted =
        tiling.points > 1 && !lavish && expected_error(tiling, p.dtype) <= 0.6 * promise;
    if (admitted && (!best || rank(tiling) < rank(*best))) best = tiling;
    return admitted && tiling.tasks() > p.groups;
  };
  const std::array options = {options_for(p.axes[0]), options_for(p.axes[1]),
                              options_for(p.axes[2])};
  for (const WinogradAxis& z : options[0]) {
    for (const WinogradAxis& y : options[1]) {
      for (const WinogradAxis& x : options[2]) {
        for (Index tiles = fewest_tiles; tiles <= 192 && consider({z, y, x}, tiles);) tiles *= 2;
      }
    }
  }
  return best;
}

Index WinogradTiling::scratch() const {
  return patch_size + points * input_point + tile_size + staging_size;
}

Index WinogradTiling::tasks() const {
  Index count = groups_ * outs.count;
  for (const Blocks& axis : boxes) count *= axis.count;
  return count;
}

std::string WinogradTiling::shape() const {
  std::vector<std::string> names;
  for (const WinogradAxis& axis : axes) {
    const Index parts = axis.runs * axis.pieces;
    if (names.empty() && axis.points * parts == 1) continue;
    names.push_back(
        concat(parts > 1 ? concat(parts, ' ') : "", "F(", axis.outputs, ',', axis.taps, ')'));
  }
  return join(names, " x ");
}

}  // namespace faltung
