// Chooses the slabs of a weight gradient, and estimates its cycles.
#include "solvers/gradient/blocking.hpp"

#include <cmath>
#include <cstdlib>

namespace faltung {
namespace {

/// Each slab takes a copy of the gradient in the workspace, and a pass to add it.
constexpr Index most_slabs = 256;

/// Returns the cycles for which equal tasks occupy their cores, including the time that `threads`
/// wait for the last task.
double occupied_cycles(double cycles, Index tasks, Index threads) {
  const auto worth_waking = static_cast<Index>(
      std::clamp<double>(cycles / (2 * Machine::least_shared_cycles), 1, real(threads)));
  return cycles * real(round_up(tasks, worth_waking)) / real(tasks);
}

}  // namespace

void GradientBlocking::cut_boxes(const ConvProblem& p, Index pixels, const Extent& pitch) {
  BoxSizes cells = output_sizes(p.batch, p.axes);
  for (int axis = 0; axis < spatial_axes; ++axis)
    cells[axis + 1] = ceil_div(cells[axis + 1], pitch[axis]);
  boxes = Boxes(cells, pixels / (pitch[0] * pitch[1] * pitch[2]));
  for (int axis = 0; axis < spatial_axes; ++axis) {
    boxes[axis + 1].total *= pitch[axis];
    boxes[axis + 1].size *= pitch[axis];
  }
}

void GradientBlocking::narrow_blocks(const BlockLimits& most, const BlockLimits& units) {
  const auto narrow = [&](Blocks& blocks, Index BlockLimits::*side) {
    if (most.*side < blocks.size) blocks = Blocks(blocks.total, most.*side, units.*side);
  };
  narrow(groups, &BlockLimits::groups);
  if (groups.size > 1) return;
  narrow(outs, &BlockLimits::outs);
  narrow(ins, &BlockLimits::ins);
}

Index GradientBlocking::lay_out_filters(const ConvProblem& p, Index unit) {
  for (int axis = spatial_axes - 1; axis >= 0; --axis) {
    sums.tap[axis] = unit;
    unit *= p.axes[axis].kernel;
  }
  sums.in = unit;
  return unit * ins.size;
}

void GradientBlocking::cut_slabs(const ConvProblem& p, const Machine& machine, Index most_boxes) {
  const Rates& rates = machine.rates;
  sums_size = machine.whole_lines(sums_size);
  own_scratch = machine.whole_lines(own_scratch);
  const double blocks =
      groups.fractional_count() * outs.fractional_count() * ins.fractional_count();
  const double whole_boxes = boxes[0].fractional_count() * boxes[1].fractional_count() *
                             boxes[2].fractional_count() * boxes[3].fractional_count();
  const Index runs = p.weight.channel == 1 ? p.taps() : 1;  // One filter is stored in so many runs.
  const Index run = ins.size * p.taps() / runs;
  const Move move = sums.out == 1 ? Move::transposed : runs > 1 ? Move::elements : Move::rows;
  const double storing =
      sums.group == 1 && groups.size > 1
          ? real(outs.size) * machine.copy_cycles(Move::transposed, groups.size, runs * run)
          : real(groups.size * runs) *
                (machine.copy_cycles(move, outs.size, run) +
                 machine.write_cycles({real(outs.size), run, p.weight.outer}));
  const double partial_cycles = rates.gradient_partial * real(sums_size * machine.element_bytes);

  GradientBlocking tried = *this;
  for (tried.slabs = 1; tried.slabs <= std::min(most_slabs, boxes.count()); tried.slabs *= 2) {
    const Index longest = ceil_div(boxes.count(), tried.slabs);
    const double reducing =
        tried.slabs > 1 ? rates.task + blocks * real(tried.slabs) * partial_cycles : 0;
    tried.cycles =
        blocks * (whole_boxes * box_cycles + real(tried.slabs) * (rates.task + slab_cycles) +
                  rates.gradient_store * storing);
    const Index tasks = tried.tasks();
    const double uneven = tasks <= 2 ? real(longest * tried.slabs) / real(boxes.count()) : 1;
    // The cost must not depend on the threads, so it blends the costs for 2 and for 16.
    tried.cost =
        uneven * std::lerp(occupied_cycles(tried.cycles, tasks, 2),
                           occupied_cycles(tried.cycles, tasks, 16), rates.gradient_many_cores) +
        machine.cost_as_part(reducing);
    tried.cost *= machine.crowding(tried.shared(), tried.scratch());
    const bool too_long = ceil_div(boxes.count(), slabs) > most_boxes &&
                          tried.shared() + tried.scratch() <= machine.workspace;
    if (tried.slabs == 1 || too_long || tried.beats(*this, machine)) {
      slabs = tried.slabs;
      cycles = tried.cycles;
      cost = tried.cost;
    } else if (tasks > 16) {
      break;
    }
  }
}

double fetch_cycles(const ConvProblem& p, const Machine& machine, const GradientBlocking& blocking,
                    Index channels, Index channel_step, Layout layout) {
  const Index pixels = blocking.boxes.pixels();
  const Index along = p.output.spatial[2];
  const Index across = channel_step * p.output.channel;
  const Index run = pixels / blocking.boxes[0].size;
  const double copying = layout == Layout::channels_last
                             ? machine.copy_cycles(move_for(across, along), pixels, channels)
                             : real(blocking.boxes[0].size) *
                                   machine.copy_cycles(move_for(along, across), channels, run);
  const Runs runs = std::abs(along) <= 1
                        ? Runs{real(channels * blocking.boxes[0].size), run, p.pixels()}
                        : Runs{real(pixels), channels, along};
  return copying + machine.read_cycles(runs);
}

}  // namespace faltung
