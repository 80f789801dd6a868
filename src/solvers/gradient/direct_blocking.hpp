// The blocks and boxes of a direct weight gradient, the layout of its scratch, and its cost.
#pragma once

#include "solvers/gradient/blocking.hpp"
#include "solvers/patch.hpp"

namespace faltung {

/// What the lanes of a vector run along: the output channels, the groups, or a row of pixels.
enum class SumLanes : std::uint8_t { channels, groups, pixels };

struct DirectGradientBlocking : GradientBlocking {
  struct Limits {
    Index sums;  ///< A block should have about so many sums.

    /// A block has at most so many output channels, or groups if the lanes run along those.
    Index width;

    Index pixels;  ///< A box has about so many pixels.
  };

  SumLanes lanes;
  Limits limits;
  Patch patch;

  /// This is the size of all patches. With lanes along the groups, each input channel of a group
  /// has its own.
  Index patch_size;

  /// In the copy of grad_output, this is the stride between the pixels of a panel or, with lanes
  /// along the pixels, between the channels.
  Index copy_stride;

  bool grad_output_in_place;    ///< grad_output is read without a copy.
  bool input_in_place = false;  ///< The input is read without a patch.

  /// `finer` narrows the blocks for many threads.
  DirectGradientBlocking(const ConvProblem& p, SumLanes along, const Machine& machine,
                         const Limits& most, const BlockLimits& finer = {})
      : lanes(along), limits(most) {
    cut_boxes(p, most.pixels);
    cut_blocks(p, machine, most);
    narrow_blocks(finer, {.groups = lanes == SumLanes::groups ? machine.lanes : 1,
                          .outs = lanes == SumLanes::channels ? machine.lanes : 1,
                          .ins = 1});
    const Index terms = ins.size * p.taps();
    const Index pixels = boxes.pixels();
    const Index width = lanes == SumLanes::groups ? groups.size : outs.size;
    const Index others = lanes == SumLanes::groups ? outs.size : groups.size;
    ConvProblem gathered = p;
    Index channels = groups.size * ins.size;
    Patch::Style style = {.adjacent = lanes == SumLanes::pixels};
    if (lanes == SumLanes::groups) {
      gathered.input.channel *= p.in_channels;
      channels = round_up(groups.size, machine.lanes);
      style.layout = Layout::channels_last;
    } else if (lanes == SumLanes::channels && p.input.channel == 1) {
      style.layout = Layout::channels_last;
    }
    // A sum walks from pixel to pixel, and should not crowd a few sets of L1.
    const bool spaced = style.layout == Layout::channels_last && channels >= 4 * machine.line;
    patch = Patch(gathered, boxes.sizes(), spaced ? machine.odd_lines(channels) : channels, style,
                  machine.lanes);
    const Index patches = lanes == SumLanes::groups ? ins.size : 1;
    patch_size = patches * machine.whole_lines(patch.size());

    double products = 0;
    if (lanes == SumLanes::pixels) {
      copy_stride = machine.odd_lines(pixels);
      grad_output_in_place =
          !converts_factors(p) && is_contiguous(p.axes[2].output, p.output.spatial[2]);
      sums.out = lay_out_filters(p, 1);
      sums_size = groups.size * (sums.group = outs.size * sums.out);
      own_scratch = patch_size + (grad_output_in_place ? 0 : groups.size * outs.size * copy_stride);
      products = real(groups.size) * dots_cycles(machine, terms);
    } else {
      const Index padded = round_up(width, machine.lanes);
      const Index step = lanes == SumLanes::groups ? p.out_channels : 1;
      copy_stride = std::min(machine.nr, padded);
      // A copy pays if several tiles read it, and the pixels lie far apart or across cache lines.
      const Index spacing = pixel_step(p.output);
      grad_output_in_place = !converts_factors(p) &&
                             is_contiguous(width, step * p.output.channel) &&
                             is_evenly_spaced(p.output) &&
                             (terms <= 3 * machine.max_mr ||
                              (spacing <= 3 * machine.nr && spacing % machine.lanes == 0));
      input_in_place = lanes == SumLanes::channels && !converts_factors(p) &&
                       is_evenly_spaced(p.input) &&
                       std::ranges::all_of(p.axes, &Window::is_identity) &&
                       (p.input.channel != 1 || pixel_step(p.input) % (16 * machine.line) != 0 ||
                        pixel_step(p.input) == 0);
      if (input_in_place) patch_size = 0;
      const Index each = lay_out_filters(p, padded);
      (lanes == SumLanes::groups ? sums.group : sums.out) = 1;
      (lanes == SumLanes::groups ? sums.out : sums.group) = each;
      sums_size = others * each;
      own_scratch = patch_size + (grad_output_in_place ? 0 : pixels * round_up(width, copy_stride));
      products = real(others) * machine.multiply_cycles(terms, width, pixels) *
                 (lanes == SumLanes::groups ? machine.rates.gradient_groups
                                            : machine.rates.gradient_channels);
    }
    const Layout layout =
        lanes == SumLanes::pixels ? Layout::channels_first : Layout::channels_last;
    const double fetching =
        grad_output_in_place
            ? machine.read_cycles({real(pixels * others), width, width})
            : real(others) * fetch_cycles(p, machine, *this, width,
                                          lanes == SumLanes::groups ? p.out_channels : 1, layout);
    const double gathering = input_in_place
                                 ? machine.read_cycles({real(pixels), channels, channels})
                                 : real(patches) * patch.gather_cycles(machine);
    const double spilling = 2 * miss_share(machine.l2, real(own_scratch + sums_size)) *
                            machine.spill_cycles(own_scratch + sums_size);
    box_cycles = machine.rates.gradient_box + gathering + fetching + products + spilling;
    cut_slabs(p, machine, ceil_div(longest_chain, additions_of_a_box()));
  }

