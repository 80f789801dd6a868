// Merging the axes of strided arrays, so that fewer and longer loops walk the same elements.
//
// An axis is any struct with a `size`. `Strides` are the pointers to its members that hold a
// stride, or an array of strides. The kernels call these functions too, so they are always inlined;
// see kernels/simd.hpp.
#pragma once

#include "faltung/array.hpp"

namespace faltung {

/// Returns whether one step along `outer` goes just past the end of `inner`, in every array.
template <auto... Strides, class Axis>
[[gnu::always_inline]] constexpr bool continues(const Axis& inner, const Axis& outer) {
  const auto in_array = [&]<class Stride>(const Stride& near, const Stride& far)
      __attribute__((always_inline)) {
    if constexpr (std::is_integral_v<Stride>) {
      return far == near * inner.size;
    } else {
      return std::ranges::equal(near, far, {}, [&](Index stride) { return stride * inner.size; });
    }
  };
  return (in_array(inner.*Strides, outer.*Strides) && ...);
}

/// Merges each axis into the one before it, wherever continues() holds. The innermost axis must
/// come first. Returns the number of axes that are left.
template <auto... Strides, class Axis>
[[gnu::always_inline]] constexpr int merge_axes(Axis* axes, int count) {
  int last = 0;
  for (int at = 1; at < count; ++at) {
    if (continues<Strides...>(axes[last], axes[at])) {
      axes[last].size *= axes[at].size;
    } else {
      axes[++last] = axes[at];
    }
  }
  return count > 0 ? last + 1 : 0;
}

}  // namespace faltung
