// Cuts the pixels of a batch of images into boxes. The batch counts as the outermost axis of
// pixels, before the three spatial ones.
#pragma once

#include <array>

#include "core/problem.hpp"
#include "solvers/blocks.hpp"

namespace faltung {

inline constexpr int pixel_axes = spatial_axes + 1;
inline constexpr int innermost = pixel_axes - 1;

/// One value for the batch and for each spatial axis.
template <class Value>
using PerPixelAxis = std::array<Value, pixel_axes>;

using Box = PerPixelAxis<Range>;
using BoxSizes = PerPixelAxis<Index>;

inline BoxSizes sizes_of(const Box& box) {
  return {box[0].size, box[1].size, box[2].size, box[3].size};
}

inline Index pixels_in(const BoxSizes& sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

/// Returns the sizes of the result that these windows give for a batch.
inline BoxSizes output_sizes(Index batch, const Windows& windows) {
  return {batch, windows[0].output, windows[1].output, windows[2].output};
}

class Boxes {
 public:
  Boxes() = default;

  /// Cuts `lengths` into boxes of at most so many pixels. A box covers an axis whole before it
  /// grows along the next outer one, so only its outermost axis is ever cut. A row is cut at
  /// multiples of `unit`.
  Boxes(const BoxSizes& lengths, Index pixels, Index unit = 1) {
    for (int axis = innermost; axis >= 0; --axis) {
      axes_[axis] = Blocks(lengths[axis], std::max<Index>(pixels, 1), axis == innermost ? unit : 1);
      pixels = axes_[axis].count == 1 ? pixels / axes_[axis].size : 1;
    }
  }

  Blocks& operator[](int axis) { return axes_[axis]; }
  const Blocks& operator[](int axis) const { return axes_[axis]; }

  /// Returns the sizes of a box that is not cut short.
  BoxSizes sizes() const { return {axes_[0].size, axes_[1].size, axes_[2].size, axes_[3].size}; }

  Index pixels() const { return pixels_in(sizes()); }

  Index count() const { return axes_[0].count * axes_[1].count * axes_[2].count * axes_[3].count; }

  /// Returns the box that the lowest digits of a task's number name; see Blocks::take.
  Box take(Index& task) const {
    Box box;
    for (int axis = innermost; axis >= 0; --axis) box[axis] = axes_[axis].take(task);
    return box;
  }

 private:
  PerPixelAxis<Blocks> axes_;
};

}  // namespace faltung
