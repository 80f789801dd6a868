// Reads the parameters as Python spells them. Each function throws TypeError or ValueError, with
// the argument's name, for what it cannot read.
#pragma once

#include <nanobind/nanobind.h>

#include "faltung/conv.hpp"
#include "faltung/matmul.hpp"

namespace faltung::python {

namespace nb = nanobind;

/// Returns whether the bias is None, a Python float, on a GPU, or a usable array with an axis.
bool is_usable_bias(nb::handle bias);

Dims to_shape(std::string_view name, nb::handle value);
int to_axis(std::string_view name, nb::handle value);

/// `settings` is faltung._calls.ConvSettings.
ConvParams to_conv_params(nb::handle bias, const nb::tuple& settings);
MatmulParams to_matmul_params(nb::handle bias, nb::handle activation);

}  // namespace faltung::python
