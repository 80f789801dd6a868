// What a call on integers needs beyond one on floating-point numbers: the checks of its steps and
// of the range of its sums, and the further types that a network's layers have.
#pragma once

#include "api/call.hpp"

namespace faltung {

/// Throws ValueError for a step of the output stage that would not give integers.
void check_integer_steps(const Epilogue& epilogue, bool pools = false);

/// Returns the greatest size that a sum of the problem can have, whatever its factors are.
/// `has_zero_point` says that one is taken off the input.
double largest_sum(const ConvProblem& problem, bool has_zero_point = false);
double largest_sum(const MatmulProblem& problem, bool has_zero_point = false);

/// Throws ValueError if a sum of this size could overflow, with or without the bias and the
/// residual.
void check_sums(double largest, const Bias& bias = {}, const std::optional<View>& residual = {});

/// Returns the greatest size among the elements of an array of int32.
double largest_size(const View& view);

/// How a network's layer differs from a plain call on integers; see core/quantization.hpp.
struct IntegerTypes {
  DType weight = DType::int8;
  DType result = DType::int32;
  Activation activation{};  ///< A result of float32 may have any.

  /// Changes the problem of a plain call, which has a bias unless the result is int32.
  template <class Problem>
  Problem of(Problem problem) const {
    problem.types.weight = weight;
    problem.types.residual = problem.types.output = result;
    problem.epilogue.scales = result != DType::int32;
    problem.epilogue.activation = activation;
    return problem;
  }
};

}  // namespace faltung
