// A walk over the pixels of a batch in equal steps, without a division at each.
#pragma once

#include "core/problem.hpp"
#include "cuda/kernels/launch.hpp"

namespace faltung::cuda {

struct Odometer {
  Index image = 0;
  Extent pixel{};

  /// Returns the position of the pixel with this number. The images have the windows' output sizes.
  static constexpr Odometer at(Index number, const Windows& axes) {
    const Index row = number / axes[2].output;
    const Index plane = row / axes[1].output;
    return {plane / axes[0].output,
            {plane % axes[0].output, row % axes[1].output, number % axes[2].output}};
  }

  /// Adds `step` to this position, and carries from each axis to the next outer one.
  FALTUNG_DEVICE void advance(const Odometer& step, const Windows& axes) {
    Index carry = 0;
    FALTUNG_UNROLL
    for (int axis = spatial_axes - 1; axis >= 0; --axis) {
      pixel[axis] += step.pixel[axis] + carry;
      carry = pixel[axis] >= axes[axis].output ? 1 : 0;
      if (carry != 0) pixel[axis] -= axes[axis].output;
    }
    image += step.image + carry;
  }
};

}  // namespace faltung::cuda
