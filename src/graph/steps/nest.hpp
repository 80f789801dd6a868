// A loop nest over several strided operands, cut into boxes that the threads share.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/slot.hpp"
#include "solvers/blocks.hpp"

namespace faltung::graph {

class Nest {
 public:
  static constexpr std::size_t most_operands = 4;

  /// An element that takes much arithmetic, or several passes, counts as so many plain ones. A
  /// larger weight gives smaller boxes, which are shared more evenly but cost more to hand out.
  static constexpr Index heavy_weight = 4;

  /// An Offsets holds one number for each operand, counted in elements.
  using Offsets = std::array<Index, most_operands>;

  struct Axis {
    Index size = 1;
    Offsets strides{};
  };

  Nest() = default;

  /// The loops follow the first operand's order in memory, and are merged where all allow it.
  Nest(const Dims& shape, std::initializer_list<const Dims*> strides);

  /// Cuts the loops into boxes. Each point is as much work as `weight` elements. A box has a run of
  /// the `favoured` axis, even if the inner ones must then be cut.
  void cut(Index weight = 1, std::size_t favoured = 0);

  /// Returns the innermost loop along which this operand is contiguous, or 0 if there is none.
  std::size_t contiguous_axis(std::size_t operand) const;

  /// Returns whether two operands have the same strides.
  bool moves_alike(std::size_t a, std::size_t b) const;

  const Axis& innermost() const { return loops_[0]; }
  Index boxes() const { return boxes_; }

  /// Returns the sizes of the loops, the outermost first, as in "56x3584".
  std::string sizes() const;

  /// Calls body(offsets, axes) for the box with this number. The innermost axis comes first, and
  /// there are at least two.
  template <class Body>
  void visit_box(Index number, const Body& body) const {
    std::array<Axis, max_rank> box;
    Offsets offsets{};
    for (std::size_t at = 0; at < loops_.size(); ++at) {
      const Range range = loops_[at].blocks.take(number);
      box[at] = {range.size, loops_[at].strides};
      advance(offsets, box[at], range.first);
    }
    body(offsets, std::span<const Axis>(box.data(), loops_.size()));
  }

  /// Calls body(offsets, rows, columns) for each plane of a box, which is its two innermost axes.
  template <class Body>
  static void visit_planes(Offsets offsets, std::span<const Axis> box, const Body& body) {
    if (box.size() == 2) return body(offsets, box[1], box[0]);
    for (Index at = 0; at < box.back().size; ++at, advance(offsets, box.back(), 1))
      visit_planes(offsets, box.first(box.size() - 1), body);
  }

  static void advance(Offsets& offsets, const Axis& axis, Index steps) {
    for (std::size_t operand = 0; operand < most_operands; ++operand)
      offsets[operand] += steps * axis.strides[operand];
  }

 private:
  struct Loop : Axis {
    Blocks blocks{};
  };

  std::vector<Loop> loops_;  ///< The innermost comes first.
  Index boxes_ = 1;
};

}  // namespace faltung::graph
