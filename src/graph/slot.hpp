// Where a tensor lies while a program runs, and the views that need no copy.
#pragma once

#include <optional>
#include <utility>

#include "graph/elements.hpp"

namespace faltung::graph {

struct Place {
  int buffer = -1;   ///< None, by default.
  Index offset = 0;  ///< In bytes.

  friend bool operator==(const Place&, const Place&) = default;
};

/// A layout: the axes from the outermost in memory to the innermost.
using Order = Dims;

Order plain_order(int rank);

/// With `axis` moved to the end.
Order with_innermost(const Order& order, int axis);

Dims strides_in(const Order& order, const Dims& shape);

/// The shape to which both broadcast. Throws ValueError if there is none.
Dims broadcast_shape(const Dims& a, const Dims& b);

Dims ones(int rank);

struct Slot {
  Place place;
  DType type = DType::float32;
  Dims shape;
  Dims strides;

  int rank() const { return shape.size(); }
  Index count() const;
  Order order() const;

  /// Of the axes that are longer than 1, the one with the shortest stride; or -1.
  int innermost() const;

  /// Without its data, for the checks of a convolution or product.
  View view() const { return {nullptr, type, shape, strides}; }

  Slot sliced(int axis, Index start, Index size, Index step = 1) const;
  Slot permuted(const Dims& axes) const;

  /// Throws ValueError if it does not stretch to that shape.
  Slot broadcast(const Dims& to) const;

  /// None if its strides do not allow it. The count must be the same.
  std::optional<Slot> reshaped(const Dims& to) const;

  /// For a shape that only splits axes, or adds or drops those of size 1, which any strides allow.
  Slot split(const Dims& to) const;

  /// Whether the two are the same elements.
  bool is(const Slot& other) const;
};

}  // namespace faltung::graph