  /// Returns the stride from one pixel of a box to the next, provided that is_evenly_spaced().
  Index pixel_step(const PixelStrides& strides) const {
    int axis = innermost;
    while (axis > 0 && boxes[axis].size == 1) --axis;
    return strides.pixel[axis];
  }

  /// Returns the axis along which one call of add_dots() takes several rows of pixels.
  int line_axis() const {
    int axis = innermost - 1;
    while (axis > 0 && boxes[axis].size == 1) --axis;
    return axis;
  }

 private:
  /// Returns how often one box adds to each of the slab's sums. add_dots() adds once in each call.
  Index additions_of_a_box() const {
    if (lanes != SumLanes::pixels) return 1;
    return boxes.pixels() / (boxes[innermost].size * boxes[line_axis()].size);
  }

  void cut_blocks(const ConvProblem& p, const Machine& machine, const Limits& most) {
    Index filters = std::max<Index>(1, most.sums / p.taps());
    // A channels-last gradient is written in runs of inputs, which should fill cache lines.
    if (p.weight.channel == 1 && most.sums >= machine.l2 / 4)
      filters = std::max(filters, std::min(4 * filters, most.width * machine.line));
    if (lanes == SumLanes::groups) {
      groups = Blocks(p.groups, most.width, machine.lanes);
      outs = Blocks(p.out_channels, p.out_channels);
      ins = Blocks(p.in_channels, p.in_channels);
      return;
    }
    outs = Blocks(p.out_channels, most.width,
                  lanes == SumLanes::channels ? std::min(machine.nr, most.width) : 4);
    const Index fitting = std::clamp<Index>(filters / outs.size, 1,
                                            std::max<Index>(1, machine.l2 / 4 / boxes.pixels()));
    ins = Blocks(p.in_channels, fitting, fitting >= machine.line ? machine.line : 1);
    const bool whole = outs.count == 1 && ins.count == 1;
    groups = Blocks(
        p.groups,
        whole ? std::max<Index>(1, std::min(fitting / ins.size, most.width / outs.size)) : 1);
  }

  bool is_evenly_spaced(const PixelStrides& strides) const {
    Index expected = pixel_step(strides);
    for (int axis = innermost; axis >= 0; expected *= boxes[axis--].size) {
      if (boxes[axis].size > 1 && strides.pixel[axis] != expected) return false;
    }
    return true;
  }

  /// Returns the cycles of add_dots() for one box of one group.
  double dots_cycles(const Machine& machine, Index terms) const {
    const Rates& rates = machine.rates;
    const Index length = boxes[innermost].size;
    const Index lines = boxes[line_axis()].size;
    const double sums_of_a_call =
        real(terms == 1 ? round_up(outs.size, 4) : outs.size * round_up(terms, 4));
    // Most vectors of the patch straddle two cache lines, and few outputs share each.
    const double vector = rates.dot_vector * machine.passes +
                          rates.gradient_dot_load / real(std::min<Index>(outs.size, 4));
    return real(boxes.pixels()) / real(length * lines) *
           (rates.product_call +
            sums_of_a_call *
                (rates.dot_lanes + real(lines) * (real(machine.vectors(length)) + 0.5) * vector));
  }
};

}  // namespace faltung
