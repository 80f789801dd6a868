// Ranges of indices, and the cutting of an axis into blocks, from which every solver makes its
// tasks.
#pragma once

#include <algorithm>

#include "faltung/array.hpp"

namespace faltung {

constexpr double real(Index count) { return static_cast<double>(count); }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

/// Divides and rounds down, even if `a` is negative. `b` must be positive.
constexpr Index floor_div(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }

struct Range {
  Index first = 0;
  Index size = 0;

  Index end() const { return first + size; }
  bool operator==(const Range&) const = default;
};

/// Returns the range of those i in [0, count) for which start + i * step lies in [low, high).
constexpr Range steps_within(Index start, Index step, Index count, Index low, Index high) {
  const Index first = std::max<Index>(0, -floor_div(start - low, step));
  const Index end = std::min(count, floor_div(high - 1 - start, step) + 1);
  return {first, std::max<Index>(0, end - first)};
}

/// An axis that is cut into blocks of one size, of which only the last may be shorter. An empty
/// axis has one empty block.
struct Blocks {
  Index total = 1;
  Index size = 1;
  Index count = 1;

  Blocks() = default;

  /// Cuts `length` into as few blocks of at most `most` as it can, and as evenly as a size that is
  /// a multiple of `unit` allows. A block has one unit even if that is more than `most`.
  Blocks(Index length, Index most, Index unit = 1)
      : total(length), size(std::max<Index>(length, 1)) {
    if (most >= length) return;
    const Index units = std::max<Index>(1, ceil_div(length, unit));
    const Index pieces = ceil_div(units, std::max<Index>(1, most / unit));
    size = std::min(size, ceil_div(units, pieces) * unit);
    count = std::max<Index>(1, ceil_div(length, size));
  }

  Range operator[](Index block) const {
    return {block * size, std::min(size, total - block * size)};
  }

  /// A task's number has one digit for each axis, in the base of that axis's count. This returns
  /// the block that the lowest digit names, and removes that digit from `task`.
  Range take(Index& task) const {
    if (count == 1) return {0, total};
    const Index block = task % count;
    task /= count;
    return (*this)[block];
  }

  /// Takes a digit as take() does, and returns the start of a full-size block. The last block
  /// starts early rather than fall short, and so overlaps the one before.
  Index take_whole(Index& task) const { return std::min(take(task).first, total - size); }

  /// Returns the number of blocks, in which a short last block counts as a fraction.
  double fractional_count() const { return total == 0 ? 1 : real(total) / real(size); }
};

}  // namespace faltung
