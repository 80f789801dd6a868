// The shape of a Winograd convolution's tiles, the sizes of its loops and buffers, and its cost.
// winograd.cpp has the formula and a picture of the loops.
#pragma once

#include <optional>
#include <string>

#include "kernels/winograd_matrices.hpp"
#include "solvers/patch.hpp"

namespace faltung {

/// How one axis is transformed. A stride splits the kernel into phases, which PatchAxis calls
/// `runs`, and each run is cut into `pieces` of `taps`. A *part* is one piece of one run, and acts
/// as one more input channel of F(outputs, taps). For example, 11 taps with a stride of 2 can be
/// 2 runs of 2 pieces of 3 taps, which makes 4 parts and adds one tap of zero. An axis that is not
/// transformed has F(1, 1).
struct WinogradAxis {
  Index points = 1;  ///< It equals outputs + taps - 1.
  Index outputs = 1;
  Index taps = 1;
  Index pieces = 1;
  Index runs = 1;

  /// A tile's outputs lie so far apart, since a dilation interleaves so many tiles.
  Index shift = 1;

  double growth = 1;  ///< The transforms multiply the squared rounding error by this factor.
  const WinogradMatrices* matrices = nullptr;

  /// Returns the spacing of the grid on which the tiles lie, however the work is divided.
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

/// Returns the time that the check spends on suspect outputs of ordinary data, as a share of the
/// time of the products.
double suspect_time_share(DType dtype, double growth);

/// Returns a name such as "F(4,3) x F(4,3)".
std::string name_of(const WinogradAxes& axes);

/// Returns the ways to treat an axis. The first leaves it untransformed, and all others save
/// multiplications.
std::vector<WinogradAxis> axis_options(const Window& window);

/// Returns the squared error that the accuracy allows, in units of the squared error of one
/// rounding. Independent errors add in squares, so this is a number of roundings.
double rounding_budget(DType dtype, Accuracy accuracy);

/// The transforms themselves count as so many roundings, besides those of the sums at the points.
inline constexpr double roundings_in_transforms = 25;

/// When the weights are transformed.
enum class WeightTransform : std::uint8_t {
  ahead,  ///< All are transformed before the tasks start, or when a layer packs them.

  /// Each task gathers and transforms those that it needs, one chunk at a time, so that they never
  /// pass through memory.
  on_the_fly,

  /// A layer packs the taps as they are, and each task transforms a row of points just before it
  /// multiplies by them. With few tiles, that takes less time than reading all points from memory.
  late,

  /// They are transformed ahead, and then balanced for the paired kernel, which forms the products.
  /// The accuracy check has no model of that kernel's errors, so this needs the accuracy "fast".
  paired,
};

/// The blocking of one problem for one shape of tile.
struct WinogradTiling {
  /// Bounds on the tiles and the output channels of a task, which the constructor rounds.
  struct Limits {
    Index tiles;
    Index outs;

    /// If this is set, `block` shrinks with `outs`. That needs weights on the fly, since those
    /// that are transformed ahead are laid out by blocks.
    bool narrow_block = false;

    /// If this is set, the threads transform one box together, and then share out its outputs.
    bool shares_tiles = false;
  };

  WinogradAxes axes;
  Limits limits;

  WeightTransform weight_transform;

  Index points = 1;  ///< A tile has so many points over all its axes.
  Index taps = 1;    ///< One part of the kernel has so many taps over all its axes.
  Index width;       ///< One position of the patch has so many values: runs times input channels.
  Blocks depth;      ///< The sum at a point has pieces times `width` terms.

  /// One call of the micro-kernel adds up one chunk. The chunks divide the whole depth or, with
  /// weights on the fly, the input channels of each part.
  Blocks chunks;

  Blocks patch_channels;  ///< The input channels are gathered into the patch in these blocks.
  Index panel;            ///< A row of the transformed weights holds so many output channels.
  Index block;      ///< So many output channels are multiplied together. They are whole panels.
  Index slice;      ///< A transform takes so many channels of a tile at once, which fit in L1.
  Blocks outs;      ///< A task takes one of these ranges of output channels.
  Boxes boxes;      ///< A task takes one of these boxes of the output, counted after pooling.
  BoxSizes sums{};  ///< A box has this size before pooling.
  Index tiles = 1;  ///< A box has at most so many tiles.
  Patch patch;
  bool staged;   ///< The result is formed in scratch, and is then stored.
  bool stream;   ///< The result is written with non-temporal stores.
  bool checked;  ///< The accuracy check runs.

