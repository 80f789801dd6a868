// Computes one sum of a convolution straight from the definition. The reference kernel uses it, and
// so does the repair after a Winograd or FFT engine.
#pragma once

#include <numeric>

#include "core/plan.hpp"
#include "core/problem.hpp"
#include "cuda/kernels/element.hpp"

namespace faltung::cuda {

FALTUNG_DEVICE Index offset_of(const ImageStrides& strides, Index outer, Index channel,
                               const Extent& at) {
  return outer * strides.outer + channel * strides.channel + at[0] * strides.spatial[0] +
         at[1] * strides.spatial[1] + at[2] * strides.spatial[2];
}

/// Returns the input position that a position of the padded axis reads, or -1 if it reads a zero.
template <class Integer>
FALTUNG_DEVICE Integer unpadded(Integer at, Integer size, PaddingMode mode) {
  if (at >= 0 && at < size) return at;
  switch (mode) {
    case PaddingMode::zeros: return -1;
    case PaddingMode::reflect: return at < 0 ? -at : 2 * (size - 1) - at;
    case PaddingMode::replicate: return at < 0 ? 0 : size - 1;
    case PaddingMode::circular: return at < 0 ? at + size : at - size;
  }
  return -1;
}

/// Calls visit(position) for each position in a pooling window that is not padding.
template <class Visit>
FALTUNG_DEVICE void for_each_pooled(const Windows& pool, const Extent& pixel, const Visit& visit) {
  const auto along = [&](int axis, const auto& next) {
    const Window& w = pool[axis];
    const Index first = pixel[axis] * w.stride - w.pad;
    const Index end = first + w.kernel < w.input ? first + w.kernel : w.input;
    FALTUNG_NO_UNROLL
    for (Index at = first > 0 ? first : 0; at < end; ++at) next(at);
  };
  along(0, [&](Index z) {
    along(1, [&](Index y) { along(2, [&](Index x) { visit({z, y, x}); }); });
  });
}

template <class T>
struct Definition {
  ConvProblem p;
  const T* input;
  const T* weight;
  /// The taps that reach one position of the result lie tap_steps apart, and the inputs that they
  /// read lie source_steps apart.
  Extent tap_steps{};
  Extent source_steps{};

  Definition(const ConvProblem& problem, const Operands& operands)
      : p(problem),
        input(static_cast<const T*>(operands.input)),
        weight(static_cast<const T*>(operands.weight)) {
    for (int axis = 0; axis < spatial_axes; ++axis) {
      const Window& w = p.axes[axis];
      const Index common = p.pass == Pass::forward ? w.stride : std::gcd(w.stride, w.dilation);
      tap_steps[axis] = w.stride / common;
      source_steps[axis] = p.pass == Pass::forward ? w.dilation : -w.dilation / common;
    }
    if (p.pass != Pass::forward) std::swap(p.weight.outer, p.weight.channel);
  }

  /// Calls visit(tap, source) for each tap that meets the input from this position of the result.
  template <class Visit>
  FALTUNG_DEVICE void for_each_tap(int axis, Index position, const Visit& visit) const {
    const Window& w = p.axes[axis];
    Index tap = 0;
    Index source = position * w.stride - w.pad;
    if (p.pass != Pass::forward) {
      const Index padded = position + w.pad;
      if (padded < 0) return;
      source = padded / w.stride;
      if (source >= w.input) source = w.input - 1;
      tap = padded - source * w.stride;
      if (w.dilation > 1) {
        for (; tap % w.dilation != 0; --source, tap += w.stride) {
          if (source <= 0 || tap > w.kernel * w.dilation) return;
        }
        tap /= w.dilation;
      }
    }
    FALTUNG_NO_UNROLL
    for (; tap < w.kernel; tap += tap_steps[axis], source += source_steps[axis]) {
      const Index from = unpadded(source, w.input, p.padding_mode);
      if (from >= 0) visit(tap, from);
    }
  }

  FALTUNG_DEVICE float sum(Index image, Index channel, const Extent& pixel) const {
    const Index group = p.groups == 1 ? 0 : channel / p.out_channels;
    const Index sources = image * p.input.outer + group * p.in_channels * p.input.channel;
    const Index filter =
        group * p.weight_group + (channel - group * p.out_channels) * p.weight.outer;
    LongSum total;
    for_each_tap(0, pixel[0], [&](Index tap_z, Index z) {
      for_each_tap(1, pixel[1], [&](Index tap_y, Index y) {
        for_each_tap(2, pixel[2], [&](Index tap_x, Index x) {
          const Index from = sources + offset_of(p.input, 0, 0, {z, y, x});
          const Index by = filter + offset_of(p.weight, 0, 0, {tap_z, tap_y, tap_x});
          FALTUNG_NO_UNROLL
          for (Index in = 0; in < p.in_channels; ++in) {
            total.add(widened(input[from + in * p.input.channel]) *
                      widened(weight[by + in * p.weight.channel]));
          }
        });
      });
    });
    return total.value();
  }
};

}  // namespace faltung::cuda
