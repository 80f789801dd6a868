// Turns the CUDA arrays of PyTorch or CuPy into views, and forms results in their memory.
#pragma once

#include <nanobind/nanobind.h>

#include "faltung/array.hpp"

namespace faltung::python {

namespace nb = nanobind;

/// Returns the view that Framework.call() hands an entry in place of a CUDA array, or null for any
/// other object.
const MutableView* gpu_view_of(nb::handle object);

/// Returns the framework's own array, of which `array` is the whole.
nb::object framework_array_of(const Array& array);

}  // namespace faltung::python
