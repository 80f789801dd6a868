#include "solvers/direct/tiling.hpp"

#include <cstdlib>

#include "core/text.hpp"

namespace faltung {
namespace {

using Limits = Tiling::Limits;

/// Beyond this a larger box saves nothing, and its table of origins only fills the cache.
constexpr Index most_pixels = 4096;

/// A task polls for an interrupt between patches, so one patch must not be more work than this.
constexpr Index most_terms = Index{1} << 28;

bool channels_innermost(const ImageStrides& strides) { return strides.channel == 1; }

/// Shrinks the box, and when that is not enough the other blocks, until a task fits.
Limits fit(const ConvProblem& p, Lanes lanes, const Machine& machine, Limits limits) {
  // Thin layers do little with each element, so their patch has to stay in the first cache.
  const bool thin = lanes == Lanes::pixels && limits.outs <= 2 * max_tile_rows;
  const auto fits = [&](const Limits& tried) {
    const Tiling t(p, lanes, machine, tried);
    const Index results = t.pixels() * t.groups.size * t.outs.size;
    const bool revisited = t.staged || t.channels.count > 1 || p.epilogue.residual;
    const bool roomy = t.pixels() <= 8 * machine.panel;
    return t.patch_size <= (thin && !roomy ? machine.l1 / 2 : machine.l2 / 4) &&
           (!revisited || results <= machine.l2 / 4) &&
           results * t.channels.size <= most_terms / p.taps() &&
           t.shared() + t.scratch() <= machine.workspace;
  };
  const Index least_pixels = lanes == Lanes::pixels ? machine.panel : 24;
  while (!fits(limits) && limits.pixels > least_pixels) limits.pixels = limits.pixels * 3 / 4;

  for (;;) {
    const Tiling t(p, lanes, machine, limits);
    if (t.shared() + t.scratch() <= std::min(machine.workspace, 2 * machine.l2)) break;
    Index& largest = limits.groups > 1                               ? limits.groups
                     : limits.channels > 1                           ? limits.channels
                     : limits.outs > machine.panel                   ? limits.outs
                     : t.shared() + t.scratch() <= machine.workspace ? limits.channels
                     : limits.pixels > 1 || lanes != Lanes::pixels   ? limits.pixels
                                                                     : limits.outs;
    if (largest == 1) return limits;
    largest /= 2;
  }

  // Small images leave room for more groups, which spreads the cost of a task.
  while (limits.groups < p.groups && (lanes != Lanes::groups || limits.groups < machine.panel)) {
    Limits more = limits;
    more.groups = std::min(p.groups, 2 * limits.groups);
    if (!fits(more)) break;
    limits = more;
  }
  return limits;
}

}  // namespace

PixelRun::PixelRun(const PerPixelAxis<Index>& sizes, const PixelStrides& patch,
                   const PixelStrides& result)
    : length(sizes[innermost]), outermost(innermost) {
  for (; outermost > 0; --outermost) {
    const int next = outermost - 1;
    if (sizes[next] > 1 && (patch.pixel[next] != length || result.pixel[next] != length)) break;
    length *= sizes[next];
  }
}

Tiling::Tiling(const ConvProblem& p, Lanes along, const Machine& machine, const Limits& limits)
    : lanes(along) {
  const bool interleaved = channels_innermost(p.input);
  const Index line = machine.whole_lines(1);
  channels = Blocks(p.in_channels, limits.channels, limits.channels >= 2 * line ? line : 1);
  outs = Blocks(p.out_channels, limits.outs, lanes == Lanes::channels ? machine.panel : 1);
  groups = lanes == Lanes::groups
               ? Blocks(p.groups, limits.groups, machine.lanes)
               : Blocks(p.groups, channels.count == 1 && outs.count == 1 ? limits.groups : 1);
  cut_boxes(p, machine, limits.pixels);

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
    bias_size = p.out_channels > 1 ? machine.whole_lines(groups.size) : 0;
  } else {
    patch = Patch(p, sums, groups.size * channels.size, style, machine.lanes);
  }
  patch_size = machine.whole_lines(patch.size());
  place_result(p, machine);
  place_filters(p, machine);
  boxes_innermost = p.out_channels * p.taps() > p.batch * p.pixels();
  estimate(p, machine);
}

