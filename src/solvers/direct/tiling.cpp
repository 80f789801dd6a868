#include "solvers/direct/tiling.hpp"

#include <cstdlib>

#include "core/text.hpp"
#include "solvers/output_stage.hpp"

namespace faltung {
namespace {

using Limits = Tiling::Limits;

/// Beyond this a larger box saves nothing, and its table of origins only fills the cache.
constexpr Index most_pixels = 4096;

/// A task polls for an interrupt between patches, so one patch must not be more work than this.
constexpr Index most_terms = Index{1} << 28;

/// With no more than these, threads do better to divide the weights than to pack them all.
constexpr Index few_pixels = 256;

bool channels_innermost(const ImageStrides& strides) { return strides.channel == 1; }

double lane_factor(Lanes lanes, const Rates& rates) {
  return lanes == Lanes::channels ? 1
         : lanes == Lanes::pixels ? rates.direct_pixels
                                  : rates.direct_groups;
}

/// Shrinks the box, and when that is not enough the other blocks, until a task fits.
Tiling fit(const ConvProblem& p, Lanes lanes, const Machine& machine, Limits limits) {
  // Thin layers do little with each element, so their patch has to stay in L1.
  const bool thin = lanes == Lanes::pixels && limits.outs <= 2 * machine.max_mr;
  // Where L2 would hold a larger patch, that would take scratch and save little.
  const Index room = std::min(machine.l2 / 4, (256 << 10) / machine.element_bytes);
  // The factor by which it is too large.
  const auto excess = [&](const Tiling& t) {
    const Index results = t.pixels() * t.groups.size * t.outs.size;
    const bool revisited = t.staged || t.channels.count > 1 || p.epilogue.residual;
    const double hard =
        std::max({real(std::max(t.patch_size, revisited ? results : 0)) / real(room),
                  real(results * t.channels.size) * real(p.taps()) / real(most_terms),
                  real(t.scratch()) / real(std::max<Index>(machine.workspace, 1))});
    const double crowded = std::min(real(t.patch_size) / real(machine.l1 / 2),
                                    real(t.pixels()) / real(8 * machine.nr));
    return thin ? std::max(hard, crowded) : hard;
  };
  Tiling t(p, lanes, machine, limits);
  const Index least_pixels = lanes == Lanes::pixels ? machine.nr : 4 * machine.mr;
  for (double over = excess(t); over > 1 && limits.pixels > least_pixels; over = excess(t)) {
    // Nothing shrinks faster than the box does, so the steps down to this size need no trying.
    const double most = real(t.boxes.pixels()) / over * 4 / 3;
    do {
      limits.pixels = limits.pixels * 3 / 4;
    } while (limits.pixels > least_pixels && real(limits.pixels) > most);
    t = Tiling(p, lanes, machine, limits);
  }

  while (t.scratch() > std::min(machine.workspace, 2 * machine.l2)) {
    Index& largest = limits.groups > 1                             ? limits.groups
                     : limits.channels > 1                         ? limits.channels
                     : limits.outs > machine.nr                    ? limits.outs
                     : t.scratch() <= machine.workspace            ? limits.channels
                     : limits.pixels > 1 || lanes != Lanes::pixels ? limits.pixels
                                                                   : limits.outs;
    if (largest == 1) return t;
    largest /= 2;
    t = Tiling(p, lanes, machine, limits);
  }

  // Small images leave room for more groups, which spreads the cost of a task.
  const Index most_groups = lanes == Lanes::groups ? std::min(p.groups, machine.nr) : p.groups;
  const bool can_grow = lanes == Lanes::groups || t.channels.count * t.outs.count == 1;
  while (can_grow && limits.groups < most_groups) {
    const Index before = limits.groups;
    const double room = 1 / excess(t);
    do {
      limits.groups *= 2;
    } while (limits.groups < most_groups && real(4 * limits.groups) <= real(before) * room);
    limits.groups = std::min(limits.groups, p.groups);
    const Tiling more(p, lanes, machine, limits);
    if (excess(more) > 1) break;
    t = more;
  }
  return t;
}

}  // namespace

PixelRun::PixelRun(const BoxSizes& sizes, const PixelStrides& patch, const PixelStrides& result)
    : length(sizes[innermost]), outermost(innermost) {
  for (; outermost > 0; --outermost) {
    const int next = outermost - 1;
    if (sizes[next] > 1 && (patch.pixel[next] != length || result.pixel[next] != length)) break;
    length *= sizes[next];
  }
}

Tiling::Tiling(const ConvProblem& p, Lanes along, const Machine& machine, const Limits& most)
    : lanes(along), limits(most) {
  const bool interleaved = channels_innermost(p.input);
  channels = Blocks(p.in_channels, limits.channels,
                    limits.channels >= 2 * machine.line ? machine.line : 1);
  outs = Blocks(p.out_channels, limits.outs, lanes == Lanes::channels ? machine.nr : 1);
  groups = lanes == Lanes::groups
               ? Blocks(p.groups, limits.groups, machine.lanes)
               : Blocks(p.groups, channels.count == 1 && outs.count == 1 ? limits.groups : 1);
  const bool whole_panels = lanes == Lanes::pixels && limits.pixels >= machine.nr;
  boxes = Boxes(output_sizes(p.batch, p.pool), limits.pixels, whole_panels ? machine.nr : 1);
  const PerPixelAxis<Window> pool = with_batch(p.batch, p.pool);
  for (int axis = 0; axis < pixel_axes; ++axis)
    sums[axis] = std::min(pool[axis].input, pool[axis].reach(boxes[axis].size));

  const Patch::Style style = {.layout = lanes == Lanes::channels && interleaved
                                            ? Layout::channels_last
                                            : Layout::channels_first,
                              .adjacent = lanes == Lanes::pixels,
                              .flat = limits.flat};
  if (lanes == Lanes::groups) {
    ConvProblem one_channel = p;  // Of each group.
    one_channel.input.channel *= p.in_channels;
    patch = Patch(one_channel, sums, round_up(groups.size, machine.lanes), {Layout::channels_last},
                  machine.lanes);
    bias_size =
        p.out_channels > 1 ? machine.whole_lines((p.epilogue.scales ? 2 : 1) * groups.size) : 0;
  } else {
    patch = Patch(p, sums, groups.size * channels.size, style, machine.lanes);
  }
  patch_size = machine.whole_lines(patch.size());
  place_result(p, machine);
  place_filters(p, machine);
  boxes_innermost = p.out_channels * p.taps() > p.batch * p.pixels();
}

void Tiling::place_result(const ConvProblem& p, const Machine& machine) {
  result = p.output;
  if (lanes == Lanes::pixels) {
    staged = !is_contiguous(sums[innermost], result.pixel[innermost]);
  } else {
    // The pixels are the rows of one matrix, so they must be evenly spaced.
    staged = lanes == Lanes::groups ? result.channel != 1 || p.out_channels > 1
                                    : !is_contiguous(p.out_channels, result.channel);
    Index rows = sums[innermost];
    for (int axis = innermost - 1; axis >= 0; rows *= sums[axis--]) {
      staged = staged || (sums[axis] > 1 && result.pixel[axis] != rows * result.pixel[innermost]);
    }
  }
  staged = staged || must_stage_output(p) || finishes_apart(p);
  if (staged) {
    const Index width = groups.size * outs.size;
    result = PixelStrides(width, sums,
                          lanes == Lanes::pixels ? Layout::channels_first : Layout::channels_last);
    if (lanes == Lanes::pixels && pixels() >= machine.nr)
      result.channel = machine.odd_lines(pixels());
    staging_size = machine.whole_lines(width * std::max(pixels(), result.channel));
  }
  stream = !staged && !p.epilogue.residual && p.in_channels * p.taps() <= machine.kc &&
           channels.count == 1 &&
           machine.should_stream(p.batch * p.pixels() * p.groups * p.out_channels);
}

void Tiling::place_filters(const ConvProblem& p, const Machine& machine) {
  const std::optional<FilterLayout> as_given = FilterLayout::in_place(p);
  if (p.in_channels == 0 || (lanes == Lanes::pixels && as_given && !converts_factors(p))) {
    filter_layout = as_given.value_or(FilterLayout{});
    return;
  }
  const auto layout = [&](Index group_count, Index outputs, Index inputs) {
    const Index terms = inputs * p.taps();
    if (lanes == Lanes::pixels) return FilterLayout::rows(outputs, terms);
    if (lanes == Lanes::groups)
      return FilterLayout::panels(group_count, terms, round_up(group_count, machine.lanes));
    return FilterLayout::panels(outputs, terms,
                                std::min(machine.nr, round_up(p.out_channels, machine.lanes)));
  };
  filter_layout = layout(p.groups, p.out_channels, p.in_channels);
  packed_size = machine.whole_lines((lanes == Lanes::groups ? p.out_channels : p.groups) *
                                    filter_layout.group);
  if (p.prepared) {
    filters = Filters::prepared;
  } else if (packed_size <= std::min(machine.l2 / 4, machine.workspace / 8) &&
             p.batch * p.pixels() > few_pixels) {
    filters = Filters::packed_by_thread;
    filter_size = packed_size;
  } else {
    filters = Filters::packed_by_task;
    filter_layout = layout(groups.size, outs.size, channels.size);
    filter_size =
        machine.whole_lines((lanes == Lanes::groups ? 1 : groups.size) * filter_layout.group);
  }
}

Tiling& Tiling::estimate(const ConvProblem& p, const Machine& machine) {
  const Rates& rates = machine.rates;
  const Index terms = channels.size * p.taps();
  const Index width = groups.size * outs.size;
  double factor = lane_factor(lanes, rates);
  double chunk = 0;
  if (lanes == Lanes::channels) {
    if (!channels_innermost(p.input) && channels.size > machine.line) factor += rates.direct_planes;
    chunk = real(groups.size) * machine.multiply_cycles(pixels(), outs.size, terms);
  } else if (lanes == Lanes::groups) {
    chunk = machine.multiply_cycles(pixels(), groups.size, terms);
  } else {
    const Index run = PixelRun(sums, patch.window_strides(), result).length;
    chunk =
        real(groups.size * pixels()) / real(run) * machine.multiply_cycles(outs.size, run, terms);
  }
  chunk = machine.while_streaming(factor * chunk, width * terms,
                                  p.groups * p.out_channels * p.in_channels * p.taps()) +
          patch.gather_cycles(machine) + rates.direct_chunk;
  double once = 0;
  if (filters == Filters::packed_by_task || filters == Filters::packed_by_thread) {
    const Move move = !FilterLayout::in_place(p)                      ? Move::elements
                      : lanes == Lanes::pixels || p.weight.outer == 1 ? Move::rows
                                                                      : Move::transposed;
    const double packing = rates.direct_packing * machine.copy_cycles(move, terms, width);
    if (filters == Filters::packed_by_task) {
      chunk += packing;
    } else {
      // More threads do not shorten it.
      once = (1 + rates.serial) * packing * channels.share() * outs.share() * groups.share();
    }
  }

  const bool by_pixel = channels_innermost(p.output);
  const Index step = std::abs(p.output.spatial.back());
  const bool scattered = by_pixel ? lanes == Lanes::groups && p.out_channels > 1 : step > 1;
  const Runs written = scattered ? Runs{real(width * pixels()), 1, by_pixel ? p.out_channels : step}
                       : by_pixel ? Runs{real(pixels()), width, step}
                                  : Runs{real(width), pixels(), p.pixels()};
  task_cycles_ = chunk * channels.share() + machine.write_cycles(written) + rates.task;
  if (!by_pixel && pixels() < p.pixels()) task_cycles_ += rates.direct_result_run * real(width);
  if (staged) {
    const Index along = by_pixel ? result.channel : result.pixel[innermost];
    const Move move = scattered ? Move::elements : move_for(along, 1);
    // A pool makes a pass for each of its taps, and its stride rules out the quick transposes.
    const Index taps = p.pool[0].kernel * p.pool[1].kernel * p.pool[2].kernel;
    const Move pass =
        p.pool[2].stride > 1 && move == Move::transposed && by_pixel ? Move::elements : move;
    task_cycles_ += real(taps) * (by_pixel ? machine.copy_cycles(pass, boxes.pixels(), width)
                                           : machine.copy_cycles(pass, width, boxes.pixels()));
  }
  if (p.epilogue.residual) {
    task_cycles_ += machine.copy_cycles(Move::rows, pixels(), width) + machine.read_cycles(written);
  }
  double count = groups.share() * outs.share();
  for (int axis = 0; axis < pixel_axes; ++axis) count *= boxes[axis].share();
  cycles_ = once + count * task_cycles_;
  return *this;
}

double Tiling::least_cycles(const ConvProblem& p, Lanes along, const Machine& machine) {
  const Index across = along == Lanes::channels ? p.out_channels
                       : along == Lanes::groups ? p.groups
                                                : machine.lanes;
  double sums = real(p.groups * p.out_channels) / real(std::min(across, machine.lanes));
  for (const Window& window : with_batch(p.batch, p.pool)) sums *= real(window.output);
  return lane_factor(along, machine.rates) *
         machine.peak_cycles(sums * real(p.in_channels * p.taps()));
}

Tiling Tiling::for_one_thread(const ConvProblem& p, Lanes along, const Machine& machine) {
  Limits limits = {.pixels = 1, .groups = 1, .outs = 1, .channels = 1, .flat = false};
  limits.pixels = std::min(pixels_in(output_sizes(p.batch, p.pool)), most_pixels);
  limits.channels =
      std::clamp<Index>(p.in_channels, 1, std::max<Index>(1, machine.kc * 5 / 4 / p.taps()));
  // With few outputs the time goes into gathering, which needs runs of several cache lines.
  if (channels_innermost(p.input) && p.out_channels <= 2 * machine.max_mr)
    limits.channels = std::max(limits.channels, std::min(p.in_channels, 4 * machine.line));
  // The weights of a patch take half of L2.
  limits.outs =
      std::min(p.out_channels, std::max(machine.nr, machine.l2 / 2 / (limits.channels * p.taps())));
  if (channels_innermost(p.input) || channels_innermost(p.output)) {
    const Index narrower = std::max<Index>(1, std::min(p.in_channels, p.out_channels));
    limits.groups = std::min(p.groups, ceil_div(machine.line, narrower));
  }

  if (along == Lanes::groups) {
    limits.channels = limits.outs = 1;
    limits.groups = channels_innermost(p.input) && p.taps() < 100 ? 4 * machine.nr : machine.lanes;
  }

  const auto rank = [&](const Tiling& t) {
    return std::pair(t.scratch() > machine.workspace, t.cycles());
  };
  const Tiling first = fit(p, along, machine, limits).estimate(p, machine);
  if (along == Lanes::pixels) {
    if (first.pixels() == first.sums[innermost] && first.boxes[innermost].count > 1) return first;
    limits.flat = true;
  } else if (first.filters == Filters::packed_by_task) {
    // Fewer channels leave room for more pixels, which spread the cost of packing.
    limits.channels = ceil_div(limits.channels, 2);
  } else {
    return first;
  }
  const Tiling second = fit(p, along, machine, limits).estimate(p, machine);
  return rank(second) < rank(first) ? second : first;
}

std::string Tiling::describe() const {
  constexpr std::array forms = {"read in place", "packed ahead", "packed by each thread",
                                "packed by each task"};
  return concat(counted(tasks(), "task"), " of ", pixels(), " pixels by ", groups.size * outs.size,
                " outputs, ", channels.size, " input channels at a time; the weights are ",
                forms.at(static_cast<std::size_t>(filters)),
                staged ? "; the result is staged" : "");
}

}  // namespace faltung
