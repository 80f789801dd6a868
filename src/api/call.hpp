// What every call does once its arguments are checked: find room for the result, plan, and run.
#pragma once

#include "api/prepared.hpp"
#include "core/problem.hpp"
#include "faltung/explain.hpp"

namespace faltung {

/// A call's arrays. The `weight` of a product is b.
struct Arguments {
  const View& input;
  const View& weight;
  const Bias& bias;
  const Scale& scale;
  const std::optional<View>& residual;
  const std::optional<MutableView>& out;
  Blend blend;
  Prepared* layer;  ///< Null for a plain function.
};

// A Description is a ConvDescription or a MatmulDescription. It has the result's `shape`, the
// `strides` of a new result, the number of outputs(), and the canonical problem(strides) for a
// result with any strides.

/// Returns the result, or an empty Array if it went to `out`.
template <class Description>
Array run_call(const Description& description, const Arguments& arguments);

template <class Description>
Explanation explain_call(const Description& description, const Arguments& arguments);

/// Turns a problem into that of a result which is formed apart from `out`. If it is to be blended,
/// it stays in the type of its sums until then, so that it is rounded once.
template <class Problem>
Problem formed_apart(Problem problem) {
  if (problem.epilogue.blends) problem.types.output = problem.types.sums;
  problem.epilogue.blends = false;
  return problem;
}

/// For a canonical problem, whose result may be `empty`. Of the operands only the alignment counts.
template <class Problem>
Explanation explain_problem(const Problem& problem, bool empty, const Location& location,
                            const Operands& operands);

}  // namespace faltung
