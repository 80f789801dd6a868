// Defines the operators that only change shapes and strides, and those that make or read shapes.
#include <cmath>

#include "api/views.hpp"
#include "graph/operators/operator.hpp"
#include "solvers/blocks.hpp"

namespace faltung::graph {
namespace {

void identity(Call& call) { call.alias(call[0]); }

void dropout(Call& call) {
  if (call.has(2) && call.known_number(2) != 0 && (!call.has(1) || call.known_number(1) != 0))
    fail("it is in training mode; export the model after calling eval()");
  call.alias(call[0]);
  if (call.wants(1)) call.alias(call.emitter.scalar(1, DType::boolean).broadcast(call[0].shape), 1);
}

/// Makes the result a view if the strides allow it, and otherwise a copy. In a copy, channels that
/// are innermost stay so where they can.
void reshape_to(Call& call, const Dims& shape) {
  const Slot& x = call[0];
  if (count_elements("the result", shape) != x.count())
    fail("the shape ", shape, " has another number of elements");
  if (const std::optional<Slot> view = x.reshaped(shape)) return call.alias(*view);
  Order order = plain_order(shape.size());
  if (shape.size() > 2 && x.innermost() != x.rank() - 1) {
    const Order interleaved = with_innermost(order, 1);
    if (Slot{{}, x.type, shape, strides_in(interleaved, shape)}.reshaped(x.shape))
      order = interleaved;
  }
  copy_reshaped(call.emitter, call.result(x.type, shape, order), x);
}

void reshape(Call& call) {
  Dims shape(call.known(1).integers());
  Dims from = call[0].shape;
  Dims to = shape;  // An axis that is kept counts as 1 in both, since it may be empty.
  int open = -1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && call.node.integer("allowzero", 0) == 0)
      shape[axis] = std::exchange(from[to_axis(axis, from.size())], to[axis] = 1);
    if (shape[axis] == -1 && open < 0) to[open = axis] = 1;
  }
  const Index rest = count_elements("the result", to);
  if (open >= 0 && rest == 0) fail("a size of 0 leaves the size -1 undecided");
  if (open >= 0) shape[open] = count_elements("the input", from) / rest;
  reshape_to(call, shape);
}

void flatten(Call& call) {
  const Slot& x = call[0];
  const Index given = call.node.integer("axis", 1);
  const int cut = given == x.rank() ? x.rank() : to_axis(given, x.rank());
  Dims shape = {1, 1};
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis < cut ? 0 : 1] *= x.shape[axis];
  reshape_to(call, shape);
}

void squeeze(Call& call) {
  const Slot& x = call[0];
  const std::optional<Integers> given = call.list(1, "axes");
  const std::vector<int> axes = to_axes(given.value_or(Integers{}), x.rank());
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool dropped = given ? std::ranges::count(axes, axis) > 0 : x.shape[axis] == 1;
    if (dropped && x.shape[axis] != 1) fail("axis ", axis, " does not have size 1");
    if (!dropped) shape.push_back(x.shape[axis]);
  }
  call.alias(x.split(shape));
}

