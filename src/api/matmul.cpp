// Implements the public matrix product: the function matmul() and the layer Linear.
#include "faltung/matmul.hpp"

#include "api/call.hpp"
#include "api/enumerations.hpp"
#include "api/integers.hpp"
#include "api/matmul_problem.hpp"
#include "api/views.hpp"
#include "core/text.hpp"

namespace faltung {

Array matmul(const View& a, const View& b, const MatmulParams& params, const MatmulArrays& arrays) {
  return run_call(
      MatmulDescription(a, b, params, arrays, false),
      {a, b, params.bias, params.scale, arrays.residual, arrays.out, arrays.blend, nullptr});
}

Explanation explain_matmul(const View& a, const View& b, const MatmulParams& params,
                           const MatmulArrays& arrays) {
  return explain_call(
      MatmulDescription(a, b, params, arrays, false),
      {a, b, params.bias, params.scale, arrays.residual, arrays.out, arrays.blend, nullptr});
}

struct Linear::State {
  MatmulParams params;
  Prepared prepared;
  View b;  ///< The right factor is the weight, transposed.

  State(const View& weight, const MatmulParams& with)
      : params(with),
        prepared(weight, params.bias, params.scale),
        b(right_factor_of(prepared.weight().view)) {}

  Arguments arguments(const View& input, const MatmulArrays& arrays) {
    return {input,           b,          params.bias,  params.scale,
            arrays.residual, arrays.out, arrays.blend, &prepared};
  }
};

Linear::Linear(const View& weight, const MatmulParams& params) {
  check_operand("weight", weight, &Types::weight, "weight", weight);
  if (weight.shape.size() != 2)
    fail("weight has the shape ", weight.shape, "; it must be (out, in)");
  Epilogue steps =
      check_bias_and_scale(params.bias, params.scale, "weight", weight, weight.shape[0], "output");
  check_enumerator(params.activation.kind, activation_names, "activation");
  steps.activation = params.activation;
  if (is_byte(weight.dtype)) check_integer_steps(steps);
  state_ = std::make_shared<State>(weight, params);
}

Linear::State& Linear::state() const {
  if (!state_) fail("this Linear has been moved from; assign a layer to it before using it");
  return *state_;
}

Array Linear::operator()(const View& input, const MatmulArrays& arrays) const {
  return run_call(MatmulDescription(input, state().b, state().params, arrays, true),
                  state().arguments(input, arrays));
}

Explanation Linear::explain(const View& input, const MatmulArrays& arrays) const {
  return explain_call(MatmulDescription(input, state().b, state().params, arrays, true),
                      state().arguments(input, arrays));
}

std::size_t Linear::held_bytes() const { return state().prepared.held_bytes(); }
View Linear::weight() const { return state().prepared.weight().view; }
const MatmulParams& Linear::params() const { return state().params; }

}  // namespace faltung
