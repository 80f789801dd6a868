// The choice of shift-add's bands, and the estimate of their cycles.
#include "solvers/shift_add/bands.hpp"

namespace faltung {
namespace {

/// Returns whether the weights are ordered by input channel, tap and output channel already. A
/// channels-last weight is, for its input gradient.
bool is_arranged(const ConvProblem& p) {
  const bool forward = p.pass == Pass::forward;
  Index step = p.out_channels;
  for (int axis = spatial_axes - 1; axis >= 0; step *= p.axes[axis--].kernel) {
    if (p.axes[axis].kernel > 1 && p.weight.spatial[axis] != step) return false;
  }
  return (forward ? p.weight.channel : p.weight.outer) == step &&
         (p.out_channels == 1 || (forward ? p.weight.outer : p.weight.channel) == 1);
}

}  // namespace

Banding::Banding(const ConvProblem& p, Index most_outs, Index pixels)
    : outs(p.out_channels, most_outs), boxes(output_sizes(p.batch, p.axes), pixels) {
  const PerPixelAxis<Window> windows = with_batch(p.batch, p.axes);
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Window& w = windows[axis];
    const Index size = boxes[axis].size;
    inputs[axis] = std::min(
        w.input, p.pass == Pass::forward ? w.reach(size) : (size + w.span() - 2) / w.stride + 1);
  }
}

Banding Banding::within(const ConvProblem& p, Index room) {
  constexpr Index enough_pixels = 512;  // Fewer would make the 1x1 convolution inefficient.
  Banding best(p, p.out_channels, p.batch * p.pixels());
  while (pixels_in(best.inputs) * best.outs.size > room / p.taps()) {
    const Banding fewer(p, best.outs.size, best.boxes.pixels() / 2);
    const Index now = pixels_in(best.inputs);
    // Half of the pixels must need at most two thirds of the inputs, or too much work is repeated.
    const bool cheap = now > enough_pixels && 3 * pixels_in(fewer.inputs) <= 2 * now;
    if (!cheap && best.outs.size > 1) {
      best.outs = Blocks(p.out_channels, ceil_div(best.outs.size, 2));
    } else if (pixels_in(fewer.inputs) < now) {
      best = fewer;
    } else {
      break;
    }
  }
  return best;
}

ShiftBands::ShiftBands(const ConvProblem& p, const Banding& banding, Layout chosen,
                       const Machine& machine)
    : Banding(banding),
      layout(chosen),
      columns(p.taps() * outs.size),
      images(columns, inputs, layout),
      weight_bytes(machine.bytes(p.in_channels * columns)),
      arranges(!p.prepared && !(outs.count == 1 && is_arranged(p))),
      shared_bytes(machine.bytes(columns * pixels_in(inputs)) + (arranges ? weight_bytes : 0)) {
  const Index left = machine.workspace - static_cast<Index>(shared_bytes) / machine.element_bytes;
  cut_tasks(std::clamp<Index>(left / 2 - machine.line, 1, machine.l2 / 8));
}

void ShiftBands::cut_tasks(Index room) {
  const Index channels = layout == Layout::channels_last ? room : room / boxes.pixels();
  task_outs = Blocks(outs.size, std::max<Index>(channels, 1));
  task_boxes = Boxes(boxes.sizes(), room / task_outs.size);
}

ConvProblem ShiftBands::as_pointwise(const ConvProblem& p) const {
  ConvProblem conv;
  conv.device = p.device;
  conv.types = Types::all(p.types.sums);
  conv.batch = inputs[0];
  conv.in_channels = p.in_channels;
  conv.out_channels = columns;
  conv.input = p.input;
  conv.weight = {.outer = 1, .channel = columns};
  conv.output = {.outer = images.pixel[0], .channel = images.channel};
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const Index size = inputs[axis + 1];
    conv.axes[axis] = conv.pool[axis] = {.input = size, .output = size};
    conv.output.spatial[axis] = images.pixel[axis + 1];
  }
  return conv;
}

double ShiftBands::adding_cycles(const ConvProblem& p, const Machine& machine) const {
  const Rates& rates = machine.rates;
  const bool forward = p.pass == Pass::forward;
  const bool planar = layout == Layout::channels_first;
  // This is the part of each tap's image that lands in the band.
  BoxSizes met = boxes.sizes();
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const Index stride = p.axes[axis].stride;
    const Index size = boxes[axis + 1].size;
    met[axis + 1] = forward ? std::min(size, ceil_div(inputs[axis + 1], stride))
                            : std::min(inputs[axis + 1], ceil_div(size, stride));
  }
  const Index stride = p.axes[2].stride;
  const bool by_row = planar || outs.size == 1;
  const Index run = by_row ? met[innermost] : outs.size;
  const Move move = !by_row       ? Move::rows
                    : forward     ? move_for(stride * images.pixel[innermost], 0)
                    : stride == 1 ? move_for(images.pixel[innermost], 0)
                                  : Move::elements;
  const Index pixels = boxes.pixels();
  const bool by_pixel = p.output.channel == 1;
  const Move delivery = planar == by_pixel && outs.size > 1 ? Move::transposed : Move::rows;
  const auto held = real(columns * pixels_in(inputs));
  return real(p.taps()) * rates.shift_add_adding *
             machine.copy_cycles(move, outs.size * pixels_in(met) / run, run) +
         real(task_outs.count * task_boxes.count()) * rates.task +
         held * real(machine.element_bytes) *
             (rates.shift_add_near_byte + rates.shift_add_far_byte * miss_share(machine.l2, held)) +
         (by_pixel ? machine.copy_cycles(delivery, pixels, outs.size)
                   : machine.copy_cycles(delivery, outs.size, pixels)) +
         machine.write_cycles(by_pixel ? Runs{real(pixels), outs.size, p.output.spatial[2]}
                                       : Runs{real(outs.size), pixels, p.output.channel});
}

double ShiftBands::arranging_cycles(const ConvProblem& p, const Machine& machine) const {
  if (!arranges) return 0;
  const double block = machine.copy_cycles(Move::transposed, p.in_channels * p.taps(), outs.size);
  const double handed = machine.rates.handed_byte * static_cast<double>(weight_bytes) *
                        miss_share(machine.l2, real(p.in_channels * columns));
  return real(p.groups * outs.count) *
         (machine.cost_as_part(machine.rates.shift_add_weight * block) + handed);
}

}  // namespace faltung
