// Implements what the operators share: access to a node's operands, and the checks of axes, sizes
// and attributes.
#include "graph/operators/operator.hpp"

#include <limits>
#include <numeric>

#include "api/views.hpp"

namespace faltung::graph {

void Call::run() {
  const auto context = [&](const std::exception& error) {
    std::vector<std::string> shapes;
    for (int at = 0; at < std::min(operands(), 4); ++at) {
      if (has(at)) shapes.push_back(concat(slots_[node.operands[at]].shape));
    }
    return concat(node.label, " '", node.name, "' of ", join(shapes, " and "), ": ", error.what());
  };
  try {
    node.op->lower(*this);
  } catch (const ValueError& error) {
    throw ValueError(context(error));
  } catch (const TypeError& error) {
    throw TypeError(context(error));
  }
}

const Slot& Call::operator[](int operand) const {
  if (!has(operand)) fail("operand ", operand, " is missing");
  return slots_[node.operands[operand]];
}

const Slot& Call::reals(int operand, int least_rank) const {
  const Slot& slot = (*this)[operand];
  if (slot.type != DType::float32 && slot.type != DType::float64)
    fail<TypeError>("it takes float32 or float64, not ", name_of(slot.type));
  if (slot.rank() < least_rank) fail("operand ", operand, " needs at least ", least_rank, " axes");
  return slot;
}

const Slot& Call::indices(int operand) const {
  const Slot& slot = (*this)[operand];
  if (is_float(slot.type) || slot.type == DType::boolean)
    fail<TypeError>("its indices must be integers, not ", name_of(slot.type));
  return slot;
}

const Slot& Call::of_rank(int operand, int rank) const {
  const Slot& slot = (*this)[operand];
  if (slot.rank() != rank)
    fail("operand ", operand, " has the shape ", slot.shape, "; it needs ", rank, " axes");
  return slot;
}

DType Call::type_in(std::string_view attribute, DType otherwise) const {
  const Index code = node.integer(attribute, facts_of(otherwise).onnx_code);
  if (const std::optional<DType> type = element_type_of(code)) return *type;
  fail(attribute, " is ", code, ", which is no type that a network can hold");
}

void Call::check_same_type(int first, int end) const {
  for (int at = first + 1; at < end; ++at) {
    if (!has(at) || (*this)[at].type == (*this)[first].type) continue;
    fail<TypeError>("its operands are ", name_of((*this)[first].type), " and ",
                    name_of((*this)[at].type), "; they must have one type");
  }
}

const Tensor& Call::known(int operand) const {
  const Tensor* tensor = constant(operand);
  if ((*this)[operand].count() > most_known_elements || tensor == nullptr)
    fail("operand ", operand, " decides a shape, so it must be small");
  return *tensor;
}

double Call::known_number(int operand) const {
  const std::vector<double> values = known(operand).reals();
  if (values.size() != 1) fail("operand ", operand, " must be one number");
  return values[0];
}

Index Call::known_integer(int operand) const {
  const Integers values = known(operand).integers();
  if (values.size() != 1) fail("operand ", operand, " must be one number");
  return values[0];
}

std::optional<Integers> Call::list(int operand, std::string_view attribute) const {
  return has(operand) ? known(operand).integers() : node.integers(attribute);
}

Slot Call::result(DType type, const Dims& shape, const Order& order, int number) {
  return slots_[node.results[number]] = place_(node.results[number], type, shape, order);
}

void Call::alias(const Slot& view, int number) {
  count_bytes(view.type, view.shape);
  slots_[node.results[number]] = view;
}

Slot expand(Emitter& emitter, std::string_view op, const std::vector<Operand>& operands,
            Attributes attributes, std::shared_ptr<Prepared> layer) {
  Network network;
  Node node = {find_operator(op),     "",
               std::string(op),       {},
               {network.add_value()}, std::make_shared<Attributes>(std::move(attributes))};
  node.layer = std::move(layer);
  std::vector<Slot> slots(1);
  for (const Operand& operand : operands) {
    if (const auto* slot = std::get_if<Slot>(&operand)) {
      node.operands.push_back(network.add_value());
      slots.push_back(*slot);
    } else if (const auto* tensor = std::get_if<Tensor>(&operand)) {
      node.operands.push_back(network.add_constant(*tensor));
      slots.push_back(emitter.constant(*tensor));
    } else {
      node.operands.push_back(absent);
    }
  }
  const auto place = [&](int /*value*/, DType type, const Dims& shape, const Order& order) {
    return emitter.temporary(type, shape, order);
  };
  Call call(network, node, emitter, slots, place);
  node.op->lower(call);
  return slots[0];
}

Slot compared(Emitter& emitter, Map comparison, const Slot& a, const Slot& b) {
  const Dims shape = broadcast_shape(a.shape, b.shape);
  const Slot to = emitter.temporary(DType::boolean, shape,
                                    a.shape == shape ? a.order() : plain_order(shape.size()));
  map(emitter, to, comparison, {a, b});
  return to;
}

Slot without_halves(Emitter& emitter, const Slot& slot) {
  return is_half(slot.type) ? cast_to(emitter, slot, DType::float32) : slot;
}

Dims spliced(const Dims& shape, int first, int end, const Dims& sizes) {
  Dims result(std::span(shape.begin(), first));
  for (const Index size : sizes) result.push_back(size);
  for (int axis = end; axis < shape.size(); ++axis) result.push_back(shape[axis]);
  return result;
}

Index size_of_axes(const Dims& shape, int first, int end) {
  return count_elements("a tensor", Dims(std::span(shape.begin() + first, shape.begin() + end)));
}

Slot positions(Emitter& emitter, Index count, int axis, int rank) {
  constexpr Index most = Index{1} << 26;
  if (count >= most) fail("an axis has the size ", count, ", and the limit here is below 2^26");
  Dims shape = ones(rank);
  shape[axis] = count;
  return emitter.table(DType::int64, shape, [&](void* data) {
    std::iota(static_cast<Index*>(data), static_cast<Index*>(data) + count, 0);
  });
}

Slot reshaped(Emitter& emitter, const Slot& slot, const Dims& shape) {
  if (count_elements("a tensor", shape) == slot.count()) {
    if (const std::optional<Slot> view = slot.reshaped(shape)) return *view;
  }
  return arranged(emitter, slot, slot.type, plain_order(slot.rank())).split(shape);
}

int to_axis(Index axis, int rank) {
  if (axis < -rank || axis >= rank) fail("there is no axis ", axis, " among ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> to_axes(const Integers& axes, int rank) {
  std::vector<int> found;
  for (const Index axis : axes) {
    if (std::ranges::count(found, to_axis(axis, rank)) > 0) fail("the axis ", axis, " repeats");
    found.push_back(to_axis(axis, rank));
  }
  return found;
}

Index bounded(Index value, std::string_view what, Index least) {
  constexpr Index most = Index{1} << 28;
  if (value < least || value > most)
    fail(what, " is ", value, "; it must be from ", least, " to ", most);
  return value;
}

double largest_finite(DType type) {
  return with_type(type, []<class T>(T) -> double {
    if constexpr (std::same_as<T, Float16>) return 0x1.ffcp15;
    if constexpr (std::same_as<T, BFloat16>) return 0x1.fep127;
    if constexpr (std::same_as<T, float>) return std::numeric_limits<float>::max();
    return std::numeric_limits<double>::max();
  });
}

namespace {

std::string spelled(const Attribute& attribute) {
  if (const auto* word = std::get_if<std::string>(&attribute)) return *word;
  const auto* number = std::get_if<Index>(&attribute);
  return number != nullptr ? concat(*number) : "value of another kind";
}

}  // namespace

std::vector<std::string> missing(std::string_view op, int results, const Attributes& attributes) {
  const Operator* found = find_operator(op);
  if (found == nullptr) return {concat("the operator ", op)};
  std::vector<std::string> lacking;
  if (results < 1 || results > found->most_results)
    lacking.push_back(concat(op, " with ", results, " results"));
  const std::vector<std::string_view> rules = split(found->attributes, ' ');
  for (const auto& [key, attribute] : attributes) {
    const auto rule = std::ranges::find(
        rules, key, [](std::string_view text) { return text.substr(0, text.find('=')); });
    if (rule == rules.end()) {
      lacking.push_back(concat(op, "'s attribute ", key));
    } else if (rule->size() > key.size() &&
               std::ranges::count(split(rule->substr(key.size() + 1), '|'), spelled(attribute)) ==
                   0) {
      lacking.push_back(concat(op, "'s ", key, '=', spelled(attribute)));
    }
  }
  return lacking;
}

}  // namespace faltung::graph
