// The tiles of an FFT convolution, their division into tasks, and its cost. The size of a tile
// follows from the kernel's, not from the image's. fft.cpp has a picture of the loops.
#pragma once

#include <bit>
#include <optional>

#include "solvers/image.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// Returns the rows of the matrix into which a single axis of this length is folded.
inline Index folded_rows(Index length) {
  return Index{1} << std::countr_zero<std::uint64_t>(length) / 2;
}

/// A task takes two tiles of one image through all input channels of a group, for a block of its
/// output channels. All sizes count real elements.
struct FftTiling {
  Extent lengths;  ///< The sides of a tile are powers of two.
  Index size;      ///< This is the product of the lengths.
  Index rows;      ///< Each plane of a tile is transformed as a matrix of `rows` x `columns`.
  Index columns;
  bool folded;  ///< The tile has a single axis, which is folded into such a matrix.

  /// Each tile yields one box of the output, counted after pooling.
  std::array<Blocks, spatial_axes> boxes;

  Extent sums{};       ///< A box has this size before pooling.
  Index tiles = 1;     ///< One image has so many tiles.
  Blocks outs;         ///< A task takes one of these blocks of output channels.
  bool staged;         ///< The result is formed in scratch, and is then stored.
  Index part_stride;   ///< The real and the imaginary part of a tile lie so far apart.
  Index spectra_size;  ///< The spectra of all filters have this size.

  /// This is the size of the spectra and of the FftFilterStats that follow them.
  Index weights;

  /// The check keeps a MaxAndSum of each input channel in so much scratch.
  Index input_stats_size;

  double cycles = 0;

  /// This is the cycles plus penalties for too few tasks and a tight workspace.
  double cost = 0;

  FftTiling(const ConvProblem& problem, const Machine& machine, const Extent& tile,
            Index most_outs);

  /// Returns the cheapest tiling. There is none if the kernel or the pooling window is too large
  /// for any tile.
  static std::optional<FftTiling> choose(const ConvProblem& problem, const Machine& machine);

  /// Returns a lower bound on the cycles of every tiling.
  static double least_cycles(const ConvProblem& problem, const Machine& machine);

  /// One FftFilterStats fits in so many elements.
  static constexpr Index filter_stats_size = 34;

  Index pairs() const { return ceil_div(tiles, 2); }
  Index scratch() const { return 2 * part_stride * (2 + outs.size) + input_stats_size; }
  Index tasks() const { return tasks_; }
  double task_cycles() const { return task_cycles_; }

 private:
  Index tasks_;
  double task_cycles_;
};

}  // namespace faltung
