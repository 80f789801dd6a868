// Defines the operators that copy elements to other places, or convert them to another type.
#include "graph/operators/operator.hpp"

namespace faltung::graph {
namespace {

/// An operand that was written in its place is not copied; see passes/place_concatenations.cpp.
void concatenate(Call& call) {
  call.check_same_type(0, call.operands());
  const int axis = to_axis(call.node.integer("axis", 0), call[0].rank());
  Dims shape = call[0].shape;
  Index total = 0;
  int largest = 0;
  for (int at = 0; at < call.operands(); ++at) {
    if (call[at].rank() == shape.size()) shape[axis] = call[at].shape[axis];
    if (call[at].shape != shape) fail("its operands may differ only along axis ", axis);
    total += shape[axis];
    if (call[at].count() > call[largest].count()) largest = at;
  }
  shape[axis] = total;
  const Slot to = call.result(call[0].type, shape, call[largest].order());
  Index start = 0;
  for (int at = 0; at < call.operands(); start += call[at++].shape[axis])
    copy(call.emitter, to.sliced(axis, start, call[at].shape[axis]), call[at]);
}

/// Fills the `count` positions of `axis` that lie past the `edge` of `size` filled ones, in the
/// `direction` 1 or -1.
void extend(Call& call, const Slot& to, int axis, Index edge, Index direction, Index size,
            Index count) {
  const std::string_view mode = call.node.word("mode", "constant");
  if (count > 0 && size == 0 && mode != "constant") fail("an empty axis has nothing to repeat");
  const Index period = mode == "wrap" ? size : mode == "reflect" && size > 1 ? size - 1 : count;
  constexpr Index most_periods = 1024;
  if (count > most_periods * period) fail("the padding is over ", most_periods, " times the input");
  for (Index done = 0; done < count; done += period, edge += direction * period) {
    const Index length = std::min(period, count - done);
    const Slot from =
        mode == "constant" ? (call.has(2) ? call[2].split({}) : call.emitter.scalar(0, to.type))
        : mode == "wrap"   ? to.sliced(axis, edge - direction * (size - 1), length, direction)
        : mode == "reflect" && size > 1 ? to.sliced(axis, edge - direction, length, -direction)
                                        : to.sliced(axis, edge, 1);
    copy(call.emitter, to.sliced(axis, edge + direction, length, direction), from);
  }
}

std::pair<Dims, Dims> pads_from(const Integers& pads, const std::optional<Integers>& given,
                                int rank) {
  const Order all = plain_order(rank);
  const std::vector<int> axes = to_axes(given.value_or(Integers(all.begin(), all.end())), rank);
  if (pads.size() != 2 * axes.size()) fail("it needs ", 2 * axes.size(), " pads");
  Dims low(Integers(rank, 0));
  Dims high = low;
  constexpr Index deepest_crop = -(Index{1} << 28);
  for (std::size_t at = 0; at < axes.size(); ++at) {
    low[axes[at]] = bounded(pads[at], "a pad", deepest_crop);
    high[axes[at]] = bounded(pads[axes.size() + at], "a pad", deepest_crop);
  }
  return {low, high};
}

void pad(Call& call) {
  Slot x = call[0];
  auto [low, high] = pads_from(call.known(1).integers(), call.list(3), x.rank());
  Dims shape = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] += low[axis] + high[axis];
    const Index first = std::max<Index>(-low[axis], 0);
    const Index kept = std::max<Index>(x.shape[axis] - first + std::min<Index>(high[axis], 0), 0);
    if (shape[axis] < 0) fail("it crops more than there is");
    x = x.sliced(axis, first, kept);
    low[axis] = kept > 0 ? low[axis] + first : 0;
  }
  if (shape == x.shape) return call.alias(x);
  const Slot whole = call.result(x.type, shape, x.order());
  Slot filled = whole;
  for (int axis = 0; axis < x.rank(); ++axis)
    filled = filled.sliced(axis, low[axis], x.shape[axis]);
  copy(call.emitter, filled, x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Index size = x.shape[axis];
    filled = whole;
    for (int later = axis + 1; later < x.rank(); ++later)
      filled = filled.sliced(later, low[later], x.shape[later]);
    extend(call, filled, axis, low[axis], -1, size, low[axis]);
    extend(call, filled, axis, low[axis] + size - 1, 1, size, shape[axis] - low[axis] - size);
  }
}

void center_crop_pad(Call& call) {
  const Integers sizes = call.known(1).integers();
  const Order all = plain_order(call[0].rank());
  const Integers given = call.node.integers("axes").value_or(Integers(all.begin(), all.end()));
  const std::vector<int> axes = to_axes(given, all.size());
  if (sizes.size() != axes.size()) fail("it needs ", axes.size(), " sizes");
  Integers pads(2 * axes.size());
  for (std::size_t at = 0; at < axes.size(); ++at) {
    const Index more = bounded(sizes[at], "a size", 0) - call[0].shape[axes[at]];
    pads[at] = more / 2;
    pads[axes.size() + at] = more - more / 2;
  }
  call.alias(expand(call.emitter, "Pad", {call[0], Tensor::of(pads), {}, Tensor::of(given)}));
}