void Tiling::cut_boxes(const ConvProblem& p, const Machine& machine, Index pixels) {
  const PerPixelAxis<Window> pool = with_batch(p.batch, p.pool);
  for (int axis = innermost; axis >= 0; --axis) {
    const bool whole_panels =
        lanes == Lanes::pixels && axis == innermost && pixels >= machine.panel;
    boxes[axis] = Blocks(pool[axis].output, pixels, whole_panels ? machine.panel : 1);
    pixels = boxes[axis].count == 1 ? pixels / boxes[axis].size : 1;
    sums[axis] = std::min(pool[axis].input, pool[axis].reach(boxes[axis].size));
  }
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
  staged = staged || p.pooled() || converts(p);
  if (staged) {
    const Index width = groups.size * outs.size;
    result = PixelStrides(width, sums,
                          lanes == Lanes::pixels ? Layout::channels_first : Layout::channels_last);
    if (lanes == Lanes::pixels && pixels() >= machine.panel)
      result.channel = machine.odd_lines(pixels());
    staging_size = machine.whole_lines(width * std::max(pixels(), result.channel));
  }
  stream = !staged && !p.epilogue.residual && p.in_channels * p.taps() <= machine.depth() &&
           channels.count == 1 &&
           machine.should_stream(p.batch * p.pixels() * p.groups * p.out_channels);
}

void Tiling::place_filters(const ConvProblem& p, const Machine& machine) {
  const std::optional<FilterLayout> as_given = FilterLayout::in_place(p);
  if (p.in_channels == 0 || (lanes == Lanes::pixels && as_given && !converts(p))) {
    filter_layout = as_given.value_or(FilterLayout{});
    return;
  }
  const auto layout = [&](Index group_count, Index outputs, Index inputs) {
    const Index terms = inputs * p.taps();
    if (lanes == Lanes::pixels) return FilterLayout::rows(outputs, terms);
    if (lanes == Lanes::groups)
      return FilterLayout::panels(group_count, terms, round_up(group_count, machine.lanes));
    return FilterLayout::panels(outputs, terms,
                                std::min(machine.panel, round_up(p.out_channels, machine.lanes)));
  };
  filter_layout = layout(p.groups, p.out_channels, p.in_channels);
  packed_size = machine.whole_lines((lanes == Lanes::groups ? p.out_channels : p.groups) *
                                    filter_layout.group);
  if (p.prepared) {
    filters = Filters::prepared;
  } else if (packed_size <= std::min(machine.l2 / 4, machine.workspace / 4)) {
    filters = Filters::packed_by_call;
  } else {
    filters = Filters::packed_by_task;
    filter_layout = layout(groups.size, outs.size, channels.size);
    filter_size =
        machine.whole_lines((lanes == Lanes::groups ? 1 : groups.size) * filter_layout.group);
  }
}

void Tiling::estimate(const ConvProblem& p, const Machine& machine) {
  const Index terms = channels.size * p.taps();
  const Index width = groups.size * outs.size;
  double chunk = 0;
  if (lanes == Lanes::channels) {
    // A tile of one vector has more rows than there are registers for their addresses.
    const double penalty = outs.size <= machine.lanes ? 1.3 : 1;
    chunk = penalty * real(groups.size) * machine.multiply_cycles(pixels(), outs.size, terms);
  } else if (lanes == Lanes::groups) {
    constexpr double penalty = 1.4;  // Each multiply-add has a load of its own.
    chunk = penalty * machine.multiply_cycles(pixels(), groups.size, terms);
  } else {
    // Its loads are seldom aligned, and its stores are far apart.
    constexpr double penalty = 1.06;
    const Index run = PixelRun(sums, patch.window_strides(), result).length;
    chunk = penalty * real(groups.size * pixels()) / real(run) *
            machine.multiply_cycles(outs.size, run, terms);
  }
  chunk = machine.while_streaming(chunk, width * terms,
                                  p.groups * p.out_channels * p.in_channels * p.taps()) +
          patch.gather_cycles(machine) + machine.fetch_cycles(patch.size()) / 2;
  const Move packing = !FilterLayout::in_place(p)                      ? Move::elements
                       : lanes == Lanes::pixels || p.weight.outer == 1 ? Move::rows
                                                                       : Move::transposed;
  if (filters == Filters::packed_by_task) chunk += machine.copy_cycles(packing, terms, width);
  if (filters == Filters::packed_by_call)
    call_cycles_ = machine.copy_cycles(packing, 1, packed_size);

  task_cycles_ =
      chunk * channels.share() + machine.fetch_cycles(width * pixels()) / 2 + task_overhead;
  if (staged) {
    const bool by_pixel = channels_innermost(p.output);
    const Index along = by_pixel ? result.channel : result.pixel[innermost];
    const bool scattered = by_pixel ? lanes == Lanes::groups && p.out_channels > 1
                                    : std::abs(p.output.spatial.back()) > 1;
    const Move move = scattered ? Move::elements : move_for(along, 1);
    task_cycles_ += by_pixel ? machine.copy_cycles(move, pixels(), width)
                             : machine.copy_cycles(move, width, pixels());
  }
}

