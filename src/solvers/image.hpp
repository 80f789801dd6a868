// Blocks of images, the padding around them, and the copies and the max-pooling between them.
#pragma once

#include <array>
#include <limits>

#include "solvers/boxes.hpp"
#include "solvers/operands.hpp"

namespace faltung {

/// Returns the windows of all axes of pixels. That of the batch is the identity.
inline PerPixelAxis<Window> with_batch(Index batch, const Windows& windows) {
  return {Window{.input = batch, .output = batch}, windows[0], windows[1], windows[2]};
}

struct PixelStrides {
  Index channel = 0;
  PerPixelAxis<Index> pixel{};

  PixelStrides() = default;
  PixelStrides(const ImageStrides& s)
      : channel(s.channel), pixel{s.outer, s.spatial[0], s.spatial[1], s.spatial[2]} {}

  /// Makes the strides of a dense block. If channels come first, they lie outside the batch too.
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

/// A block of an image. `data` points at its first element.
template <class Pointer>
struct ImageBlock {
  Pointer data;
  PixelStrides strides;

  /// Returns the block that starts at this channel and at the corner of `box`.
  ImageBlock at(Index channel, const Box& box) const {
    return {data + strides.offset(channel, box), strides};
  }
};

/// Returns the axes of a copy of some channels of a box.
inline std::array<CopyAxis, pixel_axes + 1> copy_axes(const PixelStrides& from,
                                                      const PixelStrides& to, Index channels,
                                                      const Box& box) {
  std::array<CopyAxis, pixel_axes + 1> axes;
  for (int axis = 0; axis < pixel_axes; ++axis)
    axes[axis] = {box[axis].size, from.pixel[axis], to.pixel[axis]};
  axes.back() = {channels, from.channel, to.channel};
  return axes;
}

/// Runs one of the strided copies over some channels of a box. Only the box's sizes count.
inline void transfer(Copy operation, const ImageBlock<const void*>& from,
                     const ImageBlock<void*>& to, Index channels, const Box& box) {
  operation(from.data, to.data, copy_axes(from.strides, to.strides, channels, box).data(),
            pixel_axes + 1);
}

/// Returns the part of the source, without its padding, that the windows at `results` cover.
inline Range covered(const Window& window, Range results) {
  const Index start = results.first * window.stride - window.pad;
  return {std::max<Index>(start, 0),
          std::min(start + window.reach(results.size), window.input) - std::max<Index>(start, 0)};
}

/// A piece of a padded axis, whose positions p in [low, high) hold the input at origin + direction
/// * p.
struct Stretch {
  Index low = 0;
  Index high = 0;
  Index origin = 0;
  Index direction = 0;
};

/// Returns the stretches of padding before the input, and after it up to `end`. Both are empty if
/// the padding is zeros.
inline std::array<Stretch, 2> padding_of(const Window& w, PaddingMode mode, Index end) {
  switch (mode) {
    case PaddingMode::reflect: return {{{-w.pad, 0, 0, -1}, {w.input, end, 2 * (w.input - 1), -1}}};
    case PaddingMode::replicate: return {{{-w.pad, 0, 0, 0}, {w.input, end, w.input - 1, 0}}};
    case PaddingMode::circular: return {{{-w.pad, 0, w.input, 1}, {w.input, end, -w.input, 1}}};
    case PaddingMode::zeros: break;
  }
  return {};
}

/// Runs Kernels::pool_pairs over the rows of a box, for all of its channels.
template <class T>
void pool_pairs(const Kernels<T>& kernels, const T* from, T* to,
                const std::array<CopyAxis, pixel_axes + 1>& axes, bool keeps) {
  const auto& [images, planes, rows, columns, channels] = axes;
  for (Index image = 0; image < images.size; ++image) {
    for (Index plane = 0; plane < planes.size; ++plane) {
      for (Index row = 0; row < rows.size; ++row) {
        kernels.pool_pairs(from + image * images.from + plane * planes.from + row * rows.from,
                           to + image * images.to + plane * planes.to + row * rows.to, channels,
                           columns.size, keeps);
      }
    }
  }
}

/// Fills `to`, the `box` of a pooled image, from the covered() block of the image before pooling.
/// That block has the type of `to`, or else the type of its sums.
template <class T>
void max_pool(const Kernels<T>& kernels, const PerPixelAxis<Window>& pool,
              const ImageBlock<Source>& from, const ImageBlock<Target>& to, Index channels,
              const Box& box) {
  const Copies& copies = copies_for(kernels, to.data.dtype);
  const bool same_type = from.data.dtype == to.data.dtype;
  const Copy assign = same_type ? copies.move : copies.write;
  const Copy keep_larger = same_type ? copies.move_larger : copies.write_larger;
  Index taps = 1;
  bool padded = false;
  for (const Window& window : pool) {
    taps *= window.kernel;
    padded = padded || window.pad > 0;
  }
  static constexpr T lowest = -std::numeric_limits<T>::infinity();
  if (padded) transfer(copies.write, {&lowest, {}}, {to.data.data, to.strides}, channels, box);

  // Along contiguous rows, one pass takes both taps of the usual window.
  const Window& along = pool[innermost];
  const bool by_pairs = same_type && from.data.dtype == dtype_of<T> && along.kernel == 2 &&
                        along.stride == 2 && along.pad == 0 &&
                        2 * box[innermost].end() <= along.input &&
                        from.strides.pixel[innermost] == 1 && to.strides.pixel[innermost] == 1;
  for (Index number = 0; number < taps; number += by_pairs ? 2 : 1) {
    Index offset = 0;
    PixelStrides strides = from.strides;
    Box part;  // In these windows, the tap meets the image rather than padding.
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
    const Target target = to.at(0, part).data;
    if (by_pairs) {
      pool_pairs(kernels, (from.data + offset).template as<const T>(), target.as<T>(),
                 copy_axes(strides, to.strides, channels, part), number > 0 || padded);
      continue;
    }
    transfer(number == 0 && !padded ? assign : keep_larger, {(from.data + offset).data, strides},
             {target.data, to.strides}, channels, part);
  }
}

}  // namespace faltung
