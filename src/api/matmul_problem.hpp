// Checks a matrix product's arguments, and turns them into a problem.
#pragma once

#include "core/problem.hpp"
#include "faltung/matmul.hpp"

namespace faltung {

/// Returns a Linear's (out, in) weight transposed, as the right factor of its product.
View right_factor_of(View weight);

/// A product whose arguments have been checked. It knows its result's shape, and gives the problem
/// once the result's strides are chosen.
class MatmulDescription {
 public:
  /// If the product is `prepared`, b is a Linear's weight, transposed. Throws ValueError or
  /// TypeError if an argument is invalid.
  MatmulDescription(const View& a, const View& b, const MatmulParams& params,
                    const MatmulArrays& arrays, bool prepared);

  /// Returns the canonical problem. Throws ValueError if it is past the limits of a call.
  MatmulProblem problem(const Dims& result_strides) const;

  Index outputs() const { return p_.n; }

  /// These are the result's shape, and the strides that a new result gets.
  Dims shape;
  Dims strides;

 private:
  void broadcast_batch(const View& a, const View& b);

  /// Takes the strides of an operand that has the result's shape. It stores those of the batch axes
  /// in `problem`, and returns those of the rows and columns.
  MatrixStrides split(const Dims& given, Index BatchAxis::*operand, MatmulProblem& problem) const;

  /// The result lacks its axis of rows if a is a vector, and its axis of columns if b is one.
  bool has_rows_;
  bool has_columns_;
  MatmulProblem p_;
};

}  // namespace faltung
