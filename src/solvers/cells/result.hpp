// Takes the sums of a box through the output stage into the caller's array, in whatever layout that
// has.
#pragma once

#include "solvers/cells/layer.hpp"

namespace faltung {

class CellResult {
 public:
  /// Sums in scratch have at most so many rows. With a panel's columns, they take a quarter of L1.
  static constexpr Index most_rows = 48;

  /// The stage takes so many cycles for one vector that is contiguous in the output.
  static constexpr double plain_cycles = 3;

  bool sums_are_floats = false;  ///< See IntegerStage.

  /// The operands are those of one repeat, whose first channel in the layer is `channel`. The sums
  /// still hold `zero` times the sums of the weights.
  CellResult(const ConvProblem& p, const KernelSet& kernels, const Operands& operands,
             Index channel, std::int32_t zero, const Box& box);

  /// Forms and finishes some of the box's pixels, for one panel's columns. The product's rows are
  /// those pixels, its C has room for most_rows, and its B follows the sums of the weights.
  void form(CellProduct product, FunctionRef<void(const CellProduct&)> kernel, Index first_pixel,
            Range columns) const;

  /// Finishes such sums that lie in scratch, and spoils them. `weight_sums` is null if nothing is
  /// to be taken off.
  void store(Rows<Cell> sums, Range pixels, Range columns, const Cell* weight_sums) const;

  /// Returns the cycles of the stage for one vector of sums.
  static double vector_cycles(const ConvProblem& p);

 private:
  /// Pixels that are evenly spaced in the output and in the residual.
  struct Line {
    Index pixels;
    Target output;
    Source residual;
  };

  /// Returns the line that starts with these pixels, and has no others.
  Line line_at(Range pixels, Index column) const;
  IntegerStage stage_of(const Line& line, Range columns, const Cell* weight_sums) const;
  void store_integers(Rows<Cell> sums, const Line& line, Range columns,
                      const Cell* weight_sums) const;
  void store_reals(Rows<float> sums, const Line& line, Range columns) const;

  const ConvProblem& p_;
  const KernelSet& kernels_;
  const Operands& operands_;
  Index channel_;
  std::int32_t zero_;
  Box box_;
  Index length_;  ///< A whole line has so many pixels.
  int outer_;     ///< The lines repeat along the axes up to this one.
  Index output_step_;
  Index residual_step_;
  Target output_;  ///< These two point at the box's corner.
  Source residual_;
};

}  // namespace faltung
