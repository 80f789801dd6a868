// The argument of the kernels that filter channels-first planes one by one.
#pragma once

#include "kernels/arguments.hpp"

namespace faltung {

/// The taps along one axis that reach one phase of the outputs. Those of a transposed convolution
/// act as a short filter of stride 1, in the reverse order.
struct PlanePhase {
  Index first = 0;  ///< They meet the positions of the PlaneRun's window from this one on.
  Index taps = 0;
  Index tap = 0;  ///< This tap meets the first of those positions.
};

/// An axis of a transposed convolution. Each position of the PlaneRun's window gives `stride`
/// outputs, one for each phase.
struct PlaneSpread {
  Index stride = 1;
  Index output = 0;
  PlanePhase phases[2]{};
};

/// A band of rows of some channels-first planes, each of which is filtered by itself. The untyped
/// pointers lead into the caller's arrays, whose rows are contiguous.
template <class T>
struct PlaneRun {
  static constexpr int tile_rows = 8;
  static constexpr int most_taps = 128;

  Window rows{};  ///< It has no dilation. Both strides are 1 or 2.
  Window columns{};

  /// A convolution is transposed if the columns are spread by 2. The rows then are by 1 or 2.
  PlaneSpread row_spread{};
  PlaneSpread column_spread{};

  Index first_row = 0;  ///< The band has `row_count` positions of the window, from this one on.
  Index row_count = 0;
  Index planes = 0;
  Index filters = 0;  ///< Each plane of the input gives so many of the output.
  const void* input = nullptr;
  Index input_plane = 0;
  Index input_row = 0;
  const void* weights = nullptr;
  Index weight_plane = 0;
  Index weight_filter = 0;
  MatrixStrides weight_taps{};
  PostOps<T> post_ops{};  ///< Its rows are the planes of the output. It has no scale.
  void* output = nullptr;
  Index output_plane = 0;
  Index output_row = 0;

  /// The band's input is padded here. Each of its rows has a part of `pitch` elements for each
  /// phase of the stride, in which the input starts at `lead`. Both are multiples of the lanes.
  T* patch = nullptr;
  Index pitch = 0;
  Index lead = 0;

  /// So many planes are padded before any is read, since a load that straddles two recent stores
  /// has to wait for the cache. Each takes `patch_size` elements.
  Index together = 1;
  Index patch_size = 0;
};

}  // namespace faltung
