// How the solvers of a weight gradient divide it into tasks. The gradient is a reduction over all
// pixels of all images:
//
//     dw[out][in][tap] = the sum over the pixels p of grad_output[out][p] * input[in][p + tap]
//
// The result is small and the sum is long, so the sum must be split too, as in split-k. The pixels
// are cut into boxes that fit in cache. A *slab* is a range of consecutive boxes, and so one part
// of the reduction.
//
//     for each task: a block of dw's channels x a slab          the threads share out these
//       for each box of the slab: add its terms to the block's partial sums
//     for each block: add the partial sums of its slabs in order, and store them
//
// The number of slabs does not depend on the threads, so neither do the bits of the result.
#pragma once

#include <limits>
#include <utility>

#include "solvers/direct/filters.hpp"
#include "solvers/image.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// The strides of a weight, or of a block's sums.
struct FilterStrides {
  Index group = 0;
  Index out = 0;
  Index in = 0;
  Extent tap{};
};

/// Upper bounds on the sides of a block, by which it is cut finer for many threads.
struct BlockLimits {
  static constexpr Index none = std::numeric_limits<Index>::max();

  Index groups = none;
  Index outs = none;
  Index ins = none;
};

/// The blocks, boxes and slabs of one problem, and its cost. Each solver fills in the blocks, the
/// boxes and their cycles, and then calls cut_slabs(). All sizes count elements.
struct GradientBlocking {
  Blocks groups;  ///< A block has several groups only if it has all of their channels.
  Blocks outs;
  Blocks ins;
  Boxes boxes;
  Index slabs = 1;

  /// If this is set, no block is stored before all are summed. A result that is added to the old
  /// output may be stored only once, so a plan that may have to start again must wait.
  bool defers_stores = false;

  FilterStrides sums;     ///< This is the layout of a block's sums. Its taps are evenly spaced.
  Index sums_size = 0;    ///< A block's sums have this size.
  Index own_scratch = 0;  ///< A task needs so much scratch besides its sums.

  double box_cycles = 0;   ///< A task takes so many cycles for each box.
  double slab_cycles = 0;  ///< A task takes so many more cycles at the end of its slab.
  double cycles = 0;
  double cost = any_cost;  ///< This is the cycles plus penalties, as for too few tasks.

  /// Cuts the output's pixels into boxes of about `pixels`, whose sides are multiples of `pitch`.
  void cut_boxes(const ConvProblem& problem, Index pixels, const Extent& pitch = {1, 1, 1});

  /// Cuts the blocks down to `most`, at multiples of `units`.
  void narrow_blocks(const BlockLimits& most, const BlockLimits& units);

  /// Lays the sums out as [input channel][tap][`unit` elements], and returns the size of that.
  Index lay_out_filters(const ConvProblem& problem, Index unit);

  /// Chooses the number of slabs, and sets the cost. No slab has more than `most_boxes`, which
  /// bounds the rounding error, if the workspace has room for that.
  void cut_slabs(const ConvProblem& problem, const Machine& machine, Index most_boxes);

  Box box(Index number) const { return boxes.take(number); }

  Index block_count() const { return groups.count * outs.count * ins.count; }
  FilterBlock block(Index number) const {
    FilterBlock found;
    found.channels = ins.take(number);
    found.outs = outs.take(number);
    found.groups = groups.take(number);
    return found;
  }

  Index tasks() const { return slabs * block_count(); }
  double task_cycles() const {
    return real(ceil_div(boxes.count(), slabs)) * box_cycles + slab_cycles;
  }

  /// Returns whether all sums are kept until every task has ended, and are only then stored.
  bool stores_late() const { return slabs > 1 || defers_stores; }

  /// Returns the size of the partial sums that outlive their tasks.
  Index shared() const { return stores_late() ? slabs * block_count() * sums_size : 0; }

  Index scratch() const { return own_scratch + (stores_late() ? 0 : sums_size); }

  /// Returns whether this blocking is better. One that fits the workspace beats any that does not.
  /// Of two that fit the cheaper wins, and of two that do not the smaller.
  bool beats(const GradientBlocking& other, const Machine& machine) const {
    const auto order = [&](const GradientBlocking& one) {
      return std::pair(std::max(one.shared() + one.scratch(), machine.workspace), one.cost);
    };
    return order(*this) < order(other);
  }
};

/// Returns the cycles to read `channels` of a box of grad_output, which are `channel_step` apart,
/// and to copy them into this layout.
double fetch_cycles(const ConvProblem& problem, const Machine& machine,
                    const GradientBlocking& blocking, Index channels, Index channel_step,
                    Layout layout);

}  // namespace faltung
