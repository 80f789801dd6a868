// Describes where a tensor lies while a program runs, and the views of it that need no copy.
#pragma once

#include <optional>
#include <utility>

#include "graph/elements.hpp"

namespace faltung::graph {

/// An address in a program, which each run turns into a pointer.
struct Place {
  int buffer = -1;   ///< The default names no buffer.
  Index offset = 0;  ///< The offset counts bytes.

  friend bool operator==(const Place&, const Place&) = default;
};

/// A layout: the axes from the outermost in memory to the innermost.
using Order = Dims;

/// Returns the row-major order, in which the last axis is the innermost.
Order plain_order(int rank);

/// Returns the order with `axis` moved to the end.
Order with_innermost(const Order& order, int axis);

Dims strides_in(const Order& order, const Dims& shape);

/// Returns the shape to which both shapes broadcast. Throws ValueError if there is none.
Dims broadcast_shape(const Dims& a, const Dims& b);

Dims ones(int rank);

/// A strided view of a tensor in one of a program's buffers.
struct Slot {
  Place place;
  DType type = DType::float32;
  Dims shape;
  Dims strides;

  int rank() const { return shape.size(); }
  Index count() const;
  Order order() const;

  /// Returns the axis with the shortest stride among those that are longer than 1, or -1 if there
  /// is none.
  int innermost() const;

  /// Returns a view without data, for the checks of a convolution or a product.
  View view() const { return {nullptr, type, shape, strides}; }

  Slot sliced(int axis, Index start, Index size, Index step = 1) const;
  Slot permuted(const Dims& axes) const;

  /// Returns the view that has the size 1 along each axis whose elements are all one.
  Slot without_repeats() const;

  /// Throws ValueError if the slot does not broadcast to that shape.
  Slot broadcast(const Dims& to) const;

  /// Returns a view of this shape, or nothing if the strides do not allow one. The shape must have
  /// as many elements as the slot.
  std::optional<Slot> reshaped(const Dims& to) const;

  /// Reshapes the slot in a way that any strides allow: by splitting axes, or by adding or dropping
  /// those of size 1. Throws ValueError if there is no such view.
  Slot split(const Dims& to) const;

  /// Returns whether the two slots are the same elements.
  bool is(const Slot& other) const;
};

}  // namespace faltung::graph
