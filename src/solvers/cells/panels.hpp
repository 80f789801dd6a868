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

class CellPanels {
 public:
  /// This stands for a term that only fills up a cell, and whose weight is 0.
  static constexpr Index filler = std::numeric_limits<Index>::min();

  /// Several small groups may share one vector. Each then has weights of 0 for the others' terms.
  struct Groups {
    Index count = 1;
    Index columns = 0;  ///< Each has so many.
    Index stride = 0;
  };

  /// `terms` lists where each term of a group's first column lies in its weight, in whole cells.
  /// There is such a list for each of the groups in turn.
  CellPanels(const KernelSet& kernels, const CellKernel& kernel, DType weight,
             std::vector<Index> terms, Index column_stride, Groups groups = {1, 0, 0});

  /// Packs some columns, the first of which starts a panel.
  void pack(const void* weight, Range columns, std::byte* to) const;
  void unpack(const std::byte* from, Range columns, void* weight) const;

  /// Returns the cycles to pack one term of one column, if those lie so far apart in the weight.
  static double term_cycles(CellKind kind, Index term_stride, Index column_stride);

 private:
  template <class Weight, class Term>
  void pack_columns(const std::byte* weight, const Index* terms, Index columns,
                    Rows<Cell> to) const;

  const KernelSet& kernels_;
  const CellKernel& kernel_;
  DType type_;
  std::vector<Index> terms_;
  Index cells_;
  Index column_stride_;
  Groups groups_;
  Index even_cells_ = 0;  ///< The terms of so many first cells are evenly spaced in the weight.
};

}  // namespace faltung
