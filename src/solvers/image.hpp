// Blocks of images, and copying and max-pooling between them.
#pragma once

#include <array>
#include <limits>

#include "solvers/boxes.hpp"
#include "solvers/operands.hpp"

namespace faltung {

/// Along the batch, a window is the identity.
inline PerPixelAxis<Window> with_batch(Index batch, const Windows& windows) {
  return {Window{.input = batch, .output = batch}, windows[0], windows[1], windows[2]};
}

struct PixelStrides {
  Index channel = 0;
  PerPixelAxis<Index> pixel{};

  PixelStrides() = default;
  PixelStrides(const ImageStrides& s)
      : channel(s.channel), pixel{s.outer, s.spatial[0], s.spatial[1], s.spatial[2]} {}

  /// Without gaps.
  PixelStrides(Index channels, const BoxSizes& sizes, Layout layout) {
    Index stride = layout == Layout::channels_last ? channels : 1;
    for (int axis = innermost; axis >= 0; --axis) {
      pixel[axis] = stride;
      stride *= sizes[axis];
    }
    channel = layout == Layout::channels_last ? 1 : stride;
  }

  Index offset(Index first_channel, const Box& box) const {
    Index sum = first_channel * channel;
    for (int axis = 0; axis < pixel_axes; ++axis) sum += box[axis].first * pixel[axis];
    return sum;
  }
};

/// `data` is the block's first element.
template <class Void>
struct ImageBlock {
  Void* data;
  PixelStrides strides;
};

inline void transfer(Copy operation, const ImageBlock<const void>& from, const ImageBlock<void>& to,
                     Index channels, const Box& box) {
  std::array<CopyAxis, pixel_axes + 1> axes;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    axes[axis] = {box[axis].size, from.strides.pixel[axis], to.strides.pixel[axis]};
  }
  axes.back() = {channels, from.strides.channel, to.strides.channel};
  operation(from.data, to.data, axes.data(), pixel_axes + 1);
}

/// The part of the source that the windows at `results` cover.
inline Range covered(const Window& window, Range results) {
  const Index start = results.first * window.stride - window.pad;
  return {std::max<Index>(start, 0),
          std::min(start + window.reach(results.size), window.input) - std::max<Index>(start, 0)};
}

/// The positions p in [low, high) of a padded axis hold the input at origin + direction * p.
struct Stretch {
  Index low = 0;
  Index high = 0;
  Index origin = 0;
  Index direction = 0;
};

/// The stretches before and after the input. Those of zeros are empty.
inline std::array<Stretch, 2> padding_of(const Window& w, PaddingMode mode, Index end) {
  switch (mode) {
    case PaddingMode::reflect: return {{{-w.pad, 0, 0, -1}, {w.input, end, 2 * (w.input - 1), -1}}};
    case PaddingMode::replicate: return {{{-w.pad, 0, 0, 0}, {w.input, end, w.input - 1, 0}}};
    case PaddingMode::circular: return {{{-w.pad, 0, w.input, 1}, {w.input, end, -w.input, 1}}};
    case PaddingMode::zeros: break;
  }
  return {};
}

/// Fills `to`, the `box` of a pooled image, from the covered() block of the image before pooling.
/// That has the stored type or the working type, as the size of its elements tells.
template <class T>
void max_pool(const Kernels<T>& kernels, const PerPixelAxis<Window>& pool, Source from,
              const PixelStrides& from_strides, const ImageBlock<void>& to, Index channels,
              const Box& box) {
  const bool stored = from.element_bytes != sizeof(T);
  const Copy assign = stored ? kernels.move : kernels.write;
  const Copy keep_larger = stored ? kernels.move_larger : kernels.write_larger;
  Index taps = 1;
  bool padded = false;
  for (const Window& window : pool) {
    taps *= window.kernel;
    padded = padded || window.pad > 0;
  }
  static constexpr T lowest = -std::numeric_limits<T>::infinity();
  if (padded) transfer(kernels.write, {&lowest, {}}, to, channels, box);

  for (Index number = 0; number < taps; ++number) {
    Index offset = 0;
    PixelStrides strides = from_strides;
    Box part;  // The windows in which this tap is not padding.
    Index digits = number;
    for (int axis = innermost; axis >= 0; --axis) {
      const Window& w = pool[axis];
      const Index start = box[axis].first * w.stride - w.pad + digits % w.kernel;
      digits /= w.kernel;
      part[axis] = steps_within(start, w.stride, box[axis].size, 0, w.input);
      offset +=
          (start + part[axis].first * w.stride - covered(w, box[axis]).first) * strides.pixel[axis];
      strides.pixel[axis] *= w.stride;
    }
    const Target target = Target(to.data, kernels.stored_bytes) + to.strides.offset(0, part);
    transfer(number == 0 && !padded ? assign : keep_larger, {(from + offset).data, strides},
             {target.data, to.strides}, channels, part);
  }
}

}  // namespace faltung
