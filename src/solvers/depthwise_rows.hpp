// How the depthwise kernels walk a row of outputs, in the convolution and in its weight gradient.
// The row is cut into tiles of a few outputs, and each row of the filter into runs of a few taps
// (TapRuns). A tile loads each input once for all taps of a run.
#pragma once

#include <optional>

#include "solvers/image.hpp"
#include "solvers/machine.hpp"

namespace faltung {

inline std::optional<Refusal> refuse_depthwise(const ConvProblem& p) {
  if (p.groups == 1 || p.in_channels != 1 || p.out_channels != 1)
    return Refusal{"needs groups of one channel"};
  if (p.input.channel != 1 || p.output.channel != 1 ||
      (p.epilogue.residual && p.residual.channel != 1)) {
    return Refusal{"needs channels-last arrays"};
  }
  if (p.pooled() || p.padding_mode != PaddingMode::zeros)
    return Refusal{"can pad only with zeros, and cannot pool"};
  return std::nullopt;
}

/// Returns roughly the share of the windows' taps that meet the input rather than padding.
inline double share_inside(const Window& w) {
  const double padding = real(std::max<Index>(w.pad, 0)) / real(w.dilation);
  const double lost = padding * (real(w.pad) / real(w.stride) + 1) / real(w.output * w.kernel);
  return std::max(1 - lost, std::min(1.0, real(w.input) / real(w.span())) / 2);
}

inline constexpr Index tile_outputs = DepthwiseRun<float>::most_outputs;

/// How the tiles cover the innermost axis. If the stride is 1 or twice the dilation, the outputs of
/// a tile share their inputs. At any other stride they share none, and each tap is a run of its
/// own.
struct RowWalk {
  Index spacing;  ///< The inputs of a tile lie so many pixels apart.

  /// The outputs of a tile lie so many pixels apart, and as many tiles interleave. It is the
  /// dilation if the stride is 1, and else 1.
  Index interleaved = 1;

  int stride = 1;  ///< A tile's next output starts so many of the tile's inputs later.
  Blocks taps;     ///< It cuts a row of the filter into runs.

  explicit RowWalk(const Window& w) : spacing(w.stride), taps(w.kernel, 1) {
    if (w.stride == 1 || w.stride == 2 * w.dilation) {
      spacing = w.dilation;
      interleaved = w.stride == 1 ? w.dilation : 1;
      stride = w.stride == 1 ? 1 : 2;
      taps = Blocks(w.kernel, TapRun::most_taps);
    }
  }

  /// Returns the number of outputs that one set of interleaved tiles covers.
  Index pitch() const { return tile_outputs * interleaved; }

  /// Returns the number of inputs that a tile loads for a run of `count` taps.
  Index inputs(Index count) const { return (tile_outputs - 1) * stride + count; }

  /// Returns the number of runs in the whole filter.
  Index runs(const ConvProblem& p) const {
    return p.axes[0].kernel * p.axes[1].kernel * taps.count;
  }

  /// Returns the number of elements of scratch that a list of TapRuns takes.
  Index table_size(const ConvProblem& p, const Machine& machine) const {
    return ceil_div(runs(p) * static_cast<Index>(sizeof(TapRun)), machine.element_bytes);
  }

  /// Returns the cycles for so many columns and channels of one row, if the operands are in cache.
  double row_cycles(const ConvProblem& p, const Machine& machine, Index columns,
                    Index channels) const {
    const Rates& rates = machine.rates;
    const Window& w = p.axes[2];
    // Pixels that lie a multiple of 1 KiB apart share a few sets of L1.
    const bool crowded =
        runs(p) > 1 && spacing * p.input.spatial[2] * machine.element_bytes % 1024 == 0;
    const Index pitches = ceil_div(w.output, pitch());
    // This is the share of the tiles that meet the padding or fall short.
    const double edges = std::min(
        1.0,
        (2 * real(ceil_div(std::max<Index>(w.pad, 0), w.stride * pitch())) + (w.pad > 0 ? 0 : 1)) /
            real(pitches));
    const double load = rates.depthwise_load + edges * rates.depthwise_edge_load +
                        (crowded ? rates.depthwise_crowded_load : 0);
    const double run =
        machine.passes * (rates.depthwise_multiply_add * real(tile_outputs * taps.size) +
                          load * real(inputs(taps.size))) +
        rates.depthwise_run;
    // Rows of padding are passed over.
    const double met = real(runs(p)) * share_inside(p.axes[0]) * share_inside(p.axes[1]);
    const double tile = rates.depthwise_tile +
                        (channels % machine.lanes == 0 ? 0 : met * rates.depthwise_ragged_run) +
                        real(machine.vectors(channels)) * (met * run + rates.depthwise_vector);
    const Index tiles = ceil_div(columns, pitch()) * std::min(interleaved, w.output);
    return real(tiles) * tile + rates.depthwise_row;
  }
};

class DepthwiseRows {
 public:
  /// The object keeps references to the problem and the walk. The weights of neighbouring taps lie
  /// `weight_step` apart, and `scratch` has the walk's table_size().
  DepthwiseRows(const ConvProblem& problem, const RowWalk& walk, Index weight_step, void* scratch)
      : p_(problem), walk_(walk), weight_step_(weight_step), list_(static_cast<TapRun*>(scratch)) {}

