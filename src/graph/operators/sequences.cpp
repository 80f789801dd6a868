// Defines the operators on sequences of tensors and on optionals. Exporters write them for lists,
// and for values that may be None.
#include "graph/operators/eager.hpp"

namespace faltung::graph {
namespace {

/// Returns the position that an operand names, which may be counted from the end. An insertion may
/// also name the end itself. Without the operand, it is the last that can be named.
Index position_in(EagerCall& call, int operand, bool inserts) {
  const Index size = std::ssize(call.sequence(0));
  const Index last = inserts ? size : size - 1;
  const Index given = call.has(operand) ? call.integer(operand) : last;
  if (given < -size || given > last || last < 0)
    fail("there is no position ", given, " among ", counted(size, "tensor"));
  return given < 0 ? given + size : given;
}

void construct(EagerCall& call) {
  Sequence made;
  for (int at = 0; at < std::ssize(call.operands); ++at) made.push_back(call[at]);
  call.results.emplace_back(std::move(made));
}

void insert(EagerCall& call) {
  Sequence& sequence = call.sequence(0);
  sequence.insert(sequence.begin() + position_in(call, 2, true), call[1]);
  call.results.emplace_back(std::move(sequence));
}

void erase(EagerCall& call) {
  Sequence& sequence = call.sequence(0);
  sequence.erase(sequence.begin() + position_in(call, 1, false));
  call.results.emplace_back(std::move(sequence));
}

void element_at(EagerCall& call) {
  call.results.emplace_back(call.sequence(0)[position_in(call, 1, false)]);
}

void sequence_length(EagerCall& call) {
  call.results.emplace_back(
      Tensor::scalar(static_cast<double>(call.sequence(0).size()), DType::int64));
}

void concat_from_sequence(EagerCall& call) {
  Sequence& parts = call.sequence(0);
  if (parts.empty()) fail("the sequence is empty");
  const Index axis = call.node.integer("axis", 0);
  if (call.node.integer("new_axis", 0) != 0) {
    for (Tensor& part : parts) part = call.apply("Unsqueeze", {part, Tensor::of({axis})});
  }
  call.results.emplace_back(call.apply("Concat", parts, {{"axis", axis}}));
}

void split_to_sequence(EagerCall& call) {
  const Tensor& x = call[0];
  const int axis = to_axis(call.node.integer("axis", 0), x.shape.size());
  const Index length = x.shape[axis];
  Integers sizes;
  if (call.has(1) && !call[1].shape.empty()) {
    const Elements<const Index> given = call.read<Index>(1, 1);
    sizes.assign(given.values.begin(), given.values.end());
  } else {
    const Index each = call.has(1) ? std::min(call.integer(1), std::max<Index>(length, 1)) : 1;
    if (each < 1) fail("the size of a part is ", each);
    if (length / each > Index{most_tensors}) fail("it would give over ", most_tensors, " tensors");
    for (Index left = length; left > 0; left -= each) sizes.push_back(std::min(each, left));
  }
  const bool squeezes = !call.has(1) && call.node.integer("keepdims", 1) == 0;
  Sequence parts;
  Index start = 0;
  for (const Index size : sizes) {
    if (size < 0 || size > length - start) fail("its sizes do not add up to ", length);
    const Tensor part = call.apply(
        "Slice", {x, Tensor::of({start}), Tensor::of({start + size}), Tensor::of({axis})});
    parts.push_back(squeezes ? call.apply("Squeeze", {part, Tensor::of({axis})}) : part);
    start += size;
  }
  if (start != length) fail("its sizes do not add up to ", length);
  call.results.emplace_back(std::move(parts));
}

/// An optional that holds something is that thing itself.
void optional(EagerCall& call) {
  call.results = std::move(call.operands);
  call.results.resize(1);
}

void optional_has_element(EagerCall& call) {
  call.results.emplace_back(Tensor::scalar(call.has(0) ? 1 : 0, DType::boolean));
}

void optional_get_element(EagerCall& call) {
  if (!call.has(0)) fail("the optional is empty");
  optional(call);
}

}  // namespace

Operators sequence_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      eager("SequenceEmpty", construct, 0, 0, "dtype"),
      eager("SequenceConstruct", construct, 1, any_number),
      eager("SequenceInsert", insert, 2, 3),
      eager("SequenceErase", erase, 1, 2),
      eager("SequenceAt", element_at, 2, 2),
      eager("SequenceLength", sequence_length, 1, 1),
      eager("ConcatFromSequence", concat_from_sequence, 1, 1, "axis new_axis"),
      eager("SplitToSequence", split_to_sequence, 1, 2, "axis keepdims"),
      eager("Optional", optional, 0, 1, "type"),
      eager("OptionalHasElement", optional_has_element, 0, 1),
      eager("OptionalGetElement", optional_get_element, 1, 1),
  });
  return operators;
}

}  // namespace faltung::graph
