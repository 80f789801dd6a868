// The tiles of an FFT convolution. Their size follows from the kernel's, not from the image's.
#pragma once

#include <optional>

#include "solvers/image.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// A task takes two tiles of one image, as the real and the imaginary part of one transform,
/// through all input channels of a group, for a block of its outputs.
struct FftTiling {
  Extent lengths;  ///< Of a tile: powers of two.
  Index size;      ///< Their product.
  /// A tile is transformed as matrices of rows x columns. One with a single axis is folded into
  /// one.
  Index rows;
  Index columns;
  bool folded;
  std::array<Blocks, spatial_axes> boxes;  ///< After pooling.
  Extent sums{};                           ///< The size of a box before pooling.
  Index tiles = 1;                         ///< In one image.
  Blocks outs;
  bool staged;
  Index part;     ///< From the real to the imaginary part of a tile.
  Index spectra;  ///< Of all filters. The notes of the check follow them.
  Index weights;
  Index measures;  ///< The scratch that the check needs for the sizes of the inputs.
  double cycles = 0;
  double cost = 0;  ///< With what a lack of tasks or room costs.

  FftTiling(const ConvProblem& problem, const Machine& machine, const Extent& tile,
            Index most_outs);

  /// The cheapest. None if the kernel or the pooling window is too large for any tile.
  static std::optional<FftTiling> choose(const ConvProblem& problem, const Machine& machine);

  /// No tiling takes fewer.
  static double least_cycles(const ConvProblem& problem, const Machine& machine);

  /// Room for one FilterNotes.
  static constexpr Index notes_size = 34;

  Index pairs() const { return ceil_div(tiles, 2); }
  Index scratch() const { return 2 * part * (2 + outs.size) + measures; }
  Index tasks() const { return tasks_; }
  double task_cycles() const { return task_cycles_; }

 private:
  Index tasks_;
  double task_cycles_;
};

}  // namespace faltung
