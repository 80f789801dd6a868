// Reads the attributes of nodes, and gives the passes their tools to edit a network.
#include "graph/network.hpp"

#include "core/text.hpp"
#include "graph/operators/operator.hpp"

namespace faltung::graph {
namespace {

template <class Kind>
const Kind* find(const Attributes& attributes, std::string_view key, std::string_view kind) {
  const auto found = attributes.find(key);
  if (found == attributes.end()) return nullptr;
  if (const Kind* value = std::get_if<Kind>(&found->second)) return value;
  fail("the attribute ", key, " must be ", kind);
}

}  // namespace

bool Node::is(std::string_view operator_name) const {
  return op != nullptr && op->name == operator_name;
}

void Node::become(std::string_view operator_name, std::vector<int> new_operands) {
  op = find_operator(operator_name);
  operands = std::move(new_operands);
  attributes = std::make_shared<Attributes>();
}

Index Node::integer(std::string_view key, Index otherwise) const {
  const auto* value = find<Index>(*attributes, key, "an integer");
  return value != nullptr ? *value : otherwise;
}

double Node::real(std::string_view key, double otherwise) const {
  const auto found = attributes->find(key);
  if (found != attributes->end() && std::holds_alternative<Index>(found->second))
    return static_cast<double>(integer(key, 0));
  const auto* value = find<double>(*attributes, key, "a number");
  return value != nullptr ? *value : otherwise;
}

std::string_view Node::word(std::string_view key, std::string_view otherwise) const {
  const auto* value = find<std::string>(*attributes, key, "text");
  return value != nullptr ? std::string_view(*value) : otherwise;
}

std::optional<Integers> Node::integers(std::string_view key) const {
  const auto* value = find<Integers>(*attributes, key, "a list of integers");
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

std::vector<double> Node::reals(std::string_view key) const {
  const auto found = attributes->find(key);
  if (found == attributes->end()) return {};
  if (const auto* whole = std::get_if<Integers>(&found->second)) return Tensor::of(*whole).reals();
  return find<Tensor>(*attributes, key, "a list of numbers")->reals();
}

Words Node::words(std::string_view key) const {
  const auto* value = find<Words>(*attributes, key, "a list of words");
  return value != nullptr ? *value : Words{};
}

const Model& Node::body(std::string_view key) const {
  const auto* value = find<Model>(*attributes, key, "a compiled graph");
  if (value == nullptr) fail("the attribute ", key, " is missing");
  return *value;
}

const Tensor* Node::tensor(std::string_view key) const {
  return find<Tensor>(*attributes, key, "a tensor");
}

int Network::add_value() {
  values.emplace_back();
  return static_cast<int>(values.size()) - 1;
}

int Network::add_constant(const Tensor& tensor) {
  const int value = add_value();
  set_constant(value, tensor);
  return value;
}

void Network::set_constant(int value, const Tensor& tensor) {
  values[value] = {tensor.type, tensor.shape, std::make_shared<Tensor>(tensor)};
}

std::optional<double> Network::scalar(int value) const {
  const Tensor* tensor = constant(value);
  if (tensor == nullptr || !tensor->shape.empty()) return std::nullopt;
  return tensor->reals()[0];
}

void Network::prune() {
  std::vector<bool> needed(values.size());
  for (const Output& output : outputs) needed[output.value] = true;
  for (std::size_t at = nodes.size(); at-- > 0;) {
    Node& node = nodes[at];
    if (std::ranges::none_of(node.results, [&](int value) { return needed[value]; }))
      node.op = nullptr;
    if (node.op == nullptr) continue;
    for (const int value : node.operands) {
      if (value != absent) needed[value] = true;
    }
  }
  std::erase_if(nodes, [](const Node& node) { return node.op == nullptr; });
  for (std::size_t value = 0; value < values.size(); ++value) {
    if (!needed[value]) values[value].constant.reset();
  }
}

Uses::Uses(Network& network) : producers_(network.values.size()), counts_(network.values.size()) {
  for (Node& node : network.nodes) {
    if (node.op == nullptr) continue;
    for (const int value : node.results) producers_[value] = &node;
    for (const int value : node.operands) {
      if (value != absent) ++counts_[value];
    }
  }
  for (const Network::Output& output : network.outputs) counts_[output.value] += 2;
}

void Uses::absorb(Node& producer, Node& reader) {
  producer.label += '+' + reader.label;
  producer.results = {reader.results[0]};
  reader = std::exchange(producer, {});
}

}  // namespace faltung::graph
