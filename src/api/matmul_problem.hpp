// Checks a matrix product's arguments, and turns them into a problem.
#pragma once

#include "core/problem.hpp"
#include "faltung/matmul.hpp"

namespace faltung {

/// The right factor for a Linear's (out, in) weight.
View factor_of(View weight);

class MatmulDescription {
 public:
  /// If it is `prepared`, b is a Linear's weight, transposed. Throws ValueError or TypeError.
  MatmulDescription(const View& a, const View& b, const MatmulParams& params,
                    const MatmulArrays& arrays, bool prepared);

  /// Throws ValueError if it is past the limits of a call.
  MatmulProblem problem(const Dims& result_strides) const;

  Index outputs() const { return p_.n; }

  Dims shape;
  Dims strides;

 private:
  void broadcast_batch(const View& a, const View& b);

  /// Reads strides that belong to the result's shape into `problem`.
  MatrixStrides split(const Dims& given, Index BatchAxis::*operand, MatmulProblem& problem) const;

  bool has_rows_;  ///< Whether the result has that axis: a vector for a factor leaves it out.
  bool has_columns_;
  MatmulProblem p_;
};

}  // namespace faltung
