// Implements the C interface's convolutions, gradients, products and layers.
#include "api/conv_problem.hpp"
#include "api/matmul_problem.hpp"
#include "api/views.hpp"
#include "c/border.hpp"
#include "c/call.hpp"
#include "c/objects.hpp"
#include "faltung/gradients.hpp"

using namespace faltung;
using namespace faltung::c;

namespace {

/// Runs or explains a convolution or a product.
template <auto Compute, auto Explain, class Params>
void run_forward(const View& first, const View& second, const Params& params, const Call& call) {
  call.deliver(
      [&] {
        Compute(first, second, params, {call.residual(), call.out(), call.blend()});
      },
      [&] {
        return Explain(first, second, params, {call.residual(), call.out(), call.blend()});
      });
}

template <auto Compute, auto Explain, class... Arguments>
void run_gradient(const Call& call, const Arguments&... arguments) {
  if (call.residual()) fail("a gradient takes no residual; to add to out, set beta to 1");
  const GradientTarget target = {.out = call.out(), .blend = call.blend()};
  call.deliver([&] { Compute(arguments..., target); },
               [&] { return Explain(arguments..., target); });
}

template <class Layer, class Params>
faltung_layer* new_layer(const View& weight, const Params& params) {
  check_pointer("weight", weight);
  if (const View* bias = std::get_if<View>(&params.bias)) check_pointer("bias", *bias);
  return new faltung_layer{Layer(weight, params)};
}

template <class Description>
void describe_result(faltung_array* out, const View& input, const Description& result) {
  describe(out, Types::all(input.dtype).output, result.shape, result.strides);
}

}  // namespace

faltung_status faltung_conv(const faltung_array* input, const faltung_array* weight,
                            const faltung_conv_params* params, const faltung_array* out,
                            const faltung_call* call) {
  return guarded([&] {
    const Call running(call, out);
    const View x = running.operand("input", input);
    const View w = running.operand("weight", weight);
    run_forward<conv, explain_conv>(x, w, to_params(params, w), running);
  });
}

faltung_status faltung_conv_result(const faltung_array* input, const faltung_array* weight,
                                   const faltung_conv_params* params, faltung_array* out) {
  return guarded([&] {
    const View x = to_view("input", input);
    const View w = to_view("weight", weight);
    describe_result(out, x, ConvDescription(x, w, to_params(params, w), {}, false));
  });
}

faltung_status faltung_conv_grad_input(const faltung_array* grad_output,
                                       const faltung_array* weight,
                                       const faltung_conv_params* params, const faltung_array* out,
                                       const faltung_call* call) {
  return guarded([&] {
    const Call running(call, out);
    const View w = to_view("weight", weight);
    run_gradient<conv_grad_input, explain_conv_grad_input>(
        running, to_view("grad_output", grad_output), w, running.out().shape, to_params(params, w));
  });
}

faltung_status faltung_conv_grad_weight(const faltung_array* grad_output,
                                        const faltung_array* input,
                                        const faltung_conv_params* params, const faltung_array* out,
                                        const faltung_call* call) {
  return guarded([&] {
    const Call running(call, out);
    run_gradient<conv_grad_weight, explain_conv_grad_weight>(
        running, to_view("grad_output", grad_output), to_view("input", input), running.out().shape,
        to_params(params, running.out()));
  });
}

faltung_status faltung_conv_grad_bias(const faltung_array* grad_output, std::int32_t channel_axis,
                                      const faltung_array* out, const faltung_call* call) {
  return guarded([&] {
    run_gradient<conv_grad_bias, explain_conv_grad_bias>(
        Call(call, out), to_view("grad_output", grad_output), channel_axis);
  });
}

faltung_status faltung_matmul(const faltung_array* a, const faltung_array* b,
                              const faltung_matmul_params* params, const faltung_array* out,
                              const faltung_call* call) {
  return guarded([&] {
    const Call running(call, out);
    const View left = running.operand("a", a);
    const View right = running.operand("b", b);
    run_forward<matmul, explain_matmul>(left, right, to_params(params), running);
  });
}

faltung_status faltung_matmul_result(const faltung_array* a, const faltung_array* b,
                                     faltung_array* out) {
  return guarded([&] {
    const View left = to_view("a", a);
    describe_result(out, left, MatmulDescription(left, to_view("b", b), {}, {}, false));
  });
}

faltung_status faltung_conv_layer_create(const faltung_array* weight,
                                         const faltung_conv_params* params, faltung_layer** layer) {
  return guarded([&] {
    faltung_layer*& result = required("layer", layer);
    const View w = to_view("weight", weight);
    result = new_layer<Conv>(w, to_params(params, w));
  });
}

faltung_status faltung_linear_layer_create(const faltung_array* weight,
                                           const faltung_matmul_params* params,
                                           faltung_layer** layer) {
  return guarded([&] {
    faltung_layer*& result = required("layer", layer);
    result = new_layer<Linear>(to_view("weight", weight), to_params(params));
  });
}

faltung_status faltung_layer_run(const faltung_layer* layer, const faltung_array* input,
                                 const faltung_array* out, const faltung_call* call) {
  return guarded([&] {
    const Call running(call, out);
    const View x = running.operand("input", input);
    std::visit(
        [&](const auto& kind) {
          running.deliver(
              [&] {
                kind(x, {running.residual(), running.out(), running.blend()});
              },
              [&] {
                return kind.explain(x, {running.residual(), running.out(), running.blend()});
              });
        },
        required("layer", layer).kind);
  });
}

faltung_status faltung_layer_result(const faltung_layer* layer, const faltung_array* input,
                                    faltung_array* out) {
  return guarded([&] {
    const View x = to_view("input", input);
    if (const Conv* conv = std::get_if<Conv>(&required("layer", layer).kind))
      return describe_result(out, x, ConvDescription(x, conv->weight(), conv->params(), {}, true));
    const auto& linear = std::get<Linear>(layer->kind);
    describe_result(
        out, x, MatmulDescription(x, right_factor_of(linear.weight()), linear.params(), {}, true));
  });
}

void faltung_layer_destroy(faltung_layer* layer) { delete layer; }
