// The model of a core by which solvers size their blocks and estimate their cycles.
#pragma once

#include "core/solver.hpp"

namespace faltung {

/// How a strided copy moves its elements; see kernels/copy.hpp.
enum class Move : std::uint8_t { rows, spaced_rows, transposed, elements };

/// For a copy whose destination is contiguous along an axis that has stride `along` in the source.
/// `other` is the source's stride along the block's other axis.
Move move_for(Index along, Index other);

/// All sizes count elements of the problem's working type.
struct Machine {
  Index element_bytes;
  Index lanes;
  Index panel;
  Index accumulators;
  Index l1;
  Index l2;
  Index l3;
  Index workspace;  ///< The limit on a call's scratch.

  Machine(const Resources& resources, DType dtype);

  /// The longest sum that a tile forms at once.
  Index depth() const;

  /// Whether a result of this size would only push useful data out of the caches.
  bool should_stream(Index elements) const;

  /// Rounded up to whole cache lines.
  std::size_t bytes(Index elements) const;
  Index whole_lines(Index elements) const;

  /// Rounded up to an odd number of lines: rows of this length fall into different sets of a cache.
  Index odd_lines(Index elements) const;

  double multiply_cycles(Index rows, Index columns, Index depth) const;
  double copy_cycles(Move move, Index runs, Index run_length) const;

  /// For data that comes from beyond the second cache, or goes there.
  double fetch_cycles(Index elements) const;

  /// For work of so many `cycles` that reads, as it goes, `elements` of weights of size `total`.
  double while_streaming(double cycles, Index elements, Index total) const;
};

}  // namespace faltung