Limits Tiling::for_one_thread(const ConvProblem& p, Lanes along, const Machine& machine) {
  Limits limits = {.pixels = 1, .groups = 1, .outs = 1, .channels = 1, .flat = false};
  for (const Window& window : with_batch(p.batch, p.pool)) limits.pixels *= window.output;
  limits.pixels = std::min(limits.pixels, most_pixels);
  limits.channels =
      std::clamp<Index>(p.in_channels, 1, std::max<Index>(1, machine.depth() * 5 / 4 / p.taps()));
  // With few outputs the time goes into gathering, which needs runs of several cache lines.
  if (channels_innermost(p.input) && p.out_channels <= 2 * max_tile_rows)
    limits.channels =
        std::max(limits.channels, std::min(p.in_channels, 4 * machine.whole_lines(1)));
  // The weights of a patch take half of the second cache.
  limits.outs = std::min(p.out_channels,
                         std::max(machine.panel, machine.l2 / 2 / (limits.channels * p.taps())));
  if (channels_innermost(p.input) || channels_innermost(p.output)) {
    const Index narrower = std::max<Index>(1, std::min(p.in_channels, p.out_channels));
    limits.groups = std::min(p.groups, ceil_div(machine.whole_lines(1), narrower));
  }

  if (along == Lanes::groups) {
    limits.channels = limits.outs = 1;
    limits.groups =
        channels_innermost(p.input) && p.taps() < 100 ? 4 * machine.panel : machine.lanes;
  }

  const auto rank = [&](const Limits& tried) {
    const Tiling t(p, along, machine, tried);
    return std::pair(t.shared() + t.scratch() > machine.workspace, t.cycles());
  };
  Limits best = fit(p, along, machine, limits);
  const auto consider = [&](const Limits& other) {
    const Limits fitted = fit(p, along, machine, other);
    if (rank(fitted) < rank(best)) best = fitted;
  };
  if (along == Lanes::pixels) {
    limits.flat = true;
    consider(limits);
  } else if (Tiling(p, along, machine, best).filters == Filters::packed_by_task) {
    // Fewer channels leave room for more pixels, which spread the cost of packing.
    limits.channels = ceil_div(limits.channels, 2);
    consider(limits);
  }
  return best;
}

Index Tiling::tasks() const {
  Index count = groups.count * outs.count;
  for (const Blocks& axis : boxes) count *= axis.count;
  return count;
}

double Tiling::cycles() const {
  double count = groups.share() * outs.share();
  for (const Blocks& axis : boxes) count *= axis.share();
  return call_cycles_ + count * task_cycles_;
}

std::string Tiling::describe() const {
  constexpr std::array forms = {"read in place", "packed ahead", "packed by each call",
                                "packed by each task"};
  return concat(tasks(), " tasks of ", pixels(), " pixels by ", groups.size * outs.size,
                " outputs, ", channels.size, " input channels at a time; the weights are ",
                forms.at(static_cast<std::size_t>(filters)),
                staged ? "; the result is staged" : "");
}

}  // namespace faltung
