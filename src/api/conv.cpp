// Implements the public convolution: the function conv() and the layer Conv.
#include "faltung/conv.hpp"

#include "api/call.hpp"
#include "api/conv_problem.hpp"
#include "core/text.hpp"

namespace faltung {

Array conv(const View& input, const View& weight, const ConvParams& params,
           const ConvArrays& arrays) {
  return run_call(ConvDescription(input, weight, params, arrays, false),
                  {input, weight, params.bias, params.scale, arrays.residual, arrays.out,
                   arrays.blend, nullptr});
}

Explanation explain_conv(const View& input, const View& weight, const ConvParams& params,
                         const ConvArrays& arrays) {
  return explain_call(ConvDescription(input, weight, params, arrays, false),
                      {input, weight, params.bias, params.scale, arrays.residual, arrays.out,
                       arrays.blend, nullptr});
}

struct Conv::State {
  ConvParams params;
  Prepared prepared;
  View weight;

  State(const View& given, const ConvParams& with)
      : params(with), prepared(given, params.bias, params.scale), weight(prepared.weight().view) {}

  Arguments arguments(const View& input, const ConvArrays& arrays) {
    return {input,           weight,     params.bias,  params.scale,
            arrays.residual, arrays.out, arrays.blend, &prepared};
  }
};

Conv::Conv(const View& weight, const ConvParams& params) {
  check_layer(weight, params);
  state_ = std::make_shared<State>(weight, params);
}

Conv::State& Conv::state() const {
  if (!state_) fail("this Conv has been moved from; assign a layer to it before using it");
  return *state_;
}

Array Conv::operator()(const View& input, const ConvArrays& arrays) const {
  return run_call(ConvDescription(input, state().weight, state().params, arrays, true),
                  state().arguments(input, arrays));
}

Explanation Conv::explain(const View& input, const ConvArrays& arrays) const {
  return explain_call(ConvDescription(input, state().weight, state().params, arrays, true),
                      state().arguments(input, arrays));
}

std::size_t Conv::held_bytes() const { return state().prepared.held_bytes(); }
View Conv::weight() const { return state().weight; }
const ConvParams& Conv::params() const { return state().params; }

}  // namespace faltung
