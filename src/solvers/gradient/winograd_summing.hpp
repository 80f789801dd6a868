// The tiles of Winograd's weight gradient, and their division into tasks.
#pragma once

#include <optional>

#include "solvers/gradient/summing.hpp"
#include "solvers/transform/winograd_tiling.hpp"

namespace faltung {

/// Each block transforms its own inputs and outputs, so larger blocks transform less, for as long
/// as their products at all points stay in cache.
struct WinogradSumming : Summing {
  struct Limits {
    Index rows;
    Index outs;
    Index tiles;
    double roundings;  ///< That an error's square may amount to, before the transforms magnify it.
  };

  WinogradAxes axes;
  Limits limits;
  bool checked;
  Index points = 1;
  Index layers;     ///< The points, and one more for the check.
  Index tiles;      ///< The most in a box.
  Index width;      ///< The values at one position of the patch: runs times inputs.
  Index rows;       ///< Of a product: pieces times width.
  Index columns;    ///< The outputs, in whole vectors.
  Index slice;      ///< The values that pass through L1 together,
  Index back_rows;  ///< and the rows that do on the way back.
  Patch patch;
  Patch output_patch;  ///< Of grad_output, with zeros to fill its last tiles.

  // In elements. At each point, inputs are tiles x rows, and outputs are tiles x columns.
  Index patch_size;  ///< For either patch, and for the way back.
  Index input_row;
  Index tile_point;  ///< For a point's inputs, and then its outputs.
  Index product_point;
  Index strip;  ///< The outputs that the check takes together.
  Index most_strips;
  Index check_size = 0;
  Index errors_offset;  ///< From the sums of a block to the estimates of their errors.

  /// The most rows and pixels in one of the check's products.
  static constexpr Index stint_rows = 48;
  static constexpr Index longest_stint = 128;

  WinogradSumming(const ConvProblem& problem, const Machine& machine, const WinogradAxes& shape,
                  const Limits& most, const BlockLimits& finer = {});

  /// As WinogradTiling::choose.
  static std::optional<WinogradSumming> choose(const ConvProblem& problem, const Machine& machine,
                                               double to_beat);
};

}  // namespace faltung