void unsqueeze(Call& call) {
  const Slot& x = call[0];
  const Integers given = call.list(1, "axes").value_or(Integers{});
  Dims shape = ones(x.rank() + static_cast<int>(given.size()));
  const std::vector<int> axes = to_axes(given, shape.size());
  for (int axis = 0, old = 0; axis < shape.size(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape[axis] = x.shape[old++];
  }
  call.alias(x.split(shape));
}

void transpose(Call& call) {
  const int rank = call[0].rank();
  Integers reversed;
  for (int axis = rank - 1; axis >= 0; --axis) reversed.push_back(axis);
  Dims axes;
  for (const int axis : to_axes(call.node.integers("perm").value_or(reversed), rank))
    axes.push_back(axis);
  if (axes.size() != rank) fail("perm must name all ", rank, " axes");
  call.alias(call[0].permuted(axes));
}

void slice(Call& call) {
  Slot part = call[0];
  const Integers starts = call.known(1).integers();
  const Integers ends = call.known(2).integers();
  const Order first = plain_order(static_cast<int>(starts.size()));
  const std::vector<int> axes =
      to_axes(call.list(3).value_or(Integers(first.begin(), first.end())), part.rank());
  const Integers steps = call.list(4).value_or(Integers(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail("its starts, ends, axes and steps differ in number");
  for (std::size_t at = 0; at < axes.size(); ++at) {
    const Index size = part.shape[axes[at]];
    if (steps[at] == 0) fail("a step is 0");
    if (size == 0) continue;
    const Index step = std::clamp(steps[at], -size, size);
    const Index back = step < 0 ? 1 : 0;
    const auto position = [&](Index given, Index least) {
      return std::clamp(given < 0 ? given + size : given, least, size - back);
    };
    const Index start = position(starts[at], 0);
    const Index reach = (position(ends[at], -back) - start) * (step < 0 ? -1 : 1);
    part = part.sliced(axes[at], start, ceil_div(std::max<Index>(reach, 0), std::abs(step)), step);
  }
  call.alias(part);
}

void split(Call& call) {
  const Slot& x = call[0];
  const int axis = to_axis(call.node.integer("axis", 0), x.rank());
  const auto count = static_cast<int>(call.node.results.size());
  const std::optional<Integers> sizes = call.list(1, "split");
  if (sizes && std::ssize(*sizes) != count) fail("it needs ", count, " sizes");
  if (const Index declared = call.node.integer("num_outputs", count); declared != count)
    fail("num_outputs is ", declared, ", but it has ", counted(count, "result"));
  Index start = 0;
  for (int number = 0; number < count; ++number) {
    const Index left = x.shape[axis] - start;
    const Index size = sizes ? (*sizes)[number] : std::min(left, ceil_div(x.shape[axis], count));
    if (size < 0 || size > left || (number == count - 1 && size != left))
      fail("its sizes do not add up to ", x.shape[axis]);
    call.alias(x.sliced(axis, start, size), number);
    start += size;
  }
}

Dims known_shape(const Call& call, int operand) {
  const Dims shape(call.known(operand).integers());
  count_elements("the result", shape);
  return shape;
}

void broadcast_to(Call& call) {
  call.alias(call[0].broadcast(broadcast_shape(call[0].shape, known_shape(call, 1))));
}

void constant_of_shape(Call& call) {
  const Tensor* given = call.node.tensor("value");
  const Slot value = call.emitter.constant(given != nullptr ? *given : Tensor::scalar(0));
  call.alias(value.split({}).broadcast(known_shape(call, 0)));
}

void shape(Call& call) {
  const Dims& sizes = call[0].shape;
  const auto position = [&](std::string_view key, Index otherwise) {
    const Index given = call.node.integer(key, otherwise);
    return sizes.begin() +
           std::clamp<Index>(given < 0 ? given + sizes.size() : given, 0, sizes.size());
  };
  const Index* first = position("start", 0);
  call.alias(call.emitter.constant(
      Tensor::of(Integers(first, std::max(first, position("end", max_rank))))));
}

void size(Call& call) { call.alias(call.emitter.integer(call[0].count())); }

/// Returns the number of a Range's elements. Integers are counted exactly.
double count_steps(const Call& call) {
  const double step = call.known_number(2);
  const double distance = call.known_number(1) - call.known_number(0);
  if (step == 0) fail("its step is 0");
  if (is_float(call[0].type)) return std::ceil(distance / step);
  const auto whole = [&](int operand) { return call.known(operand).integers()[0]; };
  const Index low = whole(step > 0 ? 0 : 1);
  const Index high = whole(step > 0 ? 1 : 0);
  if (high <= low) return 0;
  const auto bits = [](Index value) { return static_cast<std::uint64_t>(value); };
  const std::uint64_t stride = step > 0 ? bits(whole(2)) : -bits(whole(2));
  const std::uint64_t steps = (bits(high) - bits(low) - 1) / stride + 1;
  return static_cast<double>(steps);
}

void range(Call& call) {
  const double steps = count_steps(call);
  if (!(steps < 0x1p26)) fail("it would have ", steps, " elements, and the limit is below 2^26");
  const Slot to = call.result(call[0].type, {static_cast<Index>(std::max(steps, 0.0))}, {0});
  Emitter& emitter = call.emitter;
  if (emitter.skips(to)) return;
  const DType wide = is_float(to.type) ? DType::float64 : DType::int64;
  const auto number = [&](int operand) {
    return emitter.constant(converted(call.known(operand), wide)).split({});
  };
  map(emitter, to, Map::multiply_add, {positions(emitter, to.count()), number(2), number(0)});
}

}  // namespace

Operators view_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"Identity", identity},
      {"Dropout", dropout, 1, 3, "ratio seed", 0b110, 2},
      {"Reshape", reshape, 2, 2, "allowzero", 0b10},
      {"Flatten", flatten, 1, 1, "axis"},
      {"Squeeze", squeeze, 1, 2, "axes", 0b10},
      {"Unsqueeze", unsqueeze, 1, 2, "axes", 0b10},
      {"Transpose", transpose, 1, 1, "perm"},
      {"Slice", slice, 3, 5, "", 0b11110},
      {"Split", split, 1, 2, "axis num_outputs split", 0b10, any_number},
      {"Expand", broadcast_to, 2, 2, "", 0b10},
      {"ConstantOfShape", constant_of_shape, 1, 1, "value", 0b1},
      {"Shape", shape, 1, 1, "start end"},
      {"Size", size},
      {"Range", range, 3, 3, "stash_type", 0b111},
  });
  return operators;
}

}  // namespace faltung::graph
