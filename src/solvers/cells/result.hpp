// Takes blocks of sums from scratch through the output stage into the caller's array, in whatever
// layout that has.
#pragma once

#include "solvers/cells/layer.hpp"

namespace faltung {

class CellResult {
 public:
  /// A block should have at most so many rows. With a panel's columns, it takes a quarter of L1.
  static constexpr Index most_rows = 48;

  /// The operands are those of one repeat, whose first channel in the layer is `channel`. The sums
  /// still hold `zero` times the sums of the weights.
  CellResult(const ConvProblem& p, const KernelSet& kernels, const Operands& operands,
             Index channel, std::int32_t zero)
      : p_(p), kernels_(kernels), operands_(operands), channel_(channel), zero_(zero) {}

  /// Finishes the sums of some of a box's pixels, for one panel's columns at most, and spoils them.
  /// `weight_sums` is null if nothing is to be taken off.
  void store(Rows<Cell> sums, const Box& box, Range pixels, Range columns,
             const Cell* weight_sums) const;

  /// Returns the cycles of store() for one vector of sums.
  static double vector_cycles(const ConvProblem& p);

 private:
  /// Evenly spaced pixels in the output and in the residual.
  struct Line {
    Index pixels;
    Target output;
    Index output_step;
    Source residual;
    Index residual_step;
    bool is_flat;  ///< The pixels are contiguous, so that they can take the place of the columns.
  };

  void store_integers(Rows<Cell> sums, const Line& line, Range columns,
                      const Cell* weight_sums) const;
  void store_reals(Rows<float> sums, const Line& line, Range columns) const;

  const ConvProblem& p_;
  const KernelSet& kernels_;
  const Operands& operands_;
  Index channel_;
  std::int32_t zero_;
};

}  // namespace faltung
