// The choice of transposed-shuffle's bands, their convolutions, and the estimate of their cycles.
#include "solvers/transposed/shuffle_bands.hpp"

#include <bit>

#include "solvers/band_schedule.hpp"

namespace faltung {
namespace {

/// Returns the positions of the ordinary convolution of which some phase lies in the output.
Range positions_of(const Window& w) {
  return {w.pad / w.stride, (w.output - 1 + w.pad) / w.stride + 1 - w.pad / w.stride};
}

Index count_weights(const ConvProblem& p) {
  return p.groups * p.in_channels * p.out_channels * p.taps();
}

/// Returns the number of positions in a band of `width` channels. A band stays in L2, unless that
/// leaves too few positions to pay for reading the weights, and for packing them if not prepared.
Index band_positions(const ConvProblem& p, Index width, const Machine& machine) {
  Index all = p.batch;
  for (const Window& w : p.axes) all *= positions_of(w).size;
  constexpr Index enough_to_read = 256;
  constexpr Index enough_to_pack = 1024;
  const Index enough = p.prepared ? enough_to_read : enough_to_pack;
  const Index wanted = std::max(enough, machine.l2 / 2 / width);
  // Threads share the bands evenly if their number is a power of two.
  const Index even =
      ceil_div(all, static_cast<Index>(std::bit_ceil<std::uint64_t>(ceil_div(all, wanted))));
  return std::max<Index>(1,
                         std::min(even, std::min(machine.l3 / 8, machine.workspace / 4) / width));
}

}  // namespace

// The band's channels and axes are ordered so that the shuffle copies rows, or interleaves them.
ShuffleBands::ShuffleBands(const ConvProblem& problem, const Machine& machine) : p_(problem) {
  const bool outs_innermost = p_.output.channel == 1 && p_.out_channels > 1;
  const Index stride = p_.axes[2].stride;
  const Index phases = p_.axes[0].stride * p_.axes[1].stride * stride;
  outs = p_.out_channels * phases;
  out_step = outs_innermost ? 1 : phases;
  const Index unit = outs_innermost ? p_.out_channels : 1;
  phase_steps = {p_.axes[1].stride * stride * unit, stride * unit, unit};
  planar_ = !outs_innermost && stride < machine.lanes / 2;

  while (cut_axis < innermost && p_.axes[cut_axis - 1] == Window{}) ++cut_axis;
  Index room = band_positions(p_, p_.groups * outs, machine);
  BoxSizes sizes;
  for (int axis = innermost; axis >= 0; --axis) {
    const Index length = axis == 0 ? p_.batch : positions_of(p_.axes[axis - 1]).size;
    // Bands shorter than the kernel would each meet the padding in another way.
    const Index least = axis == cut_axis ? p_.axes[axis - 1].kernel / p_.axes[axis - 1].stride : 1;
    axes[axis] = Blocks(length, axis > cut_axis ? length : std::max(room, least));
    sizes[axis] = axes[axis].size;
    room = axes[axis].count == 1 ? room / length : 0;
  }
  strides = PixelStrides(p_.groups * outs, sizes,
                         planar_ ? Layout::channels_first : Layout::channels_last);
  size = p_.groups * outs * pixels_in(sizes);
  band_bytes = machine.bytes(size);
  const Index vectors = p_.epilogue.bias != BiasKind::vector ? 0 : p_.epilogue.scales ? 2 : 1;
  bias_bytes = machine.bytes(vectors * p_.groups * outs);
  weight_bytes = machine.bytes(count_weights(p_));
}

Box ShuffleBands::box_of(Range images, Index band) const {
  Box box = {images};
  for (int axis = 1; axis < pixel_axes; ++axis) {
    box[axis] = axes[axis][axis == cut_axis ? band : 0];
    box[axis].first += positions_of(p_.axes[axis - 1]).first;
  }
  return box;
}

Range ShuffleBands::inputs_of(Index band) const {
  const Window& w = p_.axes[cut_axis - 1];
  const Range positions = box_of({}, band)[cut_axis];
  const Index first = std::clamp<Index>(positions.first + 1 - w.kernel / w.stride, 0, w.input - 1);
  return {first, std::clamp(positions.end(), first + 1, w.input) - first};
}

ConvProblem ShuffleBands::rewrite(Index images, Index band) const {
  const Box box = box_of({0, images}, band);
  ConvProblem conv = p_;
  conv.pass = Pass::forward;
  conv.batch = images;
  conv.out_channels = outs;
  conv.output = {
      strides.pixel[0], strides.channel, {strides.pixel[1], strides.pixel[2], strides.pixel[3]}};
  Index step = outs;
  for (int axis = spatial_axes - 1; axis >= 0; --axis) {
    const Window& w = p_.axes[axis];
    const Range positions = box[axis + 1];
    const Index taps = w.kernel / w.stride;
    const Range inputs = axis + 1 == cut_axis ? inputs_of(band) : Range{0, w.input};
    conv.axes[axis] = {.input = inputs.size,
                       .output = positions.size,
                       .kernel = taps,
                       .pad = taps - 1 - positions.first + inputs.first};
    conv.pool[axis] = {.input = positions.size, .output = positions.size};
    conv.weight.spatial[axis] = step;
    step *= taps;
  }
  conv.weight.outer = 1;
  conv.weight.channel = step;
  conv.weight_group = step * p_.in_channels;
  return conv;
}

double ShuffleBands::cycles(double band_cycles, const Machine& machine) const {
  const Rates& rates = machine.rates;
  const Index stride = p_.axes[2].stride;
  const Index run = planar_ ? axes[innermost].size * stride : stride * phase_steps[2];
  const double moving = planar_ && stride > 1 ? real(size) * (stride == 2 ? rates.shuffle_pair
                                                                          : rates.shuffle_element)
                                              : 0;
  const double shuffling = moving + machine.copy_cycles(Move::rows, size / run, run) +
                           machine.write_cycles({1, size, size});
  double total =
      BandSchedule::cost(axes[0].fractional_count() * axes[cut_axis].fractional_count(),
                         rates.shuffle_part * band_cycles, shuffling, band_bytes, machine);
  if (!p_.prepared) {
    const double each =
        rates.shuffle_weight +
        (stride < machine.lanes / 2 || out_step == 1 ? rates.shuffle_short_weight : 0);
    total += machine.cost_as_part(real(count_weights(p_)) * each);
  }
  // A band holds at least a whole row. If that outgrows every cache, it goes to memory and back,
  // and a solver whose scratch does not grow with the image should win.
  constexpr std::size_t most_cached_bytes = 32 << 20;
  return band_bytes > most_cached_bytes ? 2 * total : total;
}

}  // namespace faltung
