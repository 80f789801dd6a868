// Implements the orders of axes, and the views of a slot that need no copy.
#include "graph/slot.hpp"

#include <cstdlib>
#include <limits>

#include "api/views.hpp"
#include "core/text.hpp"

namespace faltung::graph {

Order plain_order(int rank) {
  Order order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

Order with_innermost(const Order& order, int axis) {
  Order moved;
  for (const Index other : order) {
    if (other != axis) moved.push_back(other);
  }
  moved.push_back(axis);
  return moved;
}

Dims strides_in(const Order& order, const Dims& shape) {
  Dims strides = shape;
  Index stride = 1;
  for (int at = shape.size() - 1; at >= 0; --at) {
    const auto axis = static_cast<int>(order[at]);
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

Dims broadcast_shape(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Dims shape = a;
  for (int axis = 0; axis < b.size(); ++axis) {
    Index& size = shape[a.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != 1 && b[axis] != size) fail("the shapes ", a, " and ", b, " do not broadcast");
  }
  return shape;
}

Dims ones(int rank) {
  Dims shape;
  while (shape.size() < rank) shape.push_back(1);
  return shape;
}

Index Slot::count() const { return count_elements("a tensor", shape); }

Order Slot::order() const {
  // An axis of size 1 has the stride of its outer neighbour, and a repeated axis has no place.
  const auto key = [&](Index axis) {
    const Index stride = std::abs(strides[static_cast<int>(axis)]);
    return std::pair(stride == 0 ? std::numeric_limits<Index>::max() : stride,
                     shape[static_cast<int>(axis)] > 1);
  };
  Order axes = plain_order(rank());
  for (int next = 1; next < rank(); ++next) {
    for (int at = next; at > 0 && key(axes[at]) > key(axes[at - 1]); --at)
      std::swap(axes[at], axes[at - 1]);
  }
  return axes;
}

int Slot::innermost() const {
  int found = -1;
  for (const Index axis : order()) {
    if (shape[static_cast<int>(axis)] > 1) found = static_cast<int>(axis);
  }
  return found;
}

Slot Slot::sliced(int axis, Index start, Index size, Index step) const {
  Slot part = *this;
  if (size > 0) part.place.offset += start * strides[axis] * size_of(type);
  if (size > 1) part.strides[axis] *= step;
  part.shape[axis] = size;
  return part;
}

Slot Slot::permuted(const Dims& axes) const {
  Slot turned = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    turned.shape[axis] = shape[static_cast<int>(axes[axis])];
    turned.strides[axis] = strides[static_cast<int>(axes[axis])];
  }
  return turned;
}

Slot Slot::without_repeats() const {
  Slot once = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    if (strides[axis] == 0 && shape[axis] > 1) once.shape[axis] = 1;
  }
  return once;
}

Slot Slot::broadcast(const Dims& to) const {
  if (to == shape) return *this;
  return {place, type, to, broadcast_strides("an operand", view(), to)};
}

std::optional<Slot> Slot::reshaped(const Dims& to) const {
  Slot result = {place, type, to, dense_strides(to)};
  if (count() == 0) return result;
  // This is what remains of the evenly spaced run that the next new axis is cut from.
  Index left = 1;
  Index stride = 1;
  for (int axis = to.size() - 1, old = rank() - 1; axis >= 0; --axis) {
    for (; left % to[axis] != 0; left *= shape[old--]) {
      if (shape[old] == 1) continue;
      if (left == 1) stride = strides[old];
      if (strides[old] != stride * left) return std::nullopt;
    }
    result.strides[axis] = stride;
    stride *= to[axis];
    left /= to[axis];
  }
  return result;
}

Slot Slot::split(const Dims& to) const {
  if (count_elements("a tensor", to) == count()) {
    if (const std::optional<Slot> view = reshaped(to)) return *view;
  }
  fail("an operand has the shape ", shape, ", where ", to, " is needed");
}

bool Slot::is(const Slot& other) const {
  if (place != other.place || type != other.type || shape != other.shape) return false;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

}  // namespace faltung::graph
