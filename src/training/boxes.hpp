// Cuts the shape of a loop into the boxes of its tasks. Here the innermost axis comes first.
#pragma once

#include <array>

#include "solvers/blocks.hpp"

namespace faltung::training {

struct Box {
  int rank = 0;
  std::array<Range, max_rank> axes{};

  Dims sizes() const {
    Dims sizes;
    for (int axis = 0; axis < rank; ++axis) sizes.push_back(axes[axis].size);
    return sizes;
  }

  Index count() const {
    Index count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= axes[axis].size;
    return count;
  }
};

class Grid {
 public:
  /// Starts with boxes of one element.
  explicit Grid(const Dims& sizes) : rank_(sizes.size()) {
    for (int axis = 0; axis < rank_; ++axis) axes_[axis] = Blocks(sizes[axis], 1);
  }

  /// Lengthens the boxes along an axis, until they have about so many elements in all.
  void grow(int axis, Index elements) {
    constexpr Index line = 16;  // Where the innermost axis is cut, boxes share no cache line.
    Blocks& blocks = axes_[axis];
    const Index most = std::max(blocks.size, elements / (box_elements() / blocks.size));
    blocks = Blocks(blocks.total, most, axis == 0 ? line : 1);
  }

  const Blocks& operator[](int axis) const { return axes_[axis]; }
  Index box_elements() const { return product_of(&Blocks::size); }
  Index boxes() const { return product_of(&Blocks::count); }

  Box box(Index number) const {
    Box box = {rank_};
    for (int axis = 0; axis < rank_; ++axis) box.axes[axis] = axes_[axis].take(number);
    return box;
  }

 private:
  Index product_of(Index Blocks::*field) const {
    Index product = 1;
    for (int axis = 0; axis < rank_; ++axis) product *= axes_[axis].*field;
    return product;
  }

  int rank_;
  std::array<Blocks, max_rank> axes_{};
};

}  // namespace faltung::training
