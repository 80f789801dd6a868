// Defines the operators that read or write the elements that indices name.
#include "graph/operators/windows.hpp"

namespace faltung::graph {
namespace {

/// Makes the result, and has write(view) fill it through a view of the shape `merged`. A result
/// that lies in a concatenation may have no such view, and is then copied from a temporary.
template <class Write>
void write_merged(Call& call, DType type, const Dims& shape, const Dims& merged,
                  const Write& write) {
  const Slot result = call.result(type, shape, plain_order(shape.size()));
  const Slot to = result.reshaped(merged) ? result : call.emitter.temporary(type, shape);
  write(to.split(merged));
  copy(call.emitter, result, to);
}

void gather_along(Call& call) {
  const Slot& x = call[0];
  const int axis = to_axis(call.node.integer("axis", 0), x.rank());
  const Dims shape = spliced(x.shape, axis, axis + 1, call.indices(1).shape);
  // One constant position, as an exporter writes for x[:, 0], gives a view.
  if (call.constant(1) != nullptr && call[1].count() == 1) {
    const Index index = call.known_integer(1);
    if (index >= -x.shape[axis] && index < x.shape[axis])
      return call.alias(x.sliced(axis, index < 0 ? index + x.shape[axis] : index, 1).split(shape));
  }
  // No byte is out of the range of such a table, and a negative one counts from its end.
  if (x.shape == Dims{256} && is_byte(x.type) && is_byte(call[1].type))
    return look_up(call.emitter, call.result(x.type, shape, call[1].order()), x, call[1]);
  const Order order = shape.size() == x.rank() ? x.order() : plain_order(shape.size());
  gather(call.emitter, call.result(x.type, shape, order), x, axis, call[1]);
}

void gather_each(Call& call) {
  const Slot& x = call[0];
  const Slot& indices = call.indices(1);
  gather_elements(call.emitter, call.result(x.type, indices.shape, plain_order(indices.rank())), x,
                  to_axis(call.node.integer("axis", 0), x.rank()), indices);
}

/// Turns the tuples along the last axis of the indices, which name places among axes of these
/// sizes, into row-major positions. Looking each index up in a table checks it, and wraps it.
Slot flat_positions(Emitter& emitter, const Slot& tuples, std::span<const Index> sizes) {
  const int last = tuples.rank() - 1;
  const Dims shape = spliced(tuples.shape, last, last + 1, {});
  if (sizes.size() == 1) return tuples.split(shape);
  Slot flat = emitter.integer(0).broadcast(shape);
  for (Index at = 0; at < std::ssize(sizes); ++at) {
    const Slot position = emitter.temporary(DType::int64, shape);
    gather(emitter, position, positions(emitter, sizes[at]), 0,
           tuples.sliced(last, at, 1).split(shape));
    if (at > 0)
      map(emitter, position, Map::multiply_add, {flat, emitter.integer(sizes[at]), position});
    flat = position;
  }
  return flat;
}

/// Returns the end of the axes that the tuples name, which start at `first`.
int end_of_indexed(const Slot& x, const Slot& tuples, Index first) {
  if (first < 0 || first >= tuples.rank()) fail("its indices need more than ", first, " axes");
  const Index end = first + tuples.shape[tuples.rank() - 1];
  if (end > x.rank()) fail("its indices name ", end, " axes of ", x.rank());
  return static_cast<int>(end);
}

void gather_tuples(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  const Slot& tuples = call.indices(1);
  const Index batch_axes = call.node.integer("batch_dims", 0);
  const int end = end_of_indexed(x, tuples, batch_axes);
  const auto first = static_cast<int>(batch_axes);
  if (!std::equal(x.shape.begin(), x.shape.begin() + first, tuples.shape.begin()))
    fail("its operands differ in their first ", first, " axes");
  const Slot flat =
      flat_positions(emitter, tuples, {x.shape.begin() + first, x.shape.begin() + end});
  const Dims shape = spliced(x.shape, 0, end, flat.shape);
  const Index batch = size_of_axes(x.shape, 0, first);
  const Dims rows = spliced(x.shape, 0, end, {batch, size_of_axes(flat.shape, first, flat.rank())});
  const Slot source =
      reshaped(emitter, x, spliced(x.shape, 0, end, {batch, size_of_axes(x.shape, first, end)}));
  const Slot places = reshaped(emitter, flat, spliced(ones(rows.size()), 0, 2, {rows[0], rows[1]}));
  write_merged(call, x.type, shape, rows, [&](const Slot& to) {
    gather_elements(emitter, to, source, 1, places.broadcast(rows));
  });
}

/// Gives a copy of the first operand, viewed in `shape`, with the updates scattered into it.
void scatter_into_copy(Call& call, const Dims& shape, const Slot& updates, int axis,
                       const Slot& indices) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  if (updates.type != x.type)
    fail<TypeError>("its data is ", name_of(x.type), " but its updates are ",
                    name_of(updates.type));
  const std::string_view how = call.node.word("reduction", "none");
  const bool is_logic = x.type == DType::boolean;
  std::optional<Fold> fold;
  if (how == "add" || how == "mean" || how == "max")
    fold = is_logic || how == "max" ? Fold::greatest : Fold::sum;
  if (how == "mul" || how == "min") fold = is_logic || how == "min" ? Fold::least : Fold::product;
  const DType wide = how == "mean"             ? DType::float64
                     : fold && is_half(x.type) ? DType::float32
                                               : x.type;
  write_merged(call, x.type, x.shape, shape, [&](const Slot& result) {
    const Slot sums = wide == x.type ? result : emitter.temporary(wide, shape);
    copy_reshaped(emitter, sums, x);
    scatter(emitter, sums, updates, axis, indices, fold);
    if (how != "mean") return copy(emitter, result, sums);
    const Slot one = emitter.scalar(1, wide);
    const Slot counts = emitter.temporary_like(sums);
    copy(emitter, counts, one);
    scatter(emitter, counts, one.broadcast(updates.shape), axis, indices, fold);
    map(emitter, sums, Map::divide, {sums, counts});
    map(emitter, result, is_float(x.type) ? Map::identity : Map::floor, {sums});
  });
}

void scatter_each(Call& call) {
  scatter_into_copy(call, call[0].shape, call[2],
                    to_axis(call.node.integer("axis", 0), call[0].rank()), call.indices(1));
}

void scatter_tuples(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  const int end = end_of_indexed(x, call.indices(1), 0);
  const Slot flat = flat_positions(emitter, call[1], {x.shape.begin(), x.shape.begin() + end});
  if (const Dims needed = spliced(x.shape, 0, end, flat.shape); call[2].shape != needed)
    fail("its updates have the shape ", call[2].shape, ", where ", needed, " is needed");
  const Dims rows = spliced(x.shape, 0, end, {flat.count()});
  const Slot places = reshaped(emitter, flat, spliced(ones(rows.size()), 0, 1, {rows[0]}));
  scatter_into_copy(call, spliced(x.shape, 0, end, {size_of_axes(x.shape, 0, end)}),
                    reshaped(emitter, call[2], rows), 0, places.broadcast(rows));
}

/// Returns a vector as an operand that runs along `axis` of `like`.
Slot along_axis(const Slot& vector, int axis, const Slot& like) {
  return vector.split(spliced(ones(like.rank()), axis, axis + 1, {like.shape[axis]}));
}

/// Negative indices would wrap around, so this moves them past the end, where a run refuses them.
Slot without_wrapping(Emitter& emitter, const Slot& indices, Index size) {
  const Slot beyond = mapped(emitter, Map::subtract, {indices, emitter.integer(size)});
  return mapped(emitter, Map::select,
                {compared(emitter, Map::less, indices, emitter.integer(0)), beyond, indices});
}

void tensor_scatter(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& cache = call[0];
  const Slot& update = call.of_rank(1, cache.rank());
  const int axis = to_axis(call.node.integer("axis", -2), cache.rank());
  if (axis == 0) fail("axis must not be that of the batch");
  if (spliced(update.shape, axis, axis + 1, {cache.shape[axis]}) != cache.shape)
    fail("its operands may differ only along axis ", axis);
  Slot places = positions(emitter, update.shape[axis], axis, cache.rank());
  if (call.has(2))
    places = mapped(emitter, Map::add, {places, along_axis(call.indices(2), 0, cache)});
  places = call.node.word("mode", "linear") == "circular"
               ? mapped(emitter, Map::modulo, {places, emitter.integer(cache.shape[axis])})
               : without_wrapping(emitter, places, cache.shape[axis]);
  scatter_into_copy(call, cache.shape, update, axis, places.broadcast(update.shape));
}

void reverse_sequence(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  const int batch = to_axis(call.node.integer("batch_axis", 1), x.rank());
  const int time = to_axis(call.node.integer("time_axis", 0), x.rank());
  if (batch == time) fail("batch_axis and time_axis must differ");
  const Slot last = mapped(
      emitter, Map::add,
      {along_axis(cast_to(emitter, call.indices(1), DType::int64), batch, x), emitter.integer(-1)});
  const Slot times = positions(emitter, x.shape[time], time, x.rank());
  const Slot sources = mapped(emitter, Map::select,
                              {compared(emitter, Map::less_equal, times, last),
                               mapped(emitter, Map::subtract, {last, times}), times});
  gather_elements(emitter, call.result_like(x), x, time, sources.broadcast(x.shape));
}

void one_hot(Call& call) {
  Emitter& emitter = call.emitter;
  const Index depth = bounded(call.known_integer(1), "depth", 1);
  const int rank = call[0].rank() + 1;
  const int axis = to_axis(call.node.integer("axis", -1), rank);
  const Slot given =
      cast_to(emitter, call[0], DType::int64).split(spliced(call[0].shape, axis, axis, {1}));
  const Slot wrapped = mapped(emitter, Map::select,
                              {compared(emitter, Map::less, given, emitter.integer(0)),
                               mapped(emitter, Map::add, {given, emitter.integer(depth)}), given});
  const Slot is_hot = compared(emitter, Map::equal, wrapped, positions(emitter, depth, axis, rank));
  const Slot values = call[2].split({2});
  map(emitter, call.result(values.type, is_hot.shape, plain_order(rank)), Map::select,
      {is_hot, values.sliced(0, 1, 1), values.sliced(0, 0, 1)});
}

void triangle(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  if (x.rank() < 2) fail("the input needs at least 2 axes");
  const Slot k = call.has(1) ? call.indices(1).split({}) : emitter.integer(0);
  const bool upper = call.node.integer("upper", 1) != 0;
  // The mask depends only on a column's number less a row's, so it is a view of one vector.
  const Index rows = x.shape[x.rank() - 2];
  const Index columns = x.shape[x.rank() - 1];
  const Slot numbers = mapped(emitter, Map::subtract,
                              {positions(emitter, rows + columns + 1), emitter.integer(rows)});
  Slot keeps = compared(emitter, Map::less_equal, upper ? k : numbers, upper ? numbers : k)
                   .sliced(0, rows, 1);
  keeps.shape = {rows, columns};
  keeps.strides = {-1, 1};
  map(emitter, call.result(x.type, x.shape, plain_order(x.rank())), Map::select,
      {keeps, x, emitter.scalar(0, x.type)});
}

void eye_like(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call.of_rank(0, 2);
  const Slot to = call.result(call.type_in("dtype", x.type), x.shape, {0, 1});
  copy(emitter, to, emitter.scalar(0, to.type));
  const Index k = std::clamp(call.node.integer("k", 0), -x.shape[0], x.shape[1]);
  const Index row = std::max<Index>(0, -k);
  const Index column = std::max<Index>(0, k);
  const Index length = std::min(x.shape[0] - row, x.shape[1] - column);
  if (length == 0) return;
  const Slot corner = to.sliced(0, row, 1).sliced(1, column, 1);
  copy(emitter, {corner.place, to.type, {length}, {to.strides[0] + to.strides[1]}},
       emitter.scalar(1, to.type));
}

void max_unpool(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  if (x.rank() < 3) fail("the input needs at least 3 axes");
  const SlidingWindow s(call.node, per_axis(call.node, "kernel_shape", x.rank() - 2, 1));
  Dims shape = x.shape;
  for (int axis = 0; axis < s.kernel.size(); ++axis)
    shape[axis + 2] =
        (x.shape[axis + 2] - 1) * s.stride[axis] + s.kernel[axis] - s.low[axis] - s.high[axis];
  if (call.has(2)) shape = Dims(call.known(2).integers());
  write_merged(call, x.type, shape, {size_of_axes(shape, 0, shape.size())}, [&](const Slot& to) {
    copy(emitter, to, emitter.scalar(0, x.type));
    scatter(emitter, to, reshaped(emitter, x, {x.count()}), 0,
            reshaped(emitter, call.indices(1), {x.count()}));
  });
}

/// Both losses pick each target's score. Cross entropy takes the logarithm of the softmax first.
void loss(Call& call) {
  Emitter& emitter = call.emitter;
  Slot scores = call.reals(0, 2);
  if (call.node.is("SoftmaxCrossEntropyLoss"))
    scores = expand(emitter, "LogSoftmax", {scores}, {{"axis", Index{1}}});
  if (call.wants(1)) call.alias(scores, 1);
  const Dims shape = spliced(scores.shape, 1, 2, {1});
  Slot targets = cast_to(emitter, call.indices(1), DType::int64).split(shape);
  const Slot zero = emitter.scalar(0, scores.type);
  Slot is_ignored = emitter.scalar(0, DType::boolean).broadcast(shape);
  if (call.node.attributes->contains("ignore_index"))
    is_ignored = compared(emitter, Map::equal, targets,
                          emitter.integer(call.node.integer("ignore_index", 0)));
  targets = mapped(emitter, Map::select, {is_ignored, emitter.integer(0), targets});
  const auto picked = [&](const Slot& values) {
    const Slot to = emitter.temporary(scores.type, shape);
    gather_elements(emitter, to, cast_to(emitter, values, scores.type).broadcast(scores.shape), 1,
                    targets);
    return mapped(emitter, Map::select, {is_ignored, zero, to});
  };
  const Slot weights =
      picked(call.has(2) ? along_axis(call[2], 1, scores) : emitter.scalar(1, scores.type));
  const Slot losses =
      mapped(emitter, Map::multiply, {mapped(emitter, Map::negate, {picked(scores)}), weights});
  const std::string_view how = call.node.word("reduction", "mean");
  const auto total = [&](const Slot& terms) {
    return expand(emitter, "ReduceSum", {terms}, {{"keepdims", Index{0}}});
  };
  call.alias(how == "none"  ? losses.split(spliced(shape, 1, 2, {}))
             : how == "sum" ? total(losses)
                            : mapped(emitter, Map::divide, {total(losses), total(weights)}));
}

}  // namespace

Operators indexing_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"Gather", gather_along, 2, 2, "axis"},
      {"GatherElements", gather_each, 2, 2, "axis"},
      {"GatherND", gather_tuples, 2, 2, "batch_dims"},
      {"ScatterElements", scatter_each, 3, 3, "axis reduction=none|add|mul|max|min|mean"},
      {"ScatterND", scatter_tuples, 3, 3, "reduction=none|add|mul|max|min|mean"},
      {"TensorScatter", tensor_scatter, 2, 3, "axis mode=linear|circular"},
      {"ReverseSequence", reverse_sequence, 2, 2, "batch_axis time_axis"},
      {"OneHot", one_hot, 3, 3, "axis", 0b10},
      {"Trilu", triangle, 1, 2, "upper"},
      {"EyeLike", eye_like, 1, 1, "dtype k"},
      {"MaxUnpool", max_unpool, 2, 3, "kernel_shape pads strides", 0b100},
      {"NegativeLogLikelihoodLoss", loss, 2, 3, "ignore_index reduction=none|sum|mean"},
      {"SoftmaxCrossEntropyLoss", loss, 2, 3, "ignore_index reduction=none|sum|mean", 0, 2},
  });
  return operators;
}

}  // namespace faltung::graph
