// Checks a product's arguments, broadcasts its batch axes, and derives its problem.
#include "api/matmul_problem.hpp"

#include <utility>

#include "api/enumerations.hpp"
#include "api/integers.hpp"
#include "api/limits.hpp"
#include "api/views.hpp"
#include "core/text.hpp"

namespace faltung {
namespace {

/// Returns the size of an axis that is counted from the end, so that 1 is the last. An axis that
/// the view lacks has size 1.
Index size_at(const View& view, int from_end) {
  return from_end <= view.shape.size() ? view.shape[view.shape.size() - from_end] : 1;
}

Index stride_at(const View& view, int from_end) {
  return size_at(view, from_end) == 1 ? 0 : view.strides[view.shape.size() - from_end];
}

}  // namespace

View right_factor_of(View weight) {
  std::swap(weight.shape[0], weight.shape[1]);
  std::swap(weight.strides[0], weight.strides[1]);
  return weight;
}

MatmulDescription::MatmulDescription(const View& a, const View& b, const MatmulParams& params,
                                     const MatmulArrays& arrays, bool prepared)
    : has_rows_(a.shape.size() > 1), has_columns_(b.shape.size() > 1) {
  const std::string_view left = prepared ? "input" : "a";
  check_operand(left, a, &Types::input, left, a);
  check_operand(prepared ? "weight" : "b", b, &Types::weight, left, a);
  check_enumerator(params.activation.kind, activation_names, "activation");
  if (a.shape.empty() || b.shape.empty()) {
    fail(a.shape.empty() ? left : "b", " has the shape (); it must have at least one axis");
  }
  const int sum_axis = has_columns_ ? 2 : 1;
  p_.device = a.location.device;
  p_.types = Types::all(a.dtype);
  p_.prepared = prepared ? Factor::b : Factor::neither;
  p_.m = size_at(a, 2);
  p_.k = size_at(a, 1);
  p_.n = has_columns_ ? size_at(b, 1) : 1;
  p_.a = {stride_at(a, 2), stride_at(a, 1)};
  p_.b = {stride_at(b, sum_axis), has_columns_ ? stride_at(b, 1) : 0};
  if (const Index terms = size_at(b, sum_axis); terms != p_.k) {
    fail(left, " has the shape ", a.shape, "; with ",
         prepared ? concat("weight ", Dims{p_.n, terms}) : concat("b ", b.shape),
         " its last size must be ", terms);
  }
  p_.epilogue =
      check_bias_and_scale(params.bias, params.scale, left, a, p_.n, "column of the result");
  p_.epilogue.residual = arrays.residual.has_value();
  p_.epilogue.activation = params.activation;
  p_.epilogue.blends = check_blend(arrays.blend, arrays.out);
  if (p_.types.are_integers()) check_integer_steps(p_.epilogue);
  p_.bias = {0, 1};

  broadcast_batch(a, b);
  if (has_rows_) shape.push_back(p_.m);
  if (has_columns_) shape.push_back(p_.n);
  count_elements("the result", shape);
  strides = dense_strides(shape);
  if (arrays.residual) {
    check_operand("residual", *arrays.residual, &Types::residual, left, a);
    p_.residual =
        split(broadcast_strides("residual", *arrays.residual, shape), &BatchAxis::residual, p_);
  }
  if (arrays.out) {
    check_operand("out", *arrays.out, &Types::output, left, a);
    check_out(*arrays.out, shape);
  }
}

void MatmulDescription::broadcast_batch(const View& a, const View& b) {
  for (int from_end = std::max(a.shape.size(), b.shape.size()); from_end > 2; --from_end) {
    const Index of_a = size_at(a, from_end);
    const Index of_b = size_at(b, from_end);
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      fail("a has the shape ", a.shape, " and b has ", b.shape, "; the leading sizes ", of_a,
           " and ", of_b, " do not broadcast: they must be equal, or one of them 1");
    }
    shape.push_back(of_a == 1 ? of_b : of_a);
    p_.batch[p_.batch_rank++] = {of_a == 1 ? of_b : of_a, stride_at(a, from_end),
                                 stride_at(b, from_end)};
  }
}

MatrixStrides MatmulDescription::split(const Dims& given, Index BatchAxis::*operand,
                                       MatmulProblem& problem) const {
  for (int axis = 0; axis < problem.batch_rank; ++axis) problem.batch[axis].*operand = given[axis];
  return {has_rows_ ? given[problem.batch_rank] : 0, has_columns_ ? given[given.size() - 1] : 0};
}

MatmulProblem MatmulDescription::problem(const Dims& result_strides) const {
  MatmulProblem whole = p_;
  whole.c = split(result_strides, &BatchAxis::c, whole);
  check_limits(whole);
  if (whole.types.are_integers()) check_sums(largest_sum(whole));
  return canonical(whole);
}

}  // namespace faltung
