// The kernel sets in this build, and the choice among them.
#pragma once

#include <span>

#include "kernels/kernel_set.hpp"

namespace faltung {

/// Those that this CPU can run, the best first.
std::span<const KernelSet* const> available_kernels();

/// T is the working type of `stored`.
template <class T>
const Kernels<T>& kernels_for(const KernelSet& set, DType stored) {
  if constexpr (std::same_as<T, double>) {
    return set.f64;
  } else {
    return stored == DType::float32 ? set.f32 : stored == DType::float16 ? set.f16 : set.bf16;
  }
}

/// Returns visit(kernels), with those for operands of this type.
template <class Visit>
decltype(auto) with_kernels(const KernelSet& set, DType stored, const Visit& visit) {
  return stored == DType::float64 ? visit(set.f64) : visit(kernels_for<float>(set, stored));
}

}  // namespace faltung
