// The transform of a Winograd convolution's weights, G w. While the weights pass through the cache,
// it also collects the statistics that the accuracy check needs.
#pragma once

#include <vector>

#include "solvers/operands.hpp"
#include "solvers/transform/winograd_grid.hpp"
#include "solvers/transform/winograd_weight_stats.hpp"

namespace faltung {

/// The transformed weights are indexed by [group][block of output
/// channels][chunk][point][panel][term][output channel], so that the micro-kernel reads them as its
/// packed B. The transform takes two products: one with the innermost axis's G, and one with the
/// Kronecker product of the other two axes'. A single product with all three would take several
/// times the arithmetic. Weights that are transformed late have [panel][term][vector][tap][lane]
/// within a chunk.
template <class T>
class WinogradWeights {
 public:
  /// The arguments must outlive the object. If the plan is `for_many` threads, each part of the
  /// kernel (see WinogradAxis) gets tasks of its own.
  WinogradWeights(const ConvProblem& problem, const WinogradTiling& tiling,
                  const Kernels<T>& kernels, const MicroKernel<T>& micro_kernel, bool for_many)
      : p_(problem),
        t_(tiling),
        kernels_(kernels),
        micro_(micro_kernel),
        parts_(t_.depth.total / p_.in_channels, for_many ? 1 : t_.depth.total) {
    const auto& [z, y, x] = t_.axes;
    for_each_position({1, x.points, x.taps}, [&](const Extent& at) {
      row_matrix_.push_back(static_cast<T>(t_.axes[2].matrices->filter[at[1]][at[2]]));
    });
    for_each_position({z.points, y.points, 1}, [&](const Extent& point) {
      for_each_position({t_.axes[0].taps, t_.axes[1].taps, 1}, [&](const Extent& tap) {
        outer_matrix_.push_back(static_cast<T>(t_.axes[0].matrices->filter[point[0]][tap[0]] *
                                               t_.axes[1].matrices->filter[point[1]][tap[1]]));
      });
    });
  }

  /// Returns where a chunk starts among the transformed weights, for the block that holds `out`.
  Index chunk_offset(Index group, Index out, Range chunk) const {
    return (group * ceil_div(p_.out_channels, t_.block) + out / t_.block) * t_.block_weights +
           chunk.first / t_.depth.size * t_.stored() * point_size(t_.depth[0]);
  }

  /// Returns the size of one point's weights, for a chunk and a block.
  Index point_size(Range chunk) const { return t_.panel_size(chunk.size) * (t_.block / t_.panel); }

  Index tasks() const {
    return p_.groups * ceil_div(p_.out_channels, t_.panel) * parts_.count *
           slices_of(p_.in_channels).count;
  }

  /// Runs one of the tasks() that together transform all weights into `all`.
  void transform_share(Source weight, Index task, T* all, T* scratch) const {
    const Blocks slices = slices_of(p_.in_channels);
    const Range ins = slices.take(task);
    const Range parts = parts_.take(task);
    const Index out = Blocks(ceil_div(p_.out_channels, t_.panel), 1).take(task).first * t_.panel;
    const Index group = task;
    for (Index part = parts.first; part < parts.end(); ++part) {
      const Index term = part * p_.in_channels + ins.first;
      gather(weight, group, out, {term, ins.size}, scratch);
      if (t_.checked) {
        const WeightStats<T> stats(t_, all, group);
        const Index share = part * slices.count + ins.first / slices.size;
        const Rows<T> statistics = {
            stats.statistics + statistic_count * share * stats.row_stride + out, stats.row_stride};
        for (int row = 0; row < statistic_count; ++row)
          std::fill_n(statistics.data + row * stats.row_stride, t_.panel, 0);
        measure_panel(scratch, stats, out, ins, statistics);
      }
      for (Index done = 0; done < ins.size;) {
        const Range chunk = t_.depth[(term + done) / t_.depth.size];
        const Index count = std::min(chunk.end() - term, ins.size) - done;
        T* const to = all + chunk_offset(group, out, chunk);
        const Index offset = offset_in(chunk, out, term + done);
        if (t_.weights_late()) {
          keep_gathered(scratch, {done, count}, to + offset * t_.taps);
        } else {
          transform_gathered(scratch, {done, count}, {to + offset, point_size(chunk)});
        }
        done += count;
      }
    }
  }

  /// Balances one panel of each chunk and point for the paired kernel. `task` counts the panels of
  /// all groups.
  void balance_panels(const PackedKernel<T>& kernel, Index task, T* all) const {
    const Range outs = Blocks(p_.out_channels, t_.panel, t_.panel).take(task);
    for (Index number = 0; number < t_.depth.count; ++number) {
      const Range chunk = t_.depth[number];
      T* panel = all + chunk_offset(task, outs.first, chunk) +
                 offset_in(chunk, outs.first, chunk.first) - t_.kernel.header;
      for (Index point = 0; point < t_.points; ++point, panel += point_size(chunk))
        kernel.finish_panel(panel, chunk.size, outs.size);
    }
  }