  /// Points `run` at the input and the taps of each tile of a row in turn, and calls visit(x) with
  /// its first output. `input` is at the row's image.
  template <class T, class Visit>
  void for_each_tile(Index z, Index y, Range columns, Source input, DepthwiseRun<T>& run,
                     const Visit& visit) {
    const auto& [planes, rows, w] = p_.axes;
    const Index front = z * planes.stride - planes.pad;
    const Index top = y * rows.stride - rows.pad;
    const Index origin = front * p_.input.spatial[0] + top * p_.input.spatial[1];
    list_taps(taps_inside(planes, front), taps_inside(rows, top));
    run.stride = walk_.stride;
    run.taps = list_;
    run.tap_runs = listed_;
    run.input_step = walk_.spacing * p_.input.spatial[2];
    const Index last_output = (tile_outputs - 1) * walk_.interleaved;
    const Index end = std::min(columns.end(), w.output);
    for (Index start = columns.first; start < end; start += walk_.pitch()) {
      for (Index x = start; x < std::min(start + walk_.interleaved, end); ++x) {
        const Index left = x * w.stride - w.pad;
        run.outputs =
            x + last_output < w.output ? tile_outputs : ceil_div(w.output - x, walk_.interleaved);
        run.edge =
            run.outputs < tile_outputs || left < 0 || left + w.reach(last_output + 1) > w.input;
        if (run.edge) mark_inside(left);
        run.input = (input + (origin + left * p_.input.spatial[2])).data;
        visit(x);
      }
    }
  }

 private:
  /// Returns the taps that meet the input rather than padding, in a window that begins at `start`.
  static Range taps_inside(const Window& w, Index start) {
    if (start >= 0 && start + w.span() <= w.input) return {0, w.kernel};
    return steps_within(start, w.dilation, w.kernel, 0, w.input);
  }

  /// Lists the runs of these taps, from the window's corner. Most rows keep the previous list.
  void list_taps(Range depths, Range heights) {
    if (depths == depths_ && heights == heights_) return;
    depths_ = depths;
    heights_ = heights;
    const auto& [planes, rows, columns] = p_.axes;
    TapRun* next = list_;
    for (Index depth = depths.first; depth < depths.end(); ++depth) {
      for (Index height = heights.first; height < heights.end(); ++height) {
        const Index input = depth * planes.dilation * p_.input.spatial[0] +
                            height * rows.dilation * p_.input.spatial[1];
        for (Index run = 0; run < walk_.taps.count; ++run) {
          const Range taps = walk_.taps[run];
          *next++ = {input + taps.first * columns.dilation * p_.input.spatial[2],
                     ((depth * rows.kernel + height) * columns.kernel + taps.first) * weight_step_,
                     static_cast<int>(taps.size), 0};
        }
      }
    }
    listed_ = next - list_;
  }

  /// Notes which inputs of a tile whose first window starts at `left` are not padding.
  void mark_inside(Index left) {
    const Window& w = p_.axes[2];
    for (Index run = 0; run < std::min(listed_, walk_.taps.count); ++run) {
      const Range taps = walk_.taps[run];
      const Range inside = steps_within(left + taps.first * w.dilation, walk_.spacing,
                                        walk_.inputs(taps.size), 0, w.input);
      const unsigned bits = inside.size == 0 ? 0 : ((1U << inside.size) - 1) << inside.first;
      for (Index at = run; at < listed_; at += walk_.taps.count) list_[at].inside = bits;
    }
  }

  const ConvProblem& p_;
  const RowWalk& walk_;
  Index weight_step_;
  TapRun* list_;
  Index listed_ = 0;
  Range depths_;
  Range heights_;
};

}  // namespace faltung
