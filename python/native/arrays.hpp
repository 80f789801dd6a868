// Turns NumPy arrays into views, and results into NumPy arrays. Neither direction copies.
#pragma once

#include <nanobind/nanobind.h>

#include "core/types.hpp"
#include "faltung/tensor.hpp"

namespace faltung::python {

namespace nb = nanobind;

/// Loads NumPy's C interface, and gives the module its BFLOAT16.
void import_numpy(nb::module_& module);

/// Returns whether the kernels can use the object as it is: a plain ndarray of native
/// floating-point numbers that lie whole elements apart. One that is `written` must also be
/// writable and aligned. faltung._arrays makes anything else so, or refuses it. The view of a CUDA
/// array is usable too; see gpu.hpp.
bool is_usable(nb::handle object, bool written = false);

/// Returns the view of an array that is_usable() has passed.
MutableView view_of(nb::handle array);

/// Returns a tensor on the array's memory. Throws TypeError unless it is a plain ndarray of
/// aligned, native numbers that a network can hold.
Tensor tensor_of(nb::handle array);
std::vector<Tensor> tensors_of(const nb::list& arrays);

/// Returns a NumPy array or, on a GPU, an array of the framework that gave the memory.
nb::object to_python(const Array& array);
nb::object to_numpy(const Tensor& tensor);

/// Returns an array whose base is `owner`, which keeps `data` alive. The strides in `steps` count
/// elements.
nb::object to_numpy(nb::object owner, const void* data, DType type, const Dims& sizes,
                    const Dims& steps);

}  // namespace faltung::python
