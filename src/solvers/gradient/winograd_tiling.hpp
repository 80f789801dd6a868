// The tiles of Winograd's weight gradient, the layout of its scratch, and its cost. winograd.cpp
// has the formula and a picture of the loops.
#pragma once

#include <optional>

#include "solvers/gradient/blocking.hpp"
#include "solvers/transform/winograd_tiling.hpp"

namespace faltung {

/// Each block transforms its own input and grad_output, so larger blocks repeat fewer transforms.
/// That pays for as long as their products at all points stay in cache.
struct WinogradGradientTiling : GradientBlocking {
  /// Bounds on the rows and output channels of a block, and on the tiles of a box.
  struct Limits {
    Index rows;
    Index outs;
    Index tiles;
    double roundings;  ///< A sum at a point may take so many roundings; see rounding_budget().
  };

  WinogradAxes axes;
  Limits limits;
  bool checked;         ///< The accuracy check runs.
  Index points = 1;     ///< A tile has so many points over all its axes.
  Index product_count;  ///< There is a product for each point, and one more for the check.
  Index tiles;          ///< A box has at most so many tiles.
  Index width;    ///< One position of the patch has so many values: runs times input channels.
  Index rows;     ///< A product has so many rows: pieces times `width`.
  Index columns;  ///< Its columns are the block's output channels, rounded up to whole vectors.
  Index slice;    ///< A transform takes so many channels of a tile at once, which fit in L1.
  Index inverse_rows;  ///< G^T is applied to so many rows at once, which fit in L1.
  Patch patch;
  Patch output_patch;  ///< It gathers grad_output, with zeros to fill the last tiles.

  // All strides and sizes from here on count elements. At each point, the transformed input is a
  // matrix of tiles x rows. The transformed grad_output follows it, as one of tiles x columns.
  Index patch_size;  ///< It covers either patch, and the buffer for G^T.
  Index input_row_stride;
  Index tile_point_stride;
  Index product_point_stride;
  Index strip;        ///< The check takes so many output channels together.
  Index most_strips;  ///< A block has at most so many strips; see winograd_check.hpp.
  Index check_size = 0;
  Index errors_offset;  ///< The estimated errors of a block's sums lie so far after them.

  /// One product of the check has at most so many rows, each of which is a strip.
  static constexpr Index check_rows = 48;

  /// One product of the check adds up at most so many pixels.
  static constexpr Index longest_chunk = 128;

  WinogradGradientTiling(const ConvProblem& problem, const Machine& machine,
                         const WinogradAxes& shape, const Limits& most,
                         const BlockLimits& finer = {});

  /// Returns the cheapest tiling that is accurate enough. There is none if no axis has two taps in
  /// a run, or if none can cost less than `to_beat`.
  static std::optional<WinogradGradientTiling> choose(const ConvProblem& problem,
                                                      const Machine& machine, double to_beat);
};

}  // namespace faltung
