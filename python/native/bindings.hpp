// Declares the parts of the module faltung._native, whose types are in _native.pyi.
#pragma once

#include <nanobind/nanobind.h>

#include "faltung/explain.hpp"

namespace faltung::python {

namespace nb = nanobind;

/// Defines an entry: a function of six arguments, any of which may be None. calls.cpp lists them.
template <class Scope, class Entry>
void define_entry(Scope& scope, const char* name, Entry entry) {
  const auto any = [] { return nb::arg().none(); };
  scope.def(name, entry, any(), any(), any(), any(), any(), any());
}

template <class Item>
nb::tuple tuple_of(std::ptrdiff_t count, const Item& item) {
  nb::list items;
  for (int at = 0; at < count; ++at) items.append(item(at));
  return nb::tuple(items);
}

/// Binds the convolution, the product and their layers.
void bind_calls(nb::module_& module);

/// Binds the functions that share the memory of PyTorch's tensors on the CPU.
void bind_tensors(nb::module_& module);

void bind_filters(nb::module_& module);
void bind_fingerprints(nb::module_& module);
void bind_gpu(nb::module_& module);
void bind_gradients(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_lines(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_training(nb::module_& module);

/// Binds the options, and what the library tells about itself.
void bind_reports(nb::module_& module);

/// Returns the fields of a faltung.Explanation.
nb::dict to_dict(const Explanation& explanation);

}  // namespace faltung::python
