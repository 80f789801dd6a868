// Weight gradients with few weights and many pixels. A block sums one slab of the pixels for a few
// channels, and a second kernel adds the slabs. The order of every sum is fixed.
#pragma once

#include "core/plan.hpp"
#include "core/problem.hpp"

namespace faltung::cuda {

struct Reduction {
  static constexpr int threads = 256;
  static constexpr int resident_blocks = 2;  ///< So many blocks keep a multiprocessor busy.

  // A thread of the kernel that sums taps keeps a tile in registers: so many output channels, each
  // with a square or a row of taps.
  static constexpr int tile_channels = 4;
  static constexpr int square_rows = 3;
  static constexpr int tile_columns(int rows) { return rows == 1 ? 8 : rows; }

  /// That kernel sums so many terms from 0, and then adds them to the thread's total. The result is
  /// accurate if a thread also has at most so many of these rounds.
  static constexpr int round_terms = 256;

  /// If this is set, the input is one number, so that grad_output need only be summed. Otherwise
  /// the positions within an image of the input, and their offsets, must fit in 31 bits.
  bool only_sums = false;
  /// If this is set, neighbouring threads have neighbouring channels rather than positions.
  bool channels_last = false;
  int tile_rows = 1;  ///< A tile has 1 or square_rows rows of taps.

  /// A position is a pixel or, for sums with the channels first, 16 bytes of a row. All images
  /// together have at most 2^30.
  Index row_positions = 1;
  Index positions = 1;

  /// So many threads of a block, a power of two, lie along the channels. The rest of the block's
  /// extent lies along the positions.
  int channel_lanes = 1;
  Index channel_blocks = 1;
  Index tiles = 1;  ///< So many tiles cover the input channels and the taps of a filter.
  Index slabs = 1;

  constexpr int tile_taps() const { return tile_rows * tile_columns(tile_rows); }
  constexpr int position_lanes() const { return threads / channel_lanes; }
};

/// With more than one slab, `partial` must have room for a float for each slab and weight.
void launch_reduction(const ConvProblem& problem, const Reduction& reduction,
                      const Operands& operands, float* partial, GpuStream stream);

}  // namespace faltung::cuda
