// Declares what every convolution and product does once its arguments are checked: it finds memory
// for the result, gets a plan, and runs it.
#pragma once

#include "api/prepared.hpp"
#include "core/problem.hpp"
#include "faltung/explain.hpp"

namespace faltung {

/// The arrays of a call. For a product, `input` is a and `weight` is b.
struct Arguments {
  const View& input;
  const View& weight;
  const Bias& bias;
  const Scale& scale;
  const std::optional<View>& residual;
  const std::optional<MutableView>& out;
  Blend blend;
  Prepared* layer;  ///< The layer is null in a call of a plain function.
};

// A Description is a ConvDescription or a MatmulDescription. It has the result's `shape`, the
// `strides` of a new result, the number of outputs(), and the canonical problem(strides) for a
// result with any strides.

/// Runs the call. Returns the result, or an empty Array if the result went to `out`.
template <class Description>
Array run_call(const Description& description, const Arguments& arguments);

template <class Description>
Explanation explain_call(const Description& description, const Arguments& arguments);

/// Returns the problem for a result that is formed in a temporary array rather than in `out`. A
/// result that will be blended stays in the type of its sums until then, so that it is rounded
/// once.
template <class Problem>
Problem formed_apart(Problem problem) {
  if (problem.epilogue.blends) problem.types.output = problem.types.sums;
  problem.epilogue.blends = false;
  return problem;
}

/// Explains a canonical problem. `empty` says that its result has no elements. The operands are not
/// read; only their alignment matters.
template <class Problem>
Explanation explain_problem(const Problem& problem, bool empty, const Location& location,
                            const Operands& operands);

}  // namespace faltung
