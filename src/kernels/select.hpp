// The kernel sets in this build, and finding the kernels for a type in one.
#pragma once

#include <span>
#include <stdexcept>

#include "kernels/kernel_set.hpp"

namespace faltung {

/// Returns the sets that this CPU can run, the best first.
std::span<const KernelSet* const> available_kernels();

/// Returns visit(entry), with the entry for this type. Throws TypeError if there is none.
template <class ForFloat, class ForDouble, class Visit>
decltype(auto) with_entry(const PerType<ForFloat, ForDouble>& all, DType dtype,
                          const Visit& visit) {
  return with_float_type(dtype, [&]<class Stored>(Stored) -> decltype(auto) {
    if constexpr (std::same_as<Stored, float>) return visit(all.f32);
    if constexpr (std::same_as<Stored, double>) return visit(all.f64);
    if constexpr (std::same_as<Stored, Float16>) return visit(all.f16);
    if constexpr (std::same_as<Stored, BFloat16>) return visit(all.bf16);
  });
}

/// Returns the entry for this type, which must be an `Entry`.
template <class Entry, class ForFloat, class ForDouble>
const Entry& entry_for(const PerType<ForFloat, ForDouble>& all, DType dtype) {
  return with_entry(all, dtype, []<class Found>(const Found& entry) -> const Entry& {
    if constexpr (std::same_as<Found, Entry>) return entry;
    throw std::logic_error("a plan was built for another type of sums than its problem has");
  });
}

/// Returns the kernels for a problem's types. T must be the type of the sums.
template <class T>
const Kernels<T>& kernels_for(const KernelSet& set, const Types& types) {
  if (types.weight != types.input) throw std::logic_error("no kernel takes factors of two types");
  return entry_for<Kernels<T>>(set.kernels, types.input);
}

template <class T>
const Copies& copies_for(const Kernels<T>& kernels, DType dtype) {
  return entry_for<Copies>(*kernels.copies, dtype);
}

inline const Copies& copies_for(const KernelSet& set, DType dtype) {
  return copies_for(set.kernels.f32, dtype);
}

/// Returns the shape of a family's micro-kernel for these types. It has no name if there is none.
inline const MicroKernelShape& shape_for(const MicroKernelFamily& family, const Types& types) {
  return with_entry(family, types.input,
                    [](const auto& record) -> const MicroKernelShape& { return record.shape; });
}

}  // namespace faltung
