// How the direct solvers cut a convolution into blocks. The weights of a group are a matrix of
// output channels ("outs") by terms, and a term is one tap of one input channel.
//
//     for each task: a box of output pixels, some groups, some outs   the threads share out these
//       start the sums from the residual, if there is one
//       for each chunk of input channels
//         gather the chunk's patch of the input                       it stays in L2, or in L1
//         pack the chunk's filters, unless they are at hand
//         for each step of at most 2 kc terms
//           for each group: add a product to the sums                 the micro-kernel does this
//       pool and store the sums, if they were formed in scratch
//
// The micro-kernel reads the patch through tables of offsets, so there is no im2col matrix. Its
// vector lanes run along the columns of C = A B, and the three solvers differ in what those are:
//
//     lanes      rows of C   columns of C   A                            B
//     channels   pixels      outs           the patch                    the filters, in panels
//     pixels     outs        pixels         the filters, in rows         the patch
//     groups     pixels      groups         each group's own patch       the filters, in panels
#pragma once

#include <string>

#include "solvers/direct/filters.hpp"
#include "solvers/patch.hpp"

namespace faltung {

/// The axis along which the vector lanes run. `channels` means the output channels of a group.
enum class Lanes : std::uint8_t { channels, pixels, groups };

/// Returns whether the post-ops are a pass of their own over the staged sums. A task's sums usually
/// start from the residual, but a scale must not multiply the residual.
inline bool finishes_apart(const ConvProblem& p) {
  return p.epilogue.scales && p.epilogue.residual;
}

/// The innermost axes of a box, as far as they are contiguous both in the patch and in the sums.
/// With the lanes along the pixels, one such run gives the columns of a product.
struct PixelRun {
  Index length;  ///< The run has so many pixels.
  int outermost_axis;

  PixelRun(const BoxSizes& sizes, const PixelStrides& patch, const PixelStrides& sums);
};

struct Tiling {
  /// Upper bounds on the blocks, which the constructor rounds to whole tiles.
  struct Limits {
    Index pixels;  ///< The pixels of a box are counted after pooling.
    Index groups;
    Index outs;
    Index channels;  ///< A chunk has so many input channels of each group.
    bool flat;       ///< The rows of the patch join into one run; see Patch::Style.
  };

  /// Where the micro-kernel reads the weights: in the caller's array, in the copy that a layer has
  /// packed ahead, or in scratch. There, either each thread packs them all once, or each task packs
  /// the block of its current chunk.
  enum class FilterSource : std::uint8_t { in_place, prepared, packed_by_thread, packed_by_task };

  Lanes lanes;
  Limits limits;
  Blocks channels;  ///< Its blocks are the chunks of a group's input channels.
  Blocks outs;

  /// A task takes several groups only if it takes them whole, or if the lanes run along them.
  Blocks groups;

  Boxes boxes;          ///< They divide the output, after pooling.
  BoxSizes unpooled{};  ///< The sums of a whole box have these sizes, before pooling.
  Patch patch;
  FilterSource filter_source = FilterSource::in_place;
  FilterLayout filter_layout;
  bool staged = false;       ///< A box is formed in scratch, and is then pooled or copied out.
  PixelStrides sum_strides;  ///< These are the staging area's strides, or else the output's.
  bool stream = false;       ///< The output is written with non-temporal stores.

  /// If this is set, neighbouring tasks differ in their box and share weights. Otherwise they share
  /// input. A thread runs neighbouring tasks, so the larger operand stays in its cache.
  bool boxes_innermost = false;

  Index packed_size = 0;  ///< All weights take so many elements when they are packed.

  // The parts of a thread's scratch, in this order, have so many elements.
  Index patch_size = 0;
  Index filter_size = 0;
  Index staging_size = 0;
  Index bias_size = 0;  ///< A scale and a bias whose channels lie apart are gathered here.

  Tiling(const ConvProblem& problem, Lanes along, const Machine& machine, const Limits& most);

  /// Fills in task_cycles() and cycles(). The constructor leaves that out, because the search for
  /// blocks that fit the caches needs only their sizes.
  Tiling& estimate(const ConvProblem& problem, const Machine& machine);

  /// Returns the largest blocks that suit the caches and the workspace, with their cycles
  /// estimated.
  static Tiling for_one_thread(const ConvProblem& problem, Lanes along, const Machine& machine);

  /// Returns a lower bound on the cycles of any tiling, which lets a hopeless bid skip its search.
  static double least_cycles(const ConvProblem& problem, Lanes along, const Machine& machine);

  Index scratch() const { return patch_size + filter_size + staging_size + bias_size; }
  Index pixels() const { return pixels_in(unpooled); }
  Index tasks() const { return groups.count * outs.count * boxes.count(); }
  double task_cycles() const { return task_cycles_; }
  double cycles() const { return cycles_; }
  std::string describe() const;

 private:
  void place_sums(const ConvProblem& problem, const Machine& machine);
  void place_filters(const ConvProblem& problem, const Machine& machine);

  double task_cycles_ = 0;
  double cycles_ = 0;
};

}  // namespace faltung
