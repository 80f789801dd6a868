// The weights as the micro-kernel reads them. Each group has one matrix of output channels ("outs")
// by terms, whose terms are ordered by input channel and then by tap.
#pragma once

#include <optional>

#include "solvers/blocks.hpp"
#include "solvers/operands.hpp"

namespace faltung {

/// A block of the weights, with all of their taps. `channels` are the input channels.
struct FilterBlock {
  Range groups;
  Range outs;
  Range channels;

  static FilterBlock whole(const ConvProblem& p) {
    return {{0, p.groups}, {0, p.out_channels}, {0, p.in_channels}};
  }
};

/// Returns the problem with its groups and its output channels exchanged. The same packer then
/// serves when the lanes run along the groups.
inline ConvProblem groups_as_outputs(ConvProblem p) {
  std::swap(p.groups, p.out_channels);
  std::swap(p.weight_group, p.weight.outer);
  return p;
}

/// The strides of the weights' matrices, whose outputs may be cut into panels. Term t of output o
/// in group g lies at g * group + o / width * panel + o % width * out + t * term.
struct FilterLayout {
  Index width = 1;  ///< A panel has so many outputs. Without panels, that is all of them.
  Index out = 0;
  Index term = 0;
  Index panel = 0;
  Index group = 0;

  /// Returns the layout of the caller's weights, or nothing if their terms are not evenly spaced.
  static std::optional<FilterLayout> in_place(const ConvProblem& p) {
    Index step = 0;
    Index terms = 1;
    for (int axis = spatial_axes - 1; axis >= -1; --axis) {
      const Index size = axis < 0 ? p.in_channels : p.axes[axis].kernel;
      const Index stride = axis < 0 ? p.weight.channel : p.weight.spatial[axis];
      if (terms == 1) step = stride;
      if (size > 1 && stride != step * terms) return std::nullopt;
      terms *= std::max<Index>(size, 1);
    }
    return FilterLayout{p.out_channels, p.weight.outer, step, 0, p.weight_group};
  }

  /// Returns the packed layout for the micro-kernel's A, in which each output is a contiguous row.
  static FilterLayout rows(Index outs, Index terms) { return {outs, terms, 1, 0, outs * terms}; }

  /// Returns the packed layout for the micro-kernel's B.
  static FilterLayout panels(Index outs, Index terms, Index width) {
    return {width, 1, width, terms * width, terms * round_up(outs, width)};
  }

  Index offset(const FilterBlock& block, Index taps) const {
    const Index first = block.outs.first;
    return block.groups.first * group + first / width * panel + first % width * out +
           block.channels.first * taps * term;
  }

  /// Returns what a packer needs to write `block` of the problem's weights in this layout. Rows are
  /// for MicroKernel::pack_a, and panels for pack_b.
  template <class T>
  PackBlock<T> to_pack(const ConvProblem& p, Source weight, const FilterBlock& block, T* to) const {
    const Index first = block.groups.first * p.weight_group + block.outs.first * p.weight.outer +
                        block.channels.first * p.weight.channel;
    return {.from = (weight + first).data,
            .lines = {block.outs.size, p.weight.outer},
            .terms = {{block.channels.size, p.weight.channel},
                      {p.axes[0].kernel, p.weight.spatial[0]},
                      {p.axes[1].kernel, p.weight.spatial[1]},
                      {p.axes[2].kernel, p.weight.spatial[2]}},
            .to = to,
            .width = panel == 0 ? out : width,
            .panel = panel,
            .repeat = {block.groups.size, p.weight_group, group}};
  }
};

}  // namespace faltung
