// The choice of a direct convolution's blocks, and the estimate of their cycles.
#include "solvers/direct/tiling.hpp"

#include <cstdlib>

#include "core/text.hpp"
#include "solvers/output_stage.hpp"

namespace faltung {
namespace {

using Limits = Tiling::Limits;

/// A box of more pixels than this saves nothing, and its table of windows only fills the cache.
constexpr Index most_pixels = 4096;

/// A task polls for an interrupt only between patches, so the work on one patch is bounded.
constexpr Index most_patch_multiply_adds = Index{1} << 28;

/// If the whole output has at most so many pixels, threads do better to divide the weights among
/// them than to pack all of them each.
constexpr Index few_pixels = 256;

/// L2 may hold a larger patch than this, but that would take scratch and save little.
constexpr Index most_patch_bytes = 256 << 10;

/// Returns whether so few output channels fill at most two tiles' rows. Such a thin layer does
/// little arithmetic with each element of its patch.
bool is_thin(Index outs, const Machine& machine) { return outs <= 2 * machine.max_mr; }

bool channels_innermost(const ImageStrides& strides) { return strides.channel == 1; }

/// Returns the factor on the micro-kernel's time, relative to lanes along the channels.
double lane_factor(Lanes lanes, const Rates& rates) {
  return lanes == Lanes::channels ? 1
         : lanes == Lanes::pixels ? rates.direct_pixels
                                  : rates.direct_groups;
}

/// Shrinks the box, and if that is not enough the other blocks, until a task fits the caches and
/// the workspace. Then it adds groups for as long as they fit too.
Tiling fit(const ConvProblem& p, Lanes lanes, const Machine& machine, Limits limits) {
  // A thin layer's patch should stay in L1, unless that leaves it only a few panels of pixels.
  constexpr Index few_panels = 8;
  const bool thin = lanes == Lanes::pixels && is_thin(limits.outs, machine);
  const Index room = std::min(machine.l2 / 4, most_patch_bytes / machine.element_bytes);
  // Returns the factor by which a task is too large. The task fits if that is at most 1.
  const auto excess = [&](const Tiling& t) {
    const Index results = t.pixels() * t.groups.size * t.outs.size;
    const bool revisited = t.staged || t.channels.count > 1 || p.epilogue.residual;
    const double over_limits =
        std::max({real(std::max(t.patch_size, revisited ? results : 0)) / real(room),
                  real(results * t.channels.size) * real(p.taps()) / real(most_patch_multiply_adds),
                  real(t.scratch()) / real(std::max<Index>(machine.workspace, 1))});
    const double over_l1 = std::min(real(t.patch_size) / real(machine.l1 / 2),
                                    real(t.pixels()) / real(few_panels * machine.nr));
    return thin ? std::max(over_limits, over_l1) : over_limits;
  };
  Tiling t(p, lanes, machine, limits);
  // A smaller box would not fill the micro-kernel's tiles, or would hardly reuse the weights.
  const Index least_pixels = lanes == Lanes::pixels ? machine.nr : 4 * machine.mr;
  for (double over = excess(t); over > 1 && limits.pixels > least_pixels; over = excess(t)) {
    // Each step keeps 3/4 of the pixels. Nothing shrinks faster than the box does, so the steps
    // down to this size need no trying.
    const double most = real(t.boxes.pixels()) / over * 4 / 3;
    do {
      limits.pixels = limits.pixels * 3 / 4;
    } while (limits.pixels > least_pixels && real(limits.pixels) > most);
    t = Tiling(p, lanes, machine, limits);
  }

  // Halve the first of these blocks that can still shrink. Fewer pixels, or less than a panel of
  // outputs, are worth their cost only to keep the workspace limit.
  while (t.scratch() > std::min(machine.workspace, 2 * machine.l2)) {
    Index& to_halve = limits.groups > 1                             ? limits.groups
                      : limits.channels > 1                         ? limits.channels
                      : limits.outs > machine.nr                    ? limits.outs
                      : t.scratch() <= machine.workspace            ? limits.channels
                      : limits.pixels > 1 || lanes != Lanes::pixels ? limits.pixels
                                                                    : limits.outs;
    if (to_halve == 1) return t;
    to_halve /= 2;
    t = Tiling(p, lanes, machine, limits);
  }

  // Small images leave room for more groups, which spreads the cost of a task.
  const Index most_groups = lanes == Lanes::groups ? std::min(p.groups, machine.nr) : p.groups;
  const bool can_grow = lanes == Lanes::groups || t.channels.count * t.outs.count == 1;
  while (can_grow && limits.groups < most_groups) {
    const Index before = limits.groups;
    // Doublings that leave half of the headroom unused need no trying.
    const double headroom = 1 / excess(t);
    do {
      limits.groups *= 2;
    } while (limits.groups < most_groups && real(4 * limits.groups) <= real(before) * headroom);
    limits.groups = std::min(limits.groups, p.groups);
    const Tiling more(p, lanes, machine, limits);
    if (excess(more) > 1) break;
    t = more;
  }
  return t;
}

}  // namespace

PixelRun::PixelRun(const BoxSizes& sizes, const PixelStrides& patch, const PixelStrides& sums)
    : length(sizes[innermost]), outermost_axis(innermost) {
  for (; outermost_axis > 0; --outermost_axis) {
    const int next = outermost_axis - 1;
    if (sizes[next] > 1 && (patch.pixel[next] != length || sums.pixel[next] != length)) break;
    length *= sizes[next];
  }
}

Tiling::Tiling(const ConvProblem& p, Lanes along, const Machine& machine, const Limits& most)
    : lanes(along), limits(most) {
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
    unpooled[axis] = std::min(pool[axis].input, pool[axis].reach(boxes[axis].size));

  const Patch::Style style = {.layout = lanes == Lanes::channels && channels_innermost(p.input)
                                            ? Layout::channels_last
                                            : Layout::channels_first,
                              .adjacent = lanes == Lanes::pixels,
                              .flat = limits.flat};
  if (lanes == Lanes::groups) {
    // The patch holds one input channel of each group, side by side.
    ConvProblem one_channel = p;
    one_channel.input.channel *= p.in_channels;
    patch = Patch(one_channel, unpooled, round_up(groups.size, machine.lanes),
                  {Layout::channels_last}, machine.lanes);
    bias_size =
        p.out_channels > 1 ? machine.whole_lines((p.epilogue.scales ? 2 : 1) * groups.size) : 0;
  } else {
    patch = Patch(p, unpooled, groups.size * channels.size, style, machine.lanes);
  }
  patch_size = machine.whole_lines(patch.size());
  place_sums(p, machine);
  place_filters(p, machine);
  // This compares an input channel's weights with its pixels, and tasks share the larger.
  boxes_innermost = p.out_channels * p.taps() > p.batch * p.pixels();
}

/// Decides whether the micro-kernel can write the output itself, or needs a staging area.
void Tiling::place_sums(const ConvProblem& p, const Machine& machine) {
  sum_strides = p.output;
  if (lanes == Lanes::pixels) {
    staged = !is_contiguous(unpooled[innermost], sum_strides.pixel[innermost]);
  } else {
    // The pixels are the rows of one matrix, so they must be evenly spaced.
    staged = lanes == Lanes::groups ? sum_strides.channel != 1 || p.out_channels > 1
                                    : !is_contiguous(p.out_channels, sum_strides.channel);
    Index rows = unpooled[innermost];
    for (int axis = innermost - 1; axis >= 0; rows *= unpooled[axis--]) {
      staged = staged || (unpooled[axis] > 1 &&
                          sum_strides.pixel[axis] != rows * sum_strides.pixel[innermost]);
    }
  }
  staged = staged || must_stage_output(p) || finishes_apart(p);
  if (staged) {
    const Index width = groups.size * outs.size;
    sum_strides = PixelStrides(
        width, unpooled, lanes == Lanes::pixels ? Layout::channels_first : Layout::channels_last);
    if (lanes == Lanes::pixels && pixels() >= machine.nr)
      sum_strides.channel = machine.odd_lines(pixels());
    staging_size = machine.whole_lines(width * std::max(pixels(), sum_strides.channel));
  }
  // Non-temporal stores pay only if each output is written once, and never read.
  stream = !staged && !p.epilogue.residual && p.in_channels * p.taps() <= machine.kc &&
           channels.count == 1 &&
           machine.should_stream(p.batch * p.pixels() * p.groups * p.out_channels);
}

/// Chooses the source and the layout of the weights. Only rows of A can be read in place.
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
    filter_source = FilterSource::prepared;
  } else if (packed_size <= std::min(machine.l2 / 4, machine.workspace / 8) &&
             p.batch * p.pixels() > few_pixels) {
    filter_source = FilterSource::packed_by_thread;
    filter_size = packed_size;
  } else {
    filter_source = FilterSource::packed_by_task;
    filter_layout = layout(groups.size, outs.size, channels.size);
    filter_size =
        machine.whole_lines((lanes == Lanes::groups ? 1 : groups.size) * filter_layout.group);
  }
}