  // All strides and sizes from here on count elements. At each point, the transformed input is a
  // matrix of tiles x depth, and the products are one of tiles x block.
  Index input_row_stride;
  Index input_point_stride;
  Index product_point_stride;
  Index weight_row_stride;        ///< The gathered weights of successive taps lie so far apart.
  Index weight_scratch;           ///< The transform of the weights needs so much scratch.
  Index block_weights;            ///< The stored weights of one block have this size.
  Index weights;                  ///< All weights that are stored have this size.
  Index weight_point_stride = 0;  ///< It is for the weights that a task transforms.
  Index patch_size;  ///< The products later take the patch's place, so this covers both.
  Index tile_size;
  Index inputs_size;  ///< The transformed input of a box has this size.
  Index staging_size = 0;

  // With paired sums, the input is a strip for each chunk and point, which starts with its notes.
  // The tiles pass through matrices of `strip_batch` rows on their way there.
  PackedKernelShape kernel = {.mr = 1, .nr = 1, .header = 0, .group_terms = 1};
  Index strip_batch = 0;
  Index notes_size = 0;
  Index strip_size = 0;

  // These lay out the WeightStats of one group. A share is the terms that one task transforms.
  Index stats_channel_row = 0;
  Index stats_filter_row = 0;
  Index stats_shares = 0;
  Index stats_size = 0;

  // These lay out WinogradCheck::Scratch, whose whole size is `check_size`.
  Index norms_size = 0;  ///< The size of an array with a norm for each position of the patch.
  Index window_size = 0;
  Index check_size = 0;

  WinogradTiling(const ConvProblem& problem, const Machine& machine, const WinogradAxes& shape,
                 const Limits& most, WeightTransform when);

  bool weights_on_the_fly() const { return weight_transform == WeightTransform::on_the_fly; }
  bool weights_late() const { return weight_transform == WeightTransform::late; }

  bool is_paired() const { return weight_transform == WeightTransform::paired; }

  /// Returns the size of the weights of one point, for a chunk of so many terms and one panel.
  Index panel_size(Index terms) const {
    return kernel.header + round_up(terms, kernel.group_terms) * panel;
  }

  /// Returns the number of values that are stored for one filter.
  Index stored() const { return weights_late() ? taps : points; }

  /// Returns the cheapest tiling that is accurate enough. There is none if no axis has two taps in
  /// a run, or if none can cost less than `to_beat`.
  static std::optional<WinogradTiling> choose(const ConvProblem& problem, const Machine& machine,
                                              double to_beat);

  /// Returns the number of times that `chunks` repeats along the depth.
  Index parts() const { return depth.total / chunks.total; }

  Index chunk_count() const { return parts() * chunks.count; }
  Range chunk(Index number) const {
    const Range within = chunks[number / parts()];
    return {number % parts() * chunks.total + within.first, within.size};
  }

  /// Returns the size of one thread's scratch.
  Index scratch() const;

  /// Returns the size of what all tasks read: the transformed weights and their statistics.
  Index shared() const { return weights + groups_ * stats_size; }

  /// Returns the size of the tiles that the threads share, with the norms of each block of
  /// channels.
  Index shared_tiles() const {
    return limits.shares_tiles ? inputs_size + patch_channels.count * 2 * norms_size : 0;
  }

  /// Returns the number of boxes in all groups.
  Index box_count() const { return groups_ * boxes.count(); }

  /// Returns the part of task_cycles() that the transform of the input takes.
  double input_cycles() const { return input_cycles_; }

  Index tasks() const { return groups_ * outs.count * boxes.count(); }
  double task_cycles() const { return task_cycles_; }
  double cycles() const { return cycles_; }

  /// Returns the cycles plus penalties for too few tasks and for a tight workspace.
  double cost() const { return cost_; }

  /// A chunk has at most so many terms, because A^T magnifies the rounding errors of its sum.
  static constexpr Index longest_sum = 128;

  /// A chunk whose weights are transformed on the fly has at most so many terms. With fewer, the
  /// micro-kernel would wait for the products that it adds to.
  static constexpr Index on_the_fly_chunk = 64;

  /// The weights of so many input channels are transformed together.
  static constexpr Index weight_slice = 16;

 private:
  void cut_boxes(const ConvProblem& problem);
  void lay_out_strips(const Machine& machine);
  void lay_out_check(const ConvProblem& problem, const Machine& machine);
  void estimate(const ConvProblem& problem, const Machine& machine);

  Index groups_;
  double input_cycles_ = 0;
  double task_cycles_ = 0;
  double cycles_ = 0;
  double cost_ = 0;
};

}  // namespace faltung
