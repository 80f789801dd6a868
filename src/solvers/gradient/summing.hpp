// How the solvers of a weight gradient cut it. Its sums run over all pixels, which are cut into
// boxes. A task sums one block of the gradient over one slab of neighbouring boxes. If there are
// several slabs, their sums are then added in order. Their number does not depend on the threads,
// so the bits of the result do not.
#pragma once

#include <limits>
#include <utility>

#include "solvers/direct/filters.hpp"
#include "solvers/image.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// Of a weight, or of a block's sums.
struct FilterStrides {
  Index group = 0;
  Index out = 0;
  Index in = 0;
  Extent tap{};
};

/// Bounds on a block, by which it is cut finer for many threads.
struct BlockLimits {
  static constexpr Index none = std::numeric_limits<Index>::max();

  Index groups = none;
  Index outs = none;
  Index ins = none;
};

struct Summing {
  Blocks groups;  ///< A block has several only with all of their channels.
  Blocks outs;
  Blocks ins;
  Boxes boxes;
  Index slabs = 1;

  /// A blend may be stored only once, so a plan that may have to start again holds back all blocks.
  bool holds_back = false;

  FilterStrides sums;  ///< The taps follow each other evenly.
  Index sums_size = 0;
  Index own_scratch = 0;  ///< That a task needs besides.

  double box_cycles = 0;  ///< That a block takes for each box,
  double end_cycles = 0;  ///< and for each slab.
  double cycles = 0;
  double cost = any_cost;  ///< With what a lack of tasks costs.

  /// Into Boxes whose sides are multiples of `pitch`.
  void cut_boxes(const ConvProblem& problem, Index pixels, const Extent& pitch = {1, 1, 1});

  /// Cuts the blocks down to `most`, at multiples of `units`.
  void narrow_blocks(const BlockLimits& most, const BlockLimits& units);

  /// Lays the sums out with the taps and then the inputs outside of `unit` elements. Returns the
  /// number of elements that this spans.
  Index lay_out_filters(const ConvProblem& problem, Index unit);

  /// Chooses the slabs, and sets the cost. No slab has more than `most_boxes`, if there is room for
  /// that.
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
    return real(ceil_div(boxes.count(), slabs)) * box_cycles + end_cycles;
  }

  /// Returns whether all sums are kept until every task has ended, and are only then stored.
  bool delivers_late() const { return slabs > 1 || holds_back; }

  Index shared() const { return delivers_late() ? slabs * block_count() * sums_size : 0; }
  Index scratch() const { return own_scratch + (delivers_late() ? 0 : sums_size); }

  /// One that keeps to the limit beats any that does not, and of two such the smaller wins.
  bool beats(const Summing& other, const Machine& machine) const {
    const auto order = [&](const Summing& one) {
      return std::pair(std::max(one.shared() + one.scratch(), machine.workspace), one.cost);
    };
    return order(*this) < order(other);
  }
};

/// The copy's cycles for a box of grad_output, to `channels` in this layout, with its reading.
double fetch_cycles(const ConvProblem& problem, const Machine& machine, const Summing& summing,
                    Index channels, Index channel_step, Layout layout);

}  // namespace faltung
