// Where the cells, filters and terms of the gather kernel lie in a convolution's arrays. Every
// address is the sum of two offsets, which a block computes once and keeps in tables.
#pragma once

#include "cuda/kernels/gather.hpp"
#include "cuda/kernels/staging.hpp"

namespace faltung::cuda {

/// An offset into the input or the weight. For the input, `at` gives the same offset as
/// coordinates, which tell whether it falls in the padding.
struct alignas(16) Source {
  int offset;
  int at[spatial_axes];
};

/// The offsets of one cell or one filter into each array.
struct Line {
  Source source{};
  int output = 0;
  int residual = 0;
  int channel = 0;  ///< Only a filter has an output channel.
  /// A sum is dropped if its cell and its filter share a bit. For each end of each axis, one bit
  /// marks the cell at that end and the phases that overhang it.
  int cuts = 0;
};

/// The offsets that one term of the sums adds to those of a cell and of a filter.
struct Term {
  Source input;
  int weight;
};

class Lines {
 public:
  Lines(const ConvProblem& p, const GatherTiling& tiling)
      : Lines(p, tiling.channels_first, GatherSizes(p)) {}

  /// Returns the line of a cell. An index past the end reads the last cell's inputs, and its sums
  /// are dropped.
  FALTUNG_DEVICE Line cell(int group, int index, unsigned pool_tap) const {
    Line line = {.cuts = index < cells_ ? no_filter : no_filter | no_cell};
    unsigned rest = index < cells_ ? index : cells_ - 1;
    FALTUNG_UNROLL
    for (int at = spatial_axes - 1; at >= 0; --at) {
      const Axis& axis = axes_[at];
      if (axis.absent) continue;
      int cell = axis.cells.divmod(rest);
      line.cuts |= ends(at, cell == 0, cell == axis.cells.value() - 1);
      line.output += cell * axis.phases.value() * axis.output;
      if (axis.pooled) {
        // Padding is replaced by another position of the same window, which keeps the maximum.
        cell = cell * axis.pool_stride + axis.pool_taps.divmod(pool_tap) - axis.pool_pad;
        cell = cell < 0 ? 0 : cell > axis.last_sum ? axis.last_sum : cell;
      }
      line.residual += cell * axis.phases.value() * axis.residual;
      line.source.at[at] = cell * axis.stride - axis.pad;
      line.source.offset += line.source.at[at] * axis.input;
    }
    const int image = static_cast<int>(rest);
    line.source.offset += image * image_.input + group * group_input_;
    line.output += image * image_.output;
    line.residual += image * image_.residual;
    return line;
  }

  FALTUNG_DEVICE Line filter(int group, int index) const {
    Line line = {.cuts = index < filters_ ? no_cell : no_cell | no_filter};
    unsigned rest = index < filters_ ? index : filters_ - 1;
    int channel = inner_channels_.divmod(rest);
    FALTUNG_UNROLL
    for (int at = spatial_axes - 1; at >= 0; --at) {
      const Axis& axis = axes_[at];
      if (axis.phases.value() == 1) continue;
      const int phase = axis.phases.divmod(rest);
      line.cuts |= ends(at, (phase < axis.crop), (phase > axis.last_phase));
      line.source.offset += phase * axis.weight;
      line.output += (phase - axis.crop) * axis.output;
      line.residual += (phase - axis.crop) * axis.residual;
    }
    channel += static_cast<int>(rest);
    line.source.offset += group * group_weight_ + channel * out_channel_.weight;
    line.channel = group * out_channels_ + channel;
    line.output += line.channel * out_channel_.output;
    line.residual += line.channel * out_channel_.residual;
    return line;
  }

  FALTUNG_DEVICE Term term(unsigned index) const {
    Term term = {};
    FALTUNG_UNROLL
    for (int at = spatial_axes - 1; at >= 0; --at) {
      const Axis& axis = axes_[at];
      const int tap = axis.taps.divmod(index);
      term.input.at[at] = tap * axis.dilation;
      term.input.offset += term.input.at[at] * axis.input;
      term.weight += tap * axis.phases.value() * axis.weight;
    }
    term.input.offset += static_cast<int>(index) * in_channel_.input;
    term.weight += static_cast<int>(index) * in_channel_.weight;
    return term;
  }

  /// Returns whether a cell's term lies inside the input. It has no branch, which would keep the
  /// fetches that depend on it from overlapping.
  FALTUNG_DEVICE bool is_inside(const Source& cell, const Source& term) const {
    bool inside = true;
    FALTUNG_UNROLL
    for (int at = 0; at < spatial_axes; ++at) {
      inside &= within(cell.at[at] + term.at[at], axes_[at].input_size);
    }
    return inside;
  }

 private:
  static constexpr int no_cell = 1 << 2 * spatial_axes;
  static constexpr int no_filter = 2 * no_cell;

  struct Strides {
    int input = 0;
    int weight = 0;
    int residual = 0;
    int output = 0;
  };

  struct Axis : Strides {
    Divisor cells, phases, taps, pool_taps;
    int input_size, stride, dilation, pad;
    int crop, last_phase;
    int pool_stride, pool_pad, last_sum;
    bool absent, pooled;
  };

  static Strides strides(Index input, Index weight, Index residual, Index output) {
    return {narrow(input), narrow(weight), narrow(residual), narrow(output)};
  }

  static Axis axis_of(const ConvProblem& p, int at) {
    const CellAxis axis(p, at);
    const Window& w = axis.window;
    const Window& pool = p.pool[at];
    return {strides(p.input.spatial[at], p.weight.spatial[at], p.residual.spatial[at],
                    p.output.spatial[at]),
            Divisor(axis.cells),
            Divisor(axis.phases),
            Divisor(w.kernel),
            Divisor(pool.kernel),
            narrow(w.input),
            narrow(w.stride),
            narrow(w.dilation),
            narrow(w.pad),
            narrow(axis.crop),
            narrow((p.axes[at].output + axis.crop - 1) % axis.phases),
            narrow(pool.stride),
            narrow(pool.pad),
            narrow(w.output - 1),
            p.axes[at] == Window{} && pool == Window{},
            pool.kernel > 1 || pool.stride > 1};
  }

  Lines(const ConvProblem& p, bool channels_first, const GatherSizes& sizes)
      : axes_{axis_of(p, 0), axis_of(p, 1), axis_of(p, 2)},
        image_(strides(p.input.outer, 0, p.residual.outer, p.output.outer)),
        in_channel_(strides(p.input.channel,
                            p.pass == Pass::forward ? p.weight.channel : p.weight.outer, 0, 0)),
        out_channel_(strides(0, p.pass == Pass::forward ? p.weight.outer : p.weight.channel,
                             p.residual.channel, p.output.channel)),
        inner_channels_(channels_first ? 1 : p.out_channels),
        group_input_(narrow(p.in_channels * p.input.channel)),
        group_weight_(narrow(p.weight_group)),
        out_channels_(narrow(p.out_channels)),
        cells_(narrow(sizes.cells)),
        filters_(narrow(sizes.filters)) {}

  static FALTUNG_DEVICE int ends(int axis, bool low, bool high) {
    return (low ? 1 << 2 * axis : 0) | (high ? 2 << 2 * axis : 0);
  }

  Axis axes_[spatial_axes];
  Strides image_;
  Strides in_channel_;
  Strides out_channel_;
  Divisor inner_channels_;
  int group_input_;
  int group_weight_;
  int out_channels_;
  int cells_;
  int filters_;
};

}  // namespace faltung::cuda
