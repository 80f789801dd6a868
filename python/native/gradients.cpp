// Binds the gradients. Their entries take the same six arguments as those of calls.cpp. Their
// settings end in a shape, or in the channels' axis, and then in whether to accumulate.
#include "faltung/gradients.hpp"

#include "arrays.hpp"
#include "bindings.hpp"
#include "params.hpp"
#include "threads.hpp"

namespace faltung::python {
namespace {

using nb::handle;

nb::object wrap(const Array& result, handle out) {
  return out.is_none() ? to_python(result) : nb::borrow(out);
}
nb::object wrap(const Explanation& explanation, handle /*out*/) { return to_dict(explanation); }

GradientTarget to_target(handle out, const nb::tuple& settings) {
  GradientTarget target = {.accumulate =
                               static_cast<bool>(nb::bool_(settings[settings.size() - 1]))};
  if (!out.is_none()) target.out = view_of(out);
  return target;
}

bool can_take(handle grad_output, handle out) {
  return is_usable(grad_output) && (out.is_none() || is_usable(out, true));
}

/// Defines the gradient of the input or of the weight, whose shape is the argument `shape_name`.
template <auto Function>
void define_operand_gradient(nb::module_& module, const char* name, const char* shape_name) {
  define_entry(module, name,
               [shape_name](handle grad_output, handle other, handle /*bias*/, handle /*residual*/,
                            handle out, const nb::tuple& settings) -> nb::object {
                 if (!can_take(grad_output, out) || !is_usable(other))
                   return nb::borrow(Py_NotImplemented);
                 const View first = view_of(grad_output);
                 const View second = view_of(other);
                 const Dims shape = to_shape(shape_name, settings[settings.size() - 2]);
                 const ConvParams params = to_conv_params(nb::none(), settings);
                 const GradientTarget target = to_target(out, settings);
                 return wrap(
                     without_gil([&] { return Function(first, second, shape, params, target); }),
                     out);
               });
}

template <auto Function>
nb::object call_bias(handle grad_output, handle /*weight*/, handle /*bias*/, handle /*residual*/,
                     handle out, const nb::tuple& settings) {
  if (!can_take(grad_output, out)) return nb::borrow(Py_NotImplemented);
  const View view = view_of(grad_output);
  const int axis = to_axis("channel_axis", settings[0]);
  const GradientTarget target = to_target(out, settings);
  return wrap(without_gil([&] { return Function(view, axis, target); }), out);
}

}  // namespace

void bind_gradients(nb::module_& module) {
  define_operand_gradient<conv_grad_input>(module, "grad_input", "input_shape");
  define_operand_gradient<explain_conv_grad_input>(module, "explain_grad_input", "input_shape");
  define_operand_gradient<conv_grad_weight>(module, "grad_weight", "weight_shape");
  define_operand_gradient<explain_conv_grad_weight>(module, "explain_grad_weight", "weight_shape");
  define_entry(module, "grad_bias", call_bias<conv_grad_bias>);
  define_entry(module, "explain_grad_bias", call_bias<explain_conv_grad_bias>);
}

}  // namespace faltung::python
