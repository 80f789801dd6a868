// Binds the convolution, the product and their layers. Every entry takes (input, weight, bias,
// residual, out, settings). It returns NotImplemented unless all of the arrays are usable, so that
// the common call needs no checks in Python.
#include "arrays.hpp"
#include "bindings.hpp"
#include "core/text.hpp"
#include "params.hpp"
#include "threads.hpp"

namespace faltung::python {
namespace {

nb::object not_implemented() { return nb::borrow(Py_NotImplemented); }

/// The arrays of a call besides its weight and bias.
struct Operands {
  nb::handle input;
  nb::handle residual;
  nb::handle out;

  bool usable() const {
    return is_usable(input) && (residual.is_none() || is_usable(residual)) &&
           (out.is_none() || is_usable(out, true));
  }

  /// `call` takes the input and its Arrays, and returns an Array or an Explanation.
  template <class Arrays, class Call>
  nb::object pass_to(const Call& call) const {
    if (!usable()) return not_implemented();
    Arrays arrays;
    if (!residual.is_none()) arrays.residual = view_of(residual);
    if (!out.is_none()) arrays.out = view_of(out);
    const View view = view_of(input);
    return wrap(without_gil([&] { return call(view, arrays); }));
  }

  nb::object wrap(const Array& result) const {
    return out.is_none() ? to_python(result) : nb::borrow(out);
  }
  static nb::object wrap(const Explanation& explanation) { return to_dict(explanation); }
};

using nb::handle;

template <auto Function>
nb::object call_conv(handle input, handle weight, handle bias, handle residual, handle out,
                     const nb::tuple& settings) {
  if (!is_usable(weight) || !is_usable_bias(bias)) return not_implemented();
  const View filters = view_of(weight);
  const auto rank = nb::cast<int>(settings[settings.size() - 1]);
  if (filters.shape.size() != rank + 2) {
    fail("weight has the shape ", filters.shape, "; in ", rank,
         rank == 1 ? " dimension" : " dimensions", " it must have ", rank + 2,
         " axes: two of channels, and then the kernel's");
  }
  const ConvParams params = to_conv_params(bias, settings);
  return Operands{input, residual, out}.pass_to<ConvArrays>(
      [&](const View& x, const ConvArrays& arrays) {
        return Function(x, filters, params, arrays);
      });
}

template <auto Function>
nb::object call_matmul(handle a, handle b, handle bias, handle residual, handle out,
                       handle activation) {
  if (!is_usable(b) || !is_usable_bias(bias)) return not_implemented();
  const View right = view_of(b);
  const MatmulParams params = to_matmul_params(bias, activation);
  return Operands{a, residual, out}.pass_to<MatmulArrays>(
      [&](const View& x, const MatmulArrays& arrays) {
        return Function(x, right, params, arrays);
      });
}

template <class Arrays, auto Method, class Layer>
nb::object call_layer(const Layer& layer, handle input, handle /*weight*/, handle /*bias*/,
                      handle residual, handle out, handle /*settings*/) {
  return Operands{input, residual, out}.pass_to<Arrays>(
      [&](const View& x, const Arrays& arrays) { return (layer.*Method)(x, arrays); });
}

template <class Layer, class Arrays, class ToParams>
void bind_layer(nb::module_& module, const char* name, ToParams to_params) {
  nb::class_<Layer> layer(module, name);
  layer.def(
      "__init__",
      [to_params](Layer* self, handle weight, handle bias, handle settings) {
        if (!is_usable(weight)) fail<TypeError>("weight is not a usable array");
        new (self) Layer(view_of(weight), to_params(bias, settings));
      },
      nb::arg(), nb::arg().none(), nb::arg().none());
  define_entry(layer, "run", call_layer<Arrays, &Layer::operator(), Layer>);
  define_entry(layer, "explain", call_layer<Arrays, &Layer::explain, Layer>);
  if constexpr (std::same_as<Layer, Conv>) {
    layer.def("stream", [](const Conv& self, int axis) {
      return without_gil([&] { return self.stream(axis); });
    });
  }
  layer.def("held_bytes", &Layer::held_bytes);
  layer.def("weight", [](const Layer& self) { return to_python(Array::copy_of(self.weight())); });
  layer.def("bias", [](const Layer& self) -> nb::object {
    const Bias& bias = self.params().bias;
    if (const View* view = std::get_if<View>(&bias)) return to_python(Array::copy_of(*view));
    if (const double* number = std::get_if<double>(&bias)) return nb::float_(*number);
    return nb::none();
  });
}

}  // namespace

void bind_calls(nb::module_& module) {
  define_entry(module, "conv", call_conv<conv>);
  define_entry(module, "explain_conv", call_conv<explain_conv>);
  define_entry(module, "matmul", call_matmul<matmul>);
  define_entry(module, "explain_matmul", call_matmul<explain_matmul>);
  bind_layer<Conv, ConvArrays>(module, "Conv", [](handle bias, handle settings) {
    return to_conv_params(bias, nb::cast<nb::tuple>(settings));
  });
  bind_layer<Linear, MatmulArrays>(module, "Linear", to_matmul_params);
}

}  // namespace faltung::python
