// The two ways to take a filter across an array, between which apply() chooses.
#pragma once

#include "filters/extended.hpp"

namespace faltung::filters {

/// Returns for each axis how many more inputs than outputs a box has.
Dims halos_of(const Filter& filter);

/// Returns the box of the extended input that a box of outputs reads.
Box window_of(Box box, const Filter& filter, const Dims& halos);

template <class T>
T fill_of(const Filter& filter) {
  if constexpr (std::is_integral_v<T>) return *static_cast<const T*>(filter.fill.data);
  return static_cast<T>(*static_cast<const double*>(filter.fill.data));
}

/// The cut of the output into boxes.
struct Tiling {
  Dims sizes;
  std::array<Blocks, max_rank> blocks;
  Index count = 1;

  /// Halves the boxes until a padded one has at most `most_elements`, and there are `least_count`.
  /// Each time it takes the axis on which that wastes least, where a box wastes `wastes[axis]`
  /// positions. It leaves a box at least as long as that.
  Tiling(const Dims& shape, const Dims& halos, const Dims& wastes, Index most_elements,
         Index least_count);

  Dims padded(const Dims& halos) const;
  Box box(Index number, const Dims& from_innermost) const;
};

/// Runs all passes on one tile after another, in the cache. If there are several passes, and their
/// halos would be most of a tile, it does nothing and returns false.
bool sweep_in_tiles(const Filter& filter, const Tensor& input, const MutableView& output);

/// Runs a single pass as a convolution, for which the planner may choose the FFT. It returns false
/// if it finds that a weight of 0 has to hide an input that is not finite.
bool sweep_by_plan(const Filter& filter, const Tensor& input, const MutableView& output);

}  // namespace faltung::filters
