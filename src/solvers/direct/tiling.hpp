// How a direct convolution is cut into tasks: a box of pixels, by some groups, by some outputs.
#pragma once

#include <string>

#include "solvers/direct/filters.hpp"
#include "solvers/patch.hpp"

namespace faltung {

/// What the vector lanes run along.
enum class Lanes : std::uint8_t { channels, pixels, groups };

/// A task's sums mostly start from the residual. A scale must not touch that, so if there are both,
/// the post-ops are a pass of their own over the staged sums.
inline bool finishes_apart(const ConvProblem& p) {
  return p.epilogue.scales && p.epilogue.residual;
}

/// The innermost axes of a box that are contiguous both in the patch and in the result.
struct PixelRun {
  Index length;
  int outermost;

  PixelRun(const BoxSizes& sizes, const PixelStrides& patch, const PixelStrides& result);
};

struct Tiling {
  struct Limits {
    Index pixels;  ///< After pooling.
    Index groups;
    Index outs;
    Index channels;  ///< Of one group, in one patch.
    bool flat;       ///< See Patch::Style.
  };

  enum class Filters : std::uint8_t { in_place, prepared, packed_by_thread, packed_by_task };

  Lanes lanes;
  Limits limits;
  Blocks channels;
  Blocks outs;
  Blocks groups;    ///< Several only with all of their channels and outputs, or in the lanes.
  Boxes boxes;      ///< After pooling.
  BoxSizes sums{};  ///< The size of a box before pooling.
  Patch patch;
  Filters filters = Filters::in_place;
  FilterLayout filter_layout;
  bool staged = false;  ///< Whether a box is formed in scratch, and then pooled or copied out.
  PixelStrides result;  ///< Of where it is formed.
  bool stream = false;
  bool boxes_innermost = false;  ///< Whether neighbouring tasks share weights, or else input.

  // In elements: all weights when they are packed, and the parts of a thread's scratch.
  Index packed_size = 0;
  Index patch_size = 0;
  Index filter_size = 0;
  Index staging_size = 0;
  Index bias_size = 0;

  Tiling(const ConvProblem& problem, Lanes along, const Machine& machine, const Limits& most);

  /// Sets the cycles, which a search for the size does not need.
  Tiling& estimate(const ConvProblem& problem, const Machine& machine);

  /// The largest tasks that suit the caches and the workspace, estimated.
  static Tiling for_one_thread(const ConvProblem& problem, Lanes along, const Machine& machine);

  /// No tiling takes fewer.
  static double least_cycles(const ConvProblem& problem, Lanes along, const Machine& machine);

  Index scratch() const { return patch_size + filter_size + staging_size + bias_size; }
  Index pixels() const { return pixels_in(sums); }
  Index tasks() const { return groups.count * outs.count * boxes.count(); }
  double task_cycles() const { return task_cycles_; }
  double cycles() const { return cycles_; }
  std::string describe() const;

 private:
  void place_result(const ConvProblem& problem, const Machine& machine);
  void place_filters(const ConvProblem& problem, const Machine& machine);

  double task_cycles_ = 0;
  double cycles_ = 0;
};

}  // namespace faltung
