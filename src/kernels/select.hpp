// The kernel sets in this build, and the choice among them.
#pragma once

#include <span>

#include "kernels/kernel_set.hpp"

namespace faltung {

/// Those that this CPU can run, the best first.
std::span<const KernelSet* const> available_kernels();

template <Element T>
const Kernels<T>& kernels_for(const KernelSet& set) {
  if constexpr (std::same_as<T, float>) {
    return set.f32;
  } else {
    return set.f64;
  }
}

/// Returns visit(T{}) for the T that `dtype` names.
template <class Visit>
decltype(auto) with_element(DType dtype, const Visit& visit) {
  return dtype == DType::float32 ? visit(float{}) : visit(double{});
}

}  // namespace faltung
