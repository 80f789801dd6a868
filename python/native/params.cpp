// Reads the parameters of a convolution or a product from Python objects.
#include "params.hpp"

#include <nanobind/stl/string_view.h>

#include "arrays.hpp"
#include "core/names.hpp"
#include "core/text.hpp"
#include "gpu.hpp"

namespace faltung::python {
namespace {

std::string shown(nb::handle value) {
  return nb::str(nb::module_::import_("faltung._arguments").attr("shown")(value)).c_str();
}

bool is_sequence(nb::handle value) {
  if (PyLong_Check(value.ptr()) || PyUnicode_Check(value.ptr())) return false;
  if (PySequence_Check(value.ptr()) == 0) return false;
  if (PySequence_Size(value.ptr()) >= 0) return true;
  PyErr_Clear();  // An array without axes has no length.
  return false;
}

/// One argument, and what to say if a part of it does not fit.
struct Argument {
  std::string_view name;
  nb::handle whole;
  std::string_view wanted = "an integer, or one for each spatial axis";

  Index to_index(nb::handle part) const {
    const Py_ssize_t value = PyNumber_AsSsize_t(part.ptr(), PyExc_OverflowError);
    if (value != -1 || PyErr_Occurred() == nullptr) return value;
    const bool too_large = PyErr_ExceptionMatches(PyExc_OverflowError) != 0;
    PyErr_Clear();
    if (too_large) fail(name, " is ", shown(whole), ", which does not fit in 64 bits");
    refuse<TypeError>();
  }

  /// Calls visit(part) for the number itself, or for each of the sequence's items.
  template <class Visit>
  void for_each_axis(const Visit& visit) const {
    if (!is_sequence(whole)) return visit(whole);
    if (nb::len(whole) > max_rank) refuse<ValueError>();
    for (const nb::handle part : whole) visit(part);
  }

  template <class Error>
  [[noreturn]] void refuse() const {
    fail<Error>(name, " is ", shown(whole), "; it must be ", wanted);
  }
};

void read(const Argument& argument, PerAxis& into) {
  into.values = {};
  argument.for_each_axis([&](nb::handle part) { into.values.push_back(argument.to_index(part)); });
}

void read_padding(nb::handle value, Padding& into) {
  const Argument argument = {
      "padding", value,
      "'same', 'valid', an integer, or a number or a (low, high) pair for each spatial axis"};
  if (nb::isinstance<nb::str>(value)) {
    const auto word = nb::cast<std::string_view>(value);
    if (word != "same" && word != "valid") argument.refuse<ValueError>();
    into.keep_size = word == "same";
    return;
  }
  into.low.values = into.high.values = {};
  argument.for_each_axis([&](nb::handle part) {
    const bool pair = is_sequence(part);
    if (pair && nb::len(part) != 2) argument.refuse<ValueError>();
    into.low.values.push_back(pair ? argument.to_index(part[0]) : argument.to_index(part));
    into.high.values.push_back(pair ? argument.to_index(part[1]) : argument.to_index(part));
  });
}

/// Returns whether the value is an instance of the package's class with this name.
bool is_a(nb::handle value, const char* name) {
  return nb::isinstance(value, nb::module_::import_("faltung._steps").attr(name));
}

Activation to_activation(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::str>(value)) return parse_activation(nb::cast<std::string_view>(value));
  if (!is_a(value, "LeakyRelu")) {
    Argument{"activation", value, "None, a name such as 'relu', or a LeakyRelu"}
        .refuse<TypeError>();
  }
  return {Activation::leaky_relu, nb::cast<double>(value.attr("slope"))};
}

MaxPool to_pool(nb::handle value) {
  if (!is_a(value, "MaxPool")) Argument{"pool", value, "None or a MaxPool"}.refuse<TypeError>();
  MaxPool pool;
  read({"the pool's kernel_size", value.attr("kernel_size")}, pool.kernel_size);
  if (const nb::object stride = value.attr("stride"); !stride.is_none()) {
    read({"the pool's stride", stride}, pool.stride.emplace(1));
  }
  read({"the pool's padding", value.attr("padding")}, pool.padding);
  pool.ceil_mode = static_cast<bool>(nb::bool_(value.attr("ceil_mode")));
  return pool;
}

Bias to_bias(nb::handle value) {
  if (value.is_none()) return {};
  if (is_usable(value)) return View(view_of(value));
  return nb::cast<double>(value);
}

}  // namespace

bool is_usable_bias(nb::handle bias) {
  return bias.is_none() || PyFloat_Check(bias.ptr()) || gpu_view_of(bias) != nullptr ||
         (is_usable(bias) && !view_of(bias).shape.empty());
}

Dims to_shape(std::string_view name, nb::handle value) {
  const Argument argument = {name, value, "a sequence of integers"};
  if (!is_sequence(value)) argument.refuse<TypeError>();
  PerAxis sizes = 0;
  read(argument, sizes);
  return sizes.values;
}

int to_axis(std::string_view name, nb::handle value) {
  const Argument argument = {name, value, "the number of an axis"};
  const Index axis = argument.to_index(value);
  if (std::abs(axis) > max_rank) argument.refuse<ValueError>();
  return static_cast<int>(axis);
}

ConvParams to_conv_params(nb::handle bias, const nb::tuple& settings) {
  const auto [stride, padding, dilation, groups, mode, transposed, output_padding, activation,
              pool] =
      std::array<nb::handle, 9>{settings[0], settings[1], settings[2], settings[3], settings[4],
                                settings[5], settings[6], settings[7], settings[8]};
  ConvParams params;
  params.bias = to_bias(bias);
  read({"stride", stride}, params.stride);
  read_padding(padding, params.padding);
  read({"dilation", dilation}, params.dilation);
  params.groups = Argument{"groups", groups, "an integer"}.to_index(groups);
  if (!nb::isinstance<nb::str>(mode)) {
    Argument{"padding_mode", mode, "a name such as 'zeros'"}.refuse<TypeError>();
  }
  params.padding_mode = parse_padding_mode(nb::cast<std::string_view>(mode));
  params.transposed = transposed.is(Py_True);
  read({"output_padding", output_padding}, params.output_padding);
  params.activation = to_activation(activation);
  if (!pool.is_none()) params.pool = to_pool(pool);
  return params;
}

MatmulParams to_matmul_params(nb::handle bias, nb::handle activation) {
  return {to_bias(bias), to_activation(activation)};
}

}  // namespace faltung::python