  /// Forms one row of the points of a panel's chunk, from taps that were kept for a late transform.
  void transform_late(const T* taps, Index terms, Index row, Rows<T> points) const {
    const WinogradAxis& x = t_.axes[2];
    const Index tap_rows = t_.taps / x.taps;
    kernels_.transforms.filters_to_points(
        {taps, terms * t_.panel / kernels_.lanes, outer_matrix_.data() + row * tap_rows,
         static_cast<int>(tap_rows), points},
        static_cast<int>(x.points), static_cast<int>(x.outputs));
  }

  /// Sums |w| over a sample of the filters for each channel of a slice, for scale_channels().
  void sample_channels(Source weight, Index group, Index slice, const WeightStats<T>& stats,
                       T* scratch) const {
    const Range ins = slices_of(p_.in_channels)[slice];
    std::fill_n(stats.upper + ins.first, ins.size, 0);
    for (Index out = 0; out < std::min(sample_size(), p_.out_channels); out += t_.panel) {
      add_up_taps(weight, group, out, ins, scratch);
      for (Index in = 0; in < ins.size; ++in)
        stats.upper[ins.first + in] +=
            std::reduce(scratch + in * t_.panel, scratch + (in + 1) * t_.panel);
    }
  }

  /// Averages |w| / g over a sample of the channels for each filter of a panel, for
  /// scale_filters().
  void sample_filters(Source weight, Index group, Index out, const WeightStats<T>& stats,
                      T* scratch) const {
    const Blocks slices = slices_of(p_.in_channels);
    const Index count = std::min(slices.count, ceil_div(sample_size(), slices.size));
    const auto weights = static_cast<T>(t_.taps * slices[count - 1].end());
    T* const means = stats.filter_scales + out;
    std::fill_n(means, t_.panel, 0);
    for (Index number = 0; number < count; ++number) {
      const Range ins = slices[number];
      add_up_taps(weight, group, out, ins, scratch);
      for (Index in = 0; in < ins.size; ++in) {
        const T scale = stats.channel_scales[ins.first + in] / weights;
        for (Index at = 0; at < t_.panel; ++at) means[at] += scratch[in * t_.panel + at] * scale;
      }
    }
  }

  /// Transforms one chunk on the fly. The chunk lies within one part of the kernel, and `points`
  /// gets a row for each point. If the plan is checked, the chunk is added to the `statistics`.
  void transform_chunk(Source weight, Index group, Range outs, Range chunk, Rows<T> points,
                       const WeightStats<T>& stats, T* statistics, T* scratch) const {
    const Blocks slices = slices_of(chunk.size);
    for (Index out = outs.first; out < outs.end(); out += t_.panel) {
      for (Index number = 0; number < slices.count; ++number) {
        const Range terms = {chunk.first + slices[number].first, slices[number].size};
        gather(weight, group, out, terms, scratch);
        if (t_.checked) {
          measure_panel(scratch, stats, out, {terms.first % p_.in_channels, terms.size},
                        {statistics + out - outs.first, t_.block});
        }
        transform_gathered(scratch, {0, terms.size},
                           {points.data + offset_in(chunk, out, terms.first), points.stride});
      }
    }
  }

  /// Returns what the products of this chunk should prefetch: a share of the untransformed weights
  /// of the next channels. To gather those straight from memory would take half as long as the
  /// products.
  typename Product<T>::Prefetch prefetch_for(Source weight, Index group, Index out,
                                             Index chunk) const {
    const Index parts = t_.parts();
    const Index next = chunk / parts + 1;
    if (next == t_.chunks.count) out += t_.block;
    const bool channels_last = p_.weight.channel == 1;
    if (converts_factors(p_) || out >= p_.out_channels ||
        (!channels_last && p_.weight.channel != p_.taps()))
      return {};
    const Range ins = t_.chunks[next % t_.chunks.count];
    const Index rows_each = channels_last ? p_.taps() : 1;
    const Index stride = p_.weight.outer / rows_each;
    const Index rows = ceil_div(t_.block * rows_each, parts * t_.points);
    weight = weight + offset_of(group, out, ins.first) + chunk % parts * t_.points * rows * stride;
    return {.data = weight.as<const T>(),
            .rows = rows,
            .width = ins.size * p_.weight.channel,
            .stride = stride,
            .repeat = rows * stride};
  }

 private:
  Index offset_of(Index group, Index out, Index in) const {
    return group * p_.weight_group + out * p_.weight.outer + in * p_.weight.channel;
  }

  static Blocks slices_of(Index channels) {
    return {channels, WinogradTiling::weight_slice, WinogradTiling::weight_slice};
  }

  /// Returns the offset of a term of the panel at `out`, within one point of a chunk.
  Index offset_in(Range chunk, Index out, Index term) const {
    return out % t_.block / t_.panel * t_.panel_size(chunk.size) + t_.kernel.header +
           (term - chunk.first) * t_.panel;
  }

