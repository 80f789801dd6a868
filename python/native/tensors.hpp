// Reads the tensors that PyTorch exports through DLPack.
#pragma once

#include <nanobind/ndarray.h>

#include "faltung/array.hpp"

namespace faltung::python {

using Exported = nanobind::ndarray<nanobind::device::cpu>;

/// Throws ValueError if the tensor's storage has been freed.
MutableView view_of(const Exported& exported);

}  // namespace faltung::python
