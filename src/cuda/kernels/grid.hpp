// How a kernel numbers the positions of a box, and how it covers one too large for 32 bits.
#pragma once

#include <algorithm>
#include <array>

#include "cuda/kernels/element.hpp"

namespace faltung::cuda {

constexpr Index blocks_for(Index count, Index block) { return (count + block - 1) / block; }

/// The positions of a box of up to `Rank` axes, numbered with the first axis fastest.
template <int Rank>
class Grid {
 public:
  using Sizes = std::array<Index, Rank>;

  /// A grid has at most so many positions. That suits a Divisor, and leaves room for the idle
  /// threads of the last block.
  static constexpr Index most_positions = Index{1} << 30;

  /// Calls visit(grid) for pieces that together cover the box. Only the first `rank` sizes are
  /// used.
  template <class Visit>
  static void cover(const Sizes& sizes, int rank, const Visit& visit,
                    Index limit = most_positions) {
    cover_from({}, sizes, rank, visit, limit);
  }

  constexpr unsigned count() const { return count_; }

  /// Calls visit(axis, coordinate) for each axis of the position with this number.
  template <class Visit>
  FALTUNG_DEVICE void locate(unsigned number, const Visit& visit) const {
    FALTUNG_UNROLL
    for (int axis = 0; axis < Rank; ++axis) {
      if (axis == rank_) break;
      visit(axis, origin_[axis] + sizes_[axis].divmod(number));
    }
  }

  /// Returns the coordinates of the position with this number. The grid must use all `Rank` axes.
  FALTUNG_DEVICE Sizes operator[](unsigned number) const {
    Sizes at;
    FALTUNG_UNROLL
    for (int axis = 0; axis < Rank; ++axis) at[axis] = origin_[axis] + sizes_[axis].divmod(number);
    return at;
  }

 private:
  template <class Visit>
  static void cover_from(Sizes origin, Sizes sizes, int rank, const Visit& visit, Index limit) {
    Index count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= sizes[axis];
    if (count > limit) {
      const auto axis = std::max_element(sizes.begin(), sizes.begin() + rank) - sizes.begin();
      const Index whole = sizes[axis];
      sizes[axis] = whole / 2;
      cover_from(origin, sizes, rank, visit, limit);
      origin[axis] += sizes[axis];
      sizes[axis] = whole - sizes[axis];
      return cover_from(origin, sizes, rank, visit, limit);
    }
    Grid grid;
    grid.origin_ = origin;
    grid.rank_ = rank;
    grid.count_ = static_cast<unsigned>(count);
    for (int axis = 0; axis < rank; ++axis) grid.sizes_[axis] = Divisor(sizes[axis]);
    visit(grid);
  }

  Sizes origin_{};
  std::array<Divisor, Rank> sizes_;
  int rank_ = 0;
  unsigned count_ = 0;
};

}  // namespace faltung::cuda