// The cost of a chunk is its arithmetic, its gathering and its packing. A task adds to its chunks
// the cost of writing the output, of the copy out of the staging area, and of the residual.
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
    const Index run = PixelRun(unpooled, patch.window_strides(), sum_strides).length;
    chunk = real(groups.size * pixels()) / real(run) *
            machine.multiply_cycles(outs.size, run, terms, true);
  }
  chunk = machine.roofline_cycles(factor * chunk, width * terms,
                                  p.groups * p.out_channels * p.in_channels * p.taps()) +
          patch.gather_cycles(machine) + rates.direct_chunk;
  double thread_packing = 0;
  if (filter_source == FilterSource::packed_by_task ||
      filter_source == FilterSource::packed_by_thread) {
    const Move move = !FilterLayout::in_place(p)                      ? Move::elements
                      : lanes == Lanes::pixels || p.weight.outer == 1 ? Move::rows
                                                                      : Move::transposed;
    const double packing = rates.direct_packing * machine.copy_cycles(move, terms, width);
    if (filter_source == FilterSource::packed_by_task) {
      chunk += packing;
    } else {
      // Every thread packs all of the weights, so more threads do not shorten this.
      thread_packing = (1 + rates.serial) * packing * channels.fractional_count() *
                       outs.fractional_count() * groups.fractional_count();
    }
  }

  const bool by_pixel = channels_innermost(p.output);
  const Index step = std::abs(p.output.spatial.back());
  const bool scattered = by_pixel ? lanes == Lanes::groups && p.out_channels > 1 : step > 1;
  const Runs written = scattered ? Runs{real(width * pixels()), 1, by_pixel ? p.out_channels : step}
                       : by_pixel ? Runs{real(pixels()), width, step}
                                  : Runs{real(width), pixels(), p.pixels()};
  task_cycles_ = chunk * channels.fractional_count() + machine.write_cycles(written) + rates.task;
  if (!by_pixel && pixels() < p.pixels()) task_cycles_ += rates.direct_result_run * real(width);
  if (staged) {
    const Index along = by_pixel ? sum_strides.channel : sum_strides.pixel[innermost];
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
  double count = groups.fractional_count() * outs.fractional_count();
  for (int axis = 0; axis < pixel_axes; ++axis) count *= boxes[axis].fractional_count();
  cycles_ = thread_packing + count * task_cycles_;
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
  // A chunk has about kc terms. It may have a quarter more, since its channels are whole.
  limits.channels =
      std::clamp<Index>(p.in_channels, 1, std::max<Index>(1, machine.kc * 5 / 4 / p.taps()));
  // A thin layer's time goes into gathering, which needs runs of several cache lines.
  constexpr Index lines_per_run = 4;
  if (channels_innermost(p.input) && is_thin(p.out_channels, machine))
    limits.channels =
        std::max(limits.channels, std::min(p.in_channels, lines_per_run * machine.line));
  // The weights of a chunk take half of L2.
  limits.outs =
      std::min(p.out_channels, std::max(machine.nr, machine.l2 / 2 / (limits.channels * p.taps())));
  if (channels_innermost(p.input) || channels_innermost(p.output)) {
    // A task takes enough narrow groups to use whole cache lines.
    const Index narrower = std::max<Index>(1, std::min(p.in_channels, p.out_channels));
    limits.groups = std::min(p.groups, ceil_div(machine.line, narrower));
  }

  if (along == Lanes::groups) {
    limits.channels = limits.outs = 1;
    // Several panels of groups give the gather longer runs. But they multiply the patch, which a
    // large kernel has made large already.
    constexpr Index many_taps = 100;
    constexpr Index group_panels = 4;
    limits.groups = channels_innermost(p.input) && p.taps() < many_taps ? group_panels * machine.nr
                                                                        : machine.lanes;
  }

  const auto rank = [&](const Tiling& t) {
    return std::pair(t.scratch() > machine.workspace, t.cycles());
  };
  const Tiling first = fit(p, along, machine, limits).estimate(p, machine);
  if (along == Lanes::pixels) {
    // A flat patch joins the rows of a box into one run, which cannot help a part of one row.
    if (first.pixels() == first.unpooled[innermost] && first.boxes[innermost].count > 1)
      return first;
    limits.flat = true;
  } else if (first.filter_source == FilterSource::packed_by_task) {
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
                forms.at(static_cast<std::size_t>(filter_source)),
                staged ? "; the result is staged" : "");
}

}  // namespace faltung