  /// Copies the weights of one panel to `to`, as [tap][term][output channel]. The terms lie within
  /// one part of the kernel. Taps and output channels that the weight lacks become zeros.
  void gather(Source weight, Index group, Index out, Range terms, T* to) const {
    Index part = terms.first / p_.in_channels;
    const auto take_position = [&](Index WinogradAxis::*field) {
      Extent position;
      for (int at = spatial_axes - 1; at >= 0; --at)
        position[at] = Blocks(t_.axes[at].*field, 1).take(part).first;
      return position;
    };
    const Extent run = take_position(&WinogradAxis::runs);
    const Extent piece = take_position(&WinogradAxis::pieces);
    const Extent taps = each_axis(t_.axes, &WinogradAxis::taps);
    const Extent tap_strides = strides_of(taps, t_.weight_row_stride);
    const Index outs = std::min(t_.panel, p_.out_channels - out);

    Index offset = offset_of(group, out, terms.first % p_.in_channels);
    std::array<CopyAxis, spatial_axes> along;
    bool whole = outs == t_.panel;
    for (int at = 0; at < spatial_axes; ++at) {
      const Index runs = t_.axes[at].runs;
      const Index first = run[at] + runs * piece[at] * taps[at];
      offset += first * p_.weight.spatial[at];
      along[at] = {steps_within(first, runs, taps[at], 0, p_.axes[at].kernel).size,
                   runs * p_.weight.spatial[at], tap_strides[at]};
      whole = whole && along[at].size == taps[at];
    }
    if (!whole) fill(kernels_, T{0}, to, t_.taps * t_.weight_row_stride);
    copy(kernels_, weight + offset, to,
         {{outs, p_.weight.outer, 1},
          {terms.size, p_.weight.channel, t_.panel},
          along[0],
          along[1],
          along[2]});
  }

  /// Returns the least number of filters or channels in a sample. Weights that are packed once are
  /// worth a larger one.
  Index sample_size() const { return p_.prepared ? 64 : 1; }

  /// Sums |w| over the taps of the kernel's first part, and leaves the sums in `scratch` as [input
  /// channel][output channel of the panel].
  void add_up_taps(Source weight, Index group, Index out, Range ins, T* scratch) const {
    gather(weight, group, out, ins, scratch);
    kernels_.checks->make_absolute(scratch, t_.taps * t_.weight_row_stride);
    kernels_.checks->add_shifted(scratch, ins.size * t_.panel, t_.weight_row_stride, t_.taps);
  }

  /// Adds the channels that were gathered into `scratch` to the statistics of a panel.
  void measure_panel(const T* scratch, const WeightStats<T>& stats, Index out, Range ins,
                     Rows<T> statistics) const {
    kernels_.checks->measure_filters({{scratch, t_.weight_row_stride},
                                      t_.taps,
                                      ins.size,
                                      t_.panel,
                                      stats.channel_scales + ins.first,
                                      stats.thresholds + ins.first,
                                      stats.filter_scales + out,
                                      statistics});
  }

  /// Stores some of the terms that were gathered into `scratch`, as FilterRow takes them.
  void keep_gathered(const T* scratch, Range terms, T* to) const {
    const Index lanes = kernels_.lanes;
    copy(kernels_, scratch + terms.first * t_.panel, to,
         {{terms.size * t_.panel / lanes, lanes, t_.taps * lanes},
          {t_.taps, t_.weight_row_stride, lanes},
          {lanes, 1, 1}});
  }

  /// Transforms some of the terms that were gathered into `scratch`.
  void transform_gathered(T* scratch, Range terms, Rows<T> points) const {
    const WinogradAxis& x = t_.axes[2];
    const Index outer_taps = t_.taps / x.taps;
    const Index row = t_.weight_row_stride;
    T* const halfway = scratch + t_.taps * row;
    const bool one_axis = t_.points == x.points;
    Product<T> product;
    product.rows = x.points;
    product.columns = terms.size * t_.panel;
    product.depth = x.taps;
    product.a = {row_matrix_.data(), x.taps, 1};
    product.b = {scratch + terms.first * t_.panel, row, micro_.shape.nr};
    product.c = one_axis ? points : Rows<T>{halfway, row};
    product.repeat = {.size = outer_taps, .b = x.taps * row, .c = x.points * row};
    micro_.multiply(product);
    if (one_axis) return;
    product.rows = t_.points / x.points;
    product.depth = outer_taps;
    product.a = {outer_matrix_.data(), outer_taps, 1};
    product.b = {halfway, x.points * row, micro_.shape.nr};
    product.c = {points.data, x.points * points.stride};
    product.repeat = {.size = x.points, .b = row, .c = points.stride};
    micro_.multiply(product);
  }

  const ConvProblem& p_;
  const WinogradTiling& t_;
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;
  Blocks parts_;                 ///< A task takes one of these blocks of the kernel's parts.
  std::vector<T> row_matrix_;    ///< This is G of the innermost axis.
  std::vector<T> outer_matrix_;  ///< This is the Kronecker product of the other two axes' G.
};

}  // namespace faltung
