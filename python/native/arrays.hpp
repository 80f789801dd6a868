// NumPy arrays as views, and results as NumPy arrays. Neither copies.
#pragma once

#include <nanobind/nanobind.h>

#include "faltung/array.hpp"

namespace faltung::python {

namespace nb = nanobind;

void import_numpy();

/// Whether the kernels can use the object as it is: a plain ndarray of aligned, native float32 or
/// float64, and writable if that is asked. faltung._arrays makes anything else so, or refuses it.
bool is_usable(nb::handle object, bool written = false);

/// Of a usable array.
MutableView view_of(nb::handle array);

nb::object to_numpy(Array&& array);

}  // namespace faltung::python