void tile(Call& call) {
  const Slot& x = call[0];
  const Integers repeats = call.known(1).integers();
  if (std::ssize(repeats) != x.rank()) fail("it needs ", x.rank(), " repeats");
  Dims shape = x.shape;
  Slot repeated = {x.place, x.type, {}, {}};
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] *= bounded(repeats[axis], "a repeat", 0);
    for (const auto& [size, stride] :
         {std::pair<Index, Index>(repeats[axis], 0), {x.shape[axis], x.strides[axis]}}) {
      if (size == 1) continue;
      repeated.shape.push_back(size);
      repeated.strides.push_back(stride);
    }
  }
  copy_reshaped(call.emitter, call.result(x.type, shape, x.order()), repeated);
}

Index block_size(const Call& call) {
  if (call[0].rank() != 4) fail("the input must have 4 axes");
  return bounded(call.node.integer("blocksize", 0), "blocksize", 1);
}

/// Views the image `deep`, whose channels hold the blocks, with the axes (batch, channel, row, row
/// in block, column, column in block).
Slot as_blocks(const Call& call, const Slot& deep, Index block) {
  const auto [n, c, h, w] =
      std::tuple(deep.shape[0], deep.shape[1] / block / block, deep.shape[2], deep.shape[3]);
  return call.node.word("mode", "DCR") == "DCR"
             ? deep.split({n, block, block, c, h, w}).permuted({0, 3, 4, 1, 5, 2})
             : deep.split({n, c, block, block, h, w}).permuted({0, 1, 4, 2, 5, 3});
}

void depth_to_space(Call& call) {
  const Index block = block_size(call);
  const Slot& x = call[0];
  const Slot blocks = as_blocks(call, x, block);
  const Dims shape = {x.shape[0], blocks.shape[1], x.shape[2] * block, x.shape[3] * block};
  copy(call.emitter, call.result(x.type, shape, x.order()).split(blocks.shape), blocks);
}

void space_to_depth(Call& call) {
  const Index block = block_size(call);
  const Slot& x = call[0];
  if (x.shape[2] % block != 0 || x.shape[3] % block != 0 || x.shape[2] * x.shape[3] == 0)
    fail("blocksize must divide the image");
  const Dims shape = {x.shape[0], x.shape[1] * block * block, x.shape[2] / block,
                      x.shape[3] / block};
  const Slot blocks = as_blocks(call, call.result(x.type, shape, x.order()), block);
  copy(call.emitter, blocks, x.split(blocks.shape));
}

void cast(Call& call) {
  const Slot& x = call[0];
  const std::optional<DType> type =
      call.node.is("CastLike") ? call[1].type : element_type_of(call.node.integer("to", 0));
  if (!type) fail("the attribute to is missing");
  if (*type == x.type) return call.alias(x);
  copy(call.emitter, call.result(*type, x.shape, x.order()), x);
}

/// A view of the same bytes could be an unaligned one of integers, so the bits are copied.
void bit_cast(Call& call) {
  const Slot& x = call[0];
  if (!call.node.attributes->contains("to")) fail("the attribute to is missing");
  const DType type = call.type_in("to", x.type);
  if (size_of(type) != size_of(x.type))
    fail(name_of(x.type), " and ", name_of(type), " differ in size");
  Slot to = call.result(type, x.shape, x.order());
  to.type = x.type;
  copy(call.emitter, to, x);
}

}  // namespace

std::pair<Dims, Dims> pads_of(const Network& network, const Node& node, int rank) {
  const Tensor* axes = network.constant(node.operand(3));
  return pads_from(network.constant(node.operand(1))->integers(),
                   axes != nullptr ? std::optional(axes->integers()) : std::nullopt, rank);
}

Operators moving_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"Concat", concatenate, 1, any_number, "axis"},
      {"Pad", pad, 2, 4, "mode=constant|reflect|edge|wrap", 0b1010},
      {"CenterCropPad", center_crop_pad, 2, 2, "axes", 0b10},
      {"Tile", tile, 2, 2, "", 0b10},
      {"DepthToSpace", depth_to_space, 1, 1, "blocksize mode=DCR|CRD"},
      {"SpaceToDepth", space_to_depth, 1, 1, "blocksize mode=DCR|CRD"},
      {"Cast", cast, 1, 1, "to=1|2|3|4|5|6|7|9|10|11|12|13|16 saturate round_mode"},
      {"BitCast", bit_cast, 1, 1, "to=1|2|3|4|5|6|7|9|10|11|12|13|16"},
      {"CastLike", cast, 2, 2, "saturate round_mode"},
  });
  return operators;
}

}  // namespace faltung::graph
