// The one form in which the solvers on cells see a convolution or a product: a convolution that is
// repeated along some axes. kernels/cell_set.hpp says what a cell is.
#pragma once

#include "kernels/cell_set.hpp"
#include "solvers/image.hpp"

namespace faltung {

class CellLayer {
 public:
  ConvProblem p;  ///< This is one repeat.

  /// Keeps the groups within the one repeat.
  explicit CellLayer(const ConvProblem& problem) : p(problem) {}

  /// Takes the rows as pixels. The bias must not vary from row to row.
  explicit CellLayer(const MatmulProblem& product);

  /// Makes a repeat of every so many groups, which must divide their number.
  CellLayer(const ConvProblem& problem, Index groups);

  Index channels() const { return p.groups * p.in_channels; }
  Index columns() const { return p.groups * p.out_channels; }
  BoxSizes pixels() const { return output_sizes(p.batch, p.axes); }

  Index repeats() const;

  /// Returns the number of different weights among the repeats.
  Index matrices() const;

  struct Repeat {
    PartOffsets offsets;
    Index matrix = 0;
  };
  Repeat repeat(Index number) const;

  /// Returns where one of the matrices() starts in the weight.
  Index weight_of(Index matrix) const;

 private:
  int rank_ = 0;
  std::array<BatchAxis, max_rank - 2> axes_{};
};

/// Returns the greatest number up to `most`, but at least 1, that divides the groups.
Index groups_dividing(const ConvProblem& p, Index most);

/// Returns the best kernel of this kind that the CPU can run, or null.
const CellKernel* find_cell_kernel(const KernelSet& set, CellKind kind);

/// Returns the kernel with the narrowest terms that hold an integer weight of this type.
const CellKernel& integer_kernel(const KernelSet& set, DType weight);

constexpr Index term_bytes(CellKind kind) { return kind == CellKind::int8 ? 1 : 2; }
constexpr Index cell_terms(CellKind kind) { return Index{sizeof(Cell)} / term_bytes(kind); }

}  // namespace faltung
