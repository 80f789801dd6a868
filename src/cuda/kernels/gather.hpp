// The gather kernel: a convolution as an implicit GEMM. A block gathers the two factors into shared
// memory, a few terms of the sums at a time. One factor has a line for each cell of the result, and
// the other a line for each filter. A quad is four floats, which one instruction reads.
//
// Usually a cell is a position and a filter is an output channel. In a transposed convolution a
// cell is the stride's worth of positions that read the same inputs, and each of these phases of a
// channel is a filter of its own. With pooling, a cell is a position of the pooled result.
#pragma once

#include <algorithm>

#include "core/plan.hpp"
#include "core/problem.hpp"

namespace faltung::cuda {

/// One spatial axis, measured in cells.
struct CellAxis {
  Window window;     ///< This maps the input to the cells, before pooling. Its dilation may be -1.
  Index cells = 1;   ///< The axis has so many cells after pooling.
  Index phases = 1;  ///< A cell has so many positions of the result.
  Index crop = 0;    ///< So many phases of the first cell lie before the start of the result.

  /// A transposed convolution must have no dilation or pooling, and its stride must divide its
  /// kernel.
  CellAxis(const ConvProblem& p, int axis) : window(p.axes[axis]), cells(p.pool[axis].output) {
    if (p.pass == Pass::forward) return;
    const Window& w = p.axes[axis];
    phases = w.stride;
    crop = (w.pad % phases + phases) % phases;
    cells = (w.output + crop + phases - 1) / phases;
    window = {w.input, cells, w.kernel / phases, 1, -1, (crop - w.pad) / phases};
  }
};

/// The product's sizes, for one group.
struct GatherSizes {
  Index cells;
  Index filters;
  Index terms;
  Index pool_taps = 1;
  bool padded = false;  ///< Some window reaches outside the input.

  explicit GatherSizes(const ConvProblem& p)
      : cells(p.batch), filters(p.out_channels), terms(p.in_channels) {
    for (int at = 0; at < spatial_axes; ++at) {
      const CellAxis axis(p, at);
      const Window& w = axis.window;
      cells *= axis.cells;
      filters *= axis.phases;
      terms *= w.kernel;
      pool_taps *= p.pool[at].kernel;
      const Index last_tap = (w.kernel - 1) * w.dilation;
      padded = padded || std::min<Index>(last_tap, 0) < w.pad ||
               (w.output - 1) * w.stride + std::max<Index>(last_tap, 0) - w.pad >= w.input;
    }
  }
};

/// A thread holds `rows` x `columns` sums. Columns are neighbours in the output's memory, and so
/// are those of neighbouring threads. All numbers but `depth` are powers of two.
struct GatherTiling {
  static constexpr int threads = 128;
  static constexpr int rows = 8;
  static constexpr int most_depth = 32;

  /// A thread starts so many loads of 16-bit elements before it waits for one; see fetch_all().
  static constexpr int fetch_batch = 5;

  /// Beside the two matrices, a block's tables take so many bytes for each of its rows and columns,
  /// and so many for each term.
  static constexpr int line_bytes = 32;
  static constexpr int term_bytes = 20;

  bool filters_are_columns = false;
  /// If this is set, consecutive filters are the phases of one channel. Otherwise they are the
  /// channels of one phase.
  bool channels_first = true;
  int columns = 4;  ///< A thread has 4 or 8 columns.
  int lanes = 1;    ///< So many threads lie side by side along the columns.
  int run = 1;      ///< One store writes so many columns, which are at most 16 bytes.
  int depth = 1;    ///< So many terms are gathered at a time.

  int block_columns() const { return lanes * columns; }
  int block_rows() const { return threads / lanes * rows; }
  int block_cells() const { return filters_are_columns ? block_rows() : block_columns(); }
  int block_filters() const { return filters_are_columns ? block_columns() : block_rows(); }
  int lines() const { return block_columns() + block_rows(); }

  /// The matrices are stored in groups of four lines, with one quad for each term. Groups lie an
  /// odd number of quads apart, so that neighbouring threads read from different banks.
  int quad_pitch() const { return depth | 1; }

  Index blocks(const GatherSizes& sizes) const {
    return ((sizes.cells - 1) / block_cells() + 1) * ((sizes.filters - 1) / block_filters() + 1);
  }

  /// Returns the size of the matrices, which are double-buffered unless all terms fit at once.
  int matrix_floats(const GatherSizes& sizes) const {
    return (sizes.terms > depth ? 2 : 1) * quad_pitch() * lines();
  }

  std::size_t shared_bytes(const GatherSizes& sizes) const {
    const int maxima = sizes.pool_taps > 1 ? threads * rows * columns : 0;
    return lines() * line_bytes + 2 * most_depth * term_bytes +
           sizeof(float) * (matrix_floats(sizes) + maxima);
  }
};

/// The problem must pad with zeros and have input channels, and its offsets must fit in 32 bits.
void launch_gather(const ConvProblem& problem, const GatherTiling& tiling, const Operands& operands,
                   GpuStream stream);

}  // namespace faltung::cuda
