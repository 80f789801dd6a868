// Lays out the loops and the scratch of a Winograd convolution, and estimates its cycles.
#include "solvers/transform/winograd_tiling.hpp"

#include <numeric>

#include "core/text.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/transform/accuracy_check.hpp"

namespace faltung {
namespace {

/// The check takes so many cycles for each vector of products.
constexpr double check_point_cycles = 3;

}  // namespace

WinogradTiling::WinogradTiling(const ConvProblem& p, const Machine& machine,
                               const WinogradAxes& shape, const Limits& most, WeightTransform when)
    : axes(shape), limits(most), weight_transform(when), width(p.in_channels), groups_(p.groups) {
  Index pieces = 1;
  for (const WinogradAxis& axis : axes) {
    points *= axis.points;
    taps *= axis.taps;
    width *= axis.runs;
    pieces *= axis.pieces;
  }
  const Index line = machine.line;
  const bool on_the_fly = weights_on_the_fly();
  if (is_paired()) kernel = machine.packed_shape(Summation::paired);
  depth = Blocks(pieces * width, longest_sum, std::max(line, kernel.group_terms));
  chunks = on_the_fly ? Blocks(p.in_channels, on_the_fly_chunk, line) : depth;
  panel = is_paired() ? kernel.nr : std::min(machine.nr, round_up(p.out_channels, machine.lanes));
  // A block is about four cache lines of output channels.
  block = std::min(std::max(panel, 4 * line / panel * panel),
                   round_up(limits.narrow_block ? limits.outs : p.out_channels, panel));
  // One slice of a tile takes a third of L1.
  slice = std::max(line, machine.l1 / 3 / points / line * line);
  outs = Blocks(p.out_channels, limits.outs, block);
  // A patch of few channels leaves more of the cache to the tiles. With eight cache lines of them,
  // it still reads several lines at once.
  patch_channels = Blocks(
      p.in_channels,
      width == p.in_channels && (pieces == 1 || width % line == 0) ? 8 * line : p.in_channels,
      line);
  if (is_paired() && width == p.in_channels) patch_channels = depth;
  cut_boxes(p);

  // The transforms write whole vectors, so the last piece needs room for its surplus lanes.
  const Index written = depth.total - width + round_up(width, machine.lanes);
  input_row_stride =
      written > 8 * line ? machine.odd_lines(written) : round_up(written, machine.lanes);
  input_point_stride = machine.odd_lines(tiles * input_row_stride);
  inputs_size = points * input_point_stride;
  if (is_paired()) lay_out_strips(machine);
  product_point_stride = machine.odd_lines(tiles * block);
  block_weights =
      stored() * (panel_size(depth.total) + (depth.count - 1) * kernel.header) * (block / panel);
  weights = on_the_fly ? 0 : p.groups * ceil_div(p.out_channels, block) * block_weights;
  if (on_the_fly) weight_point_stride = machine.odd_lines(chunks.size * block);
  if (weights_late()) weight_point_stride = machine.odd_lines(chunks.size * panel);
  patch_size = machine.whole_lines(std::max(patch.size(), points * product_point_stride));
  tile_size = machine.whole_lines(points * slice);
  weight_row_stride = machine.odd_lines(std::min(weight_slice, p.in_channels) * panel);
  weight_scratch = (taps + taps / axes[2].taps * axes[2].points) * weight_row_stride;
  staged = must_stage_output(p) || !is_contiguous(p.out_channels, p.output.channel);
  const ImageStrides& out = p.output;
  stream =
      !staged && !p.epilogue.residual && p.epilogue.activation.kind <= Activation::relu6 &&
      machine.should_stream(p.batch * p.groups * p.out_channels * p.pixels()) &&
      (out.outer | out.spatial[0] | out.spatial[1] | out.spatial[2] | p.out_channels) % line == 0;
  if (staged) staging_size = machine.whole_lines(block * pixels_in(sums));
  checked = is_checked(machine.resources);
  if (checked) lay_out_check(p, machine);
  estimate(p, machine);
}

void WinogradTiling::lay_out_strips(const Machine& machine) {
  strip_batch = 2 * kernel.mr;
  input_row_stride = machine.odd_lines(patch_channels.count > 1 ? depth.size : width);
  input_point_stride = machine.odd_lines(strip_batch * input_row_stride);
  notes_size = machine.whole_lines(notes_size_for(tiles));
  strip_size = machine.odd_lines(notes_size + round_up(tiles, kernel.mr) *
                                                  round_up(depth.size, kernel.group_terms));
  inputs_size = depth.count * points * strip_size;
}

void WinogradTiling::lay_out_check(const ConvProblem& p, const Machine& machine) {
  stats_channel_row = machine.whole_lines(width);
  stats_filter_row = round_up(p.out_channels, panel);
  if (!weights_on_the_fly())
    stats_shares = depth.total / p.in_channels * ceil_div(p.in_channels, weight_slice);
  stats_size = machine.whole_lines(4 * stats_channel_row +
                                   (1 + statistic_count * stats_shares) * stats_filter_row);
  norms_size = machine.whole_lines(patch.size() / patch.window_strides().pixel[innermost]);
  window_size = machine.whole_lines(p.in_channels * p.taps());
  // The scratch holds three arrays of norms, the filters' statistics and required magnitudes, a
  // copy of one window, and a tile's WindowNorms (6 elements each) and Suspects (2 each).
  check_size = machine.whole_lines(3 * norms_size + (statistic_count + 1) * block + window_size +
                                   points * (6 + 2 * std::min(slice, block)));
}

void WinogradTiling::cut_boxes(const ConvProblem& p) {
  // The box grows from the innermost axis outward, and may exceed the limit on its tiles a little.
  // `lengths` is the size of the whole tiles that cover it.
  BoxSizes lengths;
  Extent kernel;
  for (int at = spatial_axes - 1; at >= 0; --at) {
    const WinogradAxis& axis = axes[at];
    const Window& pool = p.pool[at];
    const Index wanted = std::max<Index>(1, (limits.tiles + tiles / 3) / tiles) * axis.outputs;
    Blocks& box = boxes[at + 1];
    box = Blocks(
        pool.output, std::max<Index>(1, wanted / pool.stride),
        pool.stride == 1 ? axis.pitch() : axis.pitch() / std::gcd(axis.pitch(), pool.stride));
    sums[at + 1] = std::min(pool.input, pool.reach(box.size));
    const Index lead = box.count > 1 && pool.pad > 0 ? axis.pitch() - 1 : 0;
    lengths[at + 1] = round_up(std::min(pool.input, lead + sums[at + 1]), axis.pitch());
    tiles *= axis.tiles_in(lengths[at + 1]);
    kernel[at] = axis.runs * axis.pieces * axis.taps;
  }
  boxes[0] = Blocks(p.batch, std::max<Index>(1, (limits.tiles + tiles / 3) / tiles));
  sums[0] = lengths[0] = boxes[0].size;
  tiles *= lengths[0];
  patch = Patch(p, lengths, patch_channels.size, kernel);
}

void WinogradTiling::estimate(const ConvProblem& p, const Machine& machine) {
  const Rates& rates = machine.rates;
  double passes = 0;
  for (const WinogradAxis& axis : axes) passes += axis.points > 1 ? 1 : 0;
  const auto transform = [&](Index values, double per_point, double per_pass) {
    return real(tiles) * passes *
           (per_point * machine.passes * real(points * machine.vectors(values)) +
            per_pass * real(ceil_div(values, slice)));
  };
  const Index pixels = pixels_in(sums);
  const Index columns = std::min(block, p.out_channels);
  const Index working_set = inputs_size + points * product_point_stride;
  // What overflows L2 is written to L3 and read back. Spilling starts once `usable_l2` of L2 is
  // full, since other data takes its part too.
  constexpr double usable_l2 = 0.6;
  const double spilled = rates.winograd_spill *
                         std::clamp(real(working_set) / real(machine.l2) - usable_l2, 0.0, 1.0) *
                         (working_set > machine.l3 / 4 ? 4 : 1);
  input_cycles_ = patch.gather_cycles(machine) * patch_channels.fractional_count() +
                  transform(width, rates.winograd_input_point, rates.winograd_input_pass) *
                      real(depth.total) / real(width) +
                  2 * spilled * machine.spill_cycles(inputs_size);
  double chunk = weights_late() ? real(ceil_div(columns, panel)) *
                                      (machine.multiply_cycles(tiles, panel, chunks.size) +
                                       rates.winograd_late_point * machine.passes *
                                           real(chunks.size * machine.vectors(panel)))
                                : machine.multiply_cycles(tiles, columns, chunks.size);
  if (is_paired()) {
    const double panels = real(ceil_div(columns, panel));
    chunk = panels * (rates.product_call +
                      real(round_up(tiles, kernel.mr) * machine.vectors(panel)) *
                          (machine.step_cycles() * machine.paired_step() * real(chunks.size) +
                           machine.passes * rates.paired_store));
    input_cycles_ += real(points) * depth.fractional_count() *
                     (real(tiles) * rates.paired_row +
                      rates.paired_strip * machine.copy_cycles(Move::rows, tiles, chunks.size));
  }
  const double products =
      rates.winograd_multiply * real(points) * real(depth.total) / real(chunks.size) * chunk;
  const bool by_pixel = p.output.channel == 1;
  double each_block =
      machine.roofline_cycles(products, block_weights, weights, boxes.count()) +
      transform(columns, rates.winograd_output_point, rates.winograd_output_pass) +
      real(tiles) * rates.winograd_tile + machine.copy_cycles(Move::rows, pixels, columns) +
      machine.write_cycles(
          by_pixel ? Runs{real(pixels), columns, p.output.spatial[2]}
          : sums[3] == p.axes[2].output
              ? Runs{real(columns * sums[0]), pixels / sums[0], p.pixels()}
              : Runs{real(columns * pixels) / real(sums[3]), sums[3], p.axes[2].output}) +
      spilled * machine.spill_cycles(working_set) / 2;
  if (checked) {
    // The taps of a long filter mostly die away, and the check's bound from norms then fails.
    constexpr Index many_pieces = 8;
    const bool is_long = std::ranges::max(each_axis(axes, &WinogradAxis::pieces)) >= many_pieces;
    each_block +=
        real(tiles * points * machine.vectors(columns)) * check_point_cycles * machine.passes +
        products * (suspect_time_share(p.types.sums, growth_of(axes)) + (is_long ? 1 : 0));
  }
  const auto transforming = [&](Index filters) {
    return rates.winograd_weight *
               machine.multiply_cycles(points, filters, taps / axes[2].taps + axes[2].taps) +
           rates.winograd_tap * real(filters * taps);
  };
  if (weights_on_the_fly()) {
    const Index filters = block_weights / points;
    each_block += transforming(filters);
    // If the taps lie next to each other, each part picks a few from cache lines that the other
    // parts read too.
    if (parts() > 1 && p.weight.channel != 1)
      each_block += rates.winograd_picked_row * real(filters * taps / axes[2].taps);
  }
  if (staged) {
    each_block += by_pixel ? machine.copy_cycles(Move::rows, pixels, columns)
                           : machine.copy_cycles(Move::transposed, columns, sums[3]) *
                                 real(pixels) / real(sums[3]);
  }
  task_cycles_ = rates.task + input_cycles_ + each_block * real(outs.size) / real(columns);

  cycles_ = task_cycles_ * real(p.groups) * outs.fractional_count();
  for (int axis = 0; axis < pixel_axes; ++axis) {
    if (boxes[axis].count == 1) continue;
    // A short last box still computes whole tiles.
    const Index pitch = axis == 0 || p.pooled() ? 1 : axes[axis - 1].pitch();
    cycles_ *= real(round_up(boxes[axis].total, pitch)) / real(round_up(boxes[axis].size, pitch));
  }
  cost_ = machine.cost_in_tasks(cycles_, tasks());
  if (!p.prepared && !weights_on_the_fly()) {
    const double preparing =
        transforming(weights / points) +
        rates.winograd_weight_traffic * machine.roofline_cycles(0, weights, weights);
    cycles_ += preparing;
    cost_ += machine.cost_as_part(preparing) +
             rates.winograd_handed * rates.handed_byte *
                 real(std::min(weights, 2 * machine.l2) * machine.element_bytes);
  }
  // A layer keeps a packed form of its weights for each tile. One that is larger than this pushes
  // the others out, and must earn the cycles of packing them again.
  constexpr double large_bytes = 24 << 20;
  constexpr double cycles_per_excess_byte = 0.12;
  if (p.prepared)
    cost_ +=
        machine.keeping_cycles(real(weights)) +
        cycles_per_excess_byte * std::max(0.0, real(weights * machine.element_bytes) - large_bytes);
  cost_ *= machine.crowding(p.prepared ? 0 : weights, scratch());
}

Index WinogradTiling::scratch() const {
  const Index for_tiles = patch_size + (is_paired() ? points * input_point_stride : 0) + tile_size +
                          staging_size + check_size + (limits.shares_tiles ? 0 : inputs_size);
  return weights_on_the_fly()
             ? for_tiles + points * weight_point_stride + weight_scratch
             : std::max(weight_scratch, for_tiles + axes[2].points * weight_point_stride);
}

double suspect_time_share(DType dtype, double growth) {
  // The divisor is fitted to the layers of trained networks. In float64 the tolerance is so much
  // wider than the error that hardly any output is suspect.
  return dtype == DType::float64 ? 0 : growth / 1200;
}

std::string name_of(const WinogradAxes& axes) {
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
