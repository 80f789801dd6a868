// The tiles of a Winograd convolution, and their division into tasks.
#pragma once

#include <optional>
#include <string>

#include "kernels/winograd_matrices.hpp"
#include "solvers/patch.hpp"

namespace faltung {

/// Along one axis, the stride splits the kernel into `runs` (see PatchAxis), and each run is cut
/// into `pieces` of `taps`. Every piece of every run then acts as one more input channel of
/// F(outputs, taps). An axis that is not transformed has F(1, 1).
struct WinogradAxis {
  Index points = 1;
  Index outputs = 1;
  Index taps = 1;
  Index pieces = 1;
  Index runs = 1;
  Index shift = 1;    ///< Between the outputs of a tile: a dilation interleaves so many tiles.
  double growth = 1;  ///< Of the square of the rounding error.
  const WinogradMatrices* matrices = nullptr;

  /// Tiles lie on a grid of this pitch, however the work is divided.
  Index pitch() const { return points == 1 ? 1 : outputs * shift; }
  Index tiles_in(Index length) const { return length / outputs; }
};

using WinogradAxes = std::array<WinogradAxis, spatial_axes>;

inline Extent each_axis(const WinogradAxes& axes, Index WinogradAxis::*field) {
  return {axes[0].*field, axes[1].*field, axes[2].*field};
}

inline double growth_of(const WinogradAxes& axes) {
  return axes[0].growth * axes[1].growth * axes[2].growth;
}

/// The time that the check's doubts take on ordinary data, as a share of the products'.
double doubts_share(DType dtype, double growth);

/// As in "F(4,3) x F(4,3)".
std::string name_of(const WinogradAxes& axes);

/// Those that save multiplications, after the one that leaves the axis alone.
std::vector<WinogradAxis> ways_along(const Window& window);

/// The square of the error that the accuracy allows, in those of one rounding.
double most_roundings(DType dtype, Accuracy accuracy);
inline constexpr double roundings_in_transforms = 25;

/// A task transforms the input under a box of tiles, and then, for a block of outputs at a time,
/// multiplies at each point and transforms back.
struct WinogradTiling {
  struct Limits {
    Index tiles;
    Index outs;
    bool narrows = false;  ///< Whether few `outs` make the block narrower too. Needs own weights.
  };

  WinogradAxes axes;
  Limits limits;
  bool own_weights;  ///< Whether each task transforms those it needs, one chunk at a time.
  Index points = 1;  ///< Of a whole tile.
  Index taps = 1;
  Index width;      ///< The values at one position: runs times channels.
  Blocks depth;     ///< Pieces times width.
  Blocks chunks;    ///< Of the depth, or with `own_weights` of each of its parts: a run of a piece.
  Blocks gathered;  ///< The input channels of one patch.
  Index panel;      ///< The outputs in a row of the transformed weights,
  Index block;      ///< and those that are multiplied together.
  Index slice;      ///< The values that pass through L1 together.
  Blocks outs;      ///< Of a task.
  Boxes boxes;      ///< After pooling.
  BoxSizes sums{};  ///< The size of a box before pooling.
  Index tiles = 1;  ///< The most in a box.
  Patch patch;
  bool staged;
  bool stream;
  bool checked;

  // In elements. At each point, the input is tiles x depth and the products are tiles x block.
  Index input_row;
  Index input_point;
  Index product_point;
  Index weight_row;  ///< Of the weights that are transformed together, for each tap.
  Index weight_scratch;
  Index block_weights;
  Index weights;           ///< That are transformed before the tasks start.
  Index weight_point = 0;  ///< Of a task's own chunk.
  Index patch_size;        ///< Its room then serves for the products.
  Index tile_size;
  Index staging_size = 0;

  // For the check: the lengths of a Survey's rows, and its size; and the parts of a task's scratch.
  Index survey_values = 0;
  Index survey_filters = 0;
  Index survey_shares = 0;
  Index survey_size = 0;
  Index norms_size = 0;  ///< One value for each position of the patch.
  Index window_size = 0;
  Index check_size = 0;

  WinogradTiling(const ConvProblem& problem, const Machine& machine, const WinogradAxes& shape,
                 const Limits& most, bool own);

  /// The cheapest that keeps the promise of the accuracy. None if no axis has two taps in a run, or
  /// if none can cost less than `to_beat`.
  static std::optional<WinogradTiling> choose(const ConvProblem& problem, const Machine& machine,
                                              double to_beat);

  Index parts() const { return depth.total / chunks.total; }
  Index chunk_count() const { return parts() * chunks.count; }
  Range chunk(Index number) const {
    const Range within = chunks[number / parts()];
    return {number % parts() * chunks.total + within.first, within.size};
  }

  Index scratch() const;
  Index shared() const { return weights + groups_ * survey_size; }
  Index tasks() const { return groups_ * outs.count * boxes.count(); }
  double task_cycles() const { return task_cycles_; }
  double cycles() const { return cycles_; }
  double cost() const { return cost_; }  ///< With what a lack of tasks or room costs.

  /// The transforms magnify the error of the sums, so these are kept short.
  static constexpr Index longest_sum = 128;

  /// With `own_weights`. Shorter sums would wait for the products that they add to.
  static constexpr Index own_sum = 64;

  /// Of the channels whose weights are transformed together.
  static constexpr Index weight_slice = 16;

 private:
  void cut_boxes(const ConvProblem& problem);
  void lay_out_check(const ConvProblem& problem, const Machine& machine);
  void estimate(const ConvProblem& problem, const Machine& machine);

  Index groups_;
  double task_cycles_ = 0;
  double cycles_ = 0;
  double cost_ = 0;
};

}  // namespace faltung
