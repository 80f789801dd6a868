// Nested loops over several strided operands, cut into boxes for the threads.
#pragma once

#include <vector>

#include "graph/program.hpp"
#include "runtime/parallel.hpp"
#include "solvers/blocks.hpp"

namespace faltung::graph {

template <std::size_t Operands>
class Nest {
 public:
  using Offsets = std::array<Index, Operands>;

  struct Axis {
    Index size = 1;
    Offsets strides{};
  };

  /// The loops follow the first operand's order in memory, and are merged where all allow it.
  Nest(const Dims& shape, const std::array<Dims, Operands>& strides) {
    const Order order = Slot{{}, {}, shape, strides[0]}.order();
    for (int at = shape.size() - 1; at >= 0; --at) {
      const auto number = static_cast<int>(order[at]);
      if (shape[number] == 1) continue;
      Axis axis = {shape[number]};
      bool merges = !axes_.empty();
      for (std::size_t operand = 0; operand < Operands; ++operand) {
        axis.strides[operand] = strides[operand][number];
        merges =
            merges && axis.strides[operand] == axes_.back().strides[operand] * axes_.back().size;
      }
      if (merges) {
        axes_.back().size *= axis.size;
      } else {
        axes_.push_back(axis);
      }
    }
    if (axes_.size() < 2) axes_.resize(2);
  }

  /// The innermost first. There are at least two.
  const std::vector<Axis>& axes() const { return axes_; }

  /// Each point is as much work as `weight` elements. A box has some of the `favoured` axis, even
  /// if the inner ones are then cut.
  void cut(Index weight = 1, std::size_t favoured = 0) {
    constexpr Index run = 64;  // Whole vectors, and whole cache lines.
    Index total = weight;
    for (const Axis& axis : axes_) total *= axis.size;
    Index room = std::max<Index>(1, std::clamp<Index>(total / 64, 4096, 32768) / weight);
    blocks_.assign(axes_.size(), {});
    if (favoured > 0) {
      blocks_[favoured] = Blocks(axes_[favoured].size, run, run);
      room = std::max(run, room / blocks_[favoured].size);
    }
    for (std::size_t at = 0; at < axes_.size(); ++at) {
      const bool vectors = at == 0 && axes_[0].strides[0] == 1;
      if (at == 0 || at != favoured) blocks_[at] = Blocks(axes_[at].size, room, vectors ? run : 1);
      if (at == 0 || at != favoured) room = std::max<Index>(1, room / blocks_[at].size);
      tasks_ *= blocks_[at].count;
    }
  }

  /// Calls body(offsets, axes) for each box, after cut().
  template <class Body>
  void for_each_box(const Frame& frame, const Body& body) const {
    const auto threads = static_cast<int>(std::clamp<Index>(tasks_ / 2, 1, frame.threads));
    parallel_for(frame.context, {tasks_, threads}, [&](Index task, const Worker&) {
      std::array<Axis, max_rank> box;
      Offsets offsets{};
      for (std::size_t at = 0; at < axes_.size(); ++at) {
        const Range range = blocks_[at].take(task);
        box[at] = {range.size, axes_[at].strides};
        advance(offsets, box[at], range.first);
      }
      body(offsets, std::span<const Axis>(box.data(), axes_.size()));
    });
  }

  /// Calls body(offsets, rows, columns) for the two innermost axes of each box.
  template <class Body>
  void for_each_plane(const Frame& frame, const Body& body) const {
    for_each_box(frame, [&](const Offsets& offsets, std::span<const Axis> box) {
      descend(offsets, box, body);
    });
  }

 private:
  static void advance(Offsets& offsets, const Axis& axis, Index steps) {
    for (std::size_t operand = 0; operand < Operands; ++operand)
      offsets[operand] += steps * axis.strides[operand];
  }

  template <class Body>
  static void descend(Offsets offsets, std::span<const Axis> box, const Body& body) {
    if (box.size() == 2) return body(offsets, box[1], box[0]);
    for (Index at = 0; at < box.back().size; ++at, advance(offsets, box.back(), 1))
      descend(offsets, box.first(box.size() - 1), body);
  }

  std::vector<Axis> axes_;
  std::vector<Blocks> blocks_;
  Index tasks_ = 1;
};

/// Calls visit(T{}) with the type of float32 or float64.
template <class Visit>
void with_real(DType type, const Visit& visit) {
  type == DType::float64 ? visit(double{}) : visit(float{});
}

}  // namespace faltung::graph
