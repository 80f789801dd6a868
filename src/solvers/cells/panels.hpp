// The packed form of the weights for the kernels on cells. A panel has CellSet::nr columns, or for
// the last one fewer, rounded up to whole vectors. Its first row of cells is the kernel's summary,
// and the rows that the kernel multiplies follow.
#pragma once

#include <limits>
#include <vector>

#include "solvers/cells/layer.hpp"

namespace faltung {

/// Returns the bytes for one column of a panel whose sums have so many cells.
constexpr Index column_bytes(Index cells) { return (cells + 1) * Index{sizeof(Cell)}; }

class Panels {
 public:
  /// This stands for a term that only fills up a cell, and whose weight is 0.
  static constexpr Index filler = std::numeric_limits<Index>::min();

  /// `terms` lists where each term of the first column lies in the weight, in whole cells.
  Panels(const KernelSet& kernels, const CellKernel& kernel, DType weight, std::vector<Index> terms,
         Index column_stride);

  /// Packs some columns, the first of which starts a panel.
  void pack(const void* weight, Range columns, std::byte* to) const;
  void unpack(const std::byte* from, Range columns, void* weight) const;

  /// Returns the cycles to pack one term of one column, if those lie so far apart in the weight.
  static double term_cycles(Index term_stride, Index column_stride);

 private:
  template <class Weight, class Term>
  void pack_panel(const std::byte* weight, Index columns, Cell* to) const;

  const KernelSet& kernels_;
  const CellKernel& kernel_;
  DType type_;
  std::vector<Index> terms_;
  Index cells_;
  Index column_stride_;
  Index straight_cells_ = 0;  ///< So many of a column's first cells lie in the weight as they are.
};

}  // namespace faltung
