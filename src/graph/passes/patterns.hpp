// What the passes that find patterns of nodes share, once the shapes are known.
#pragma once

#include "graph/operators/operator.hpp"

namespace faltung::graph {

class Matcher {
 public:
  explicit Matcher(Network& its_network) : network(its_network), uses(its_network) {}

  const Dims& shape_of(int value) const { return network.values[value].shape; }

  bool is_real(int value) const {
    return is_float(network.values[value].type) && !is_half(network.values[value].type);
  }

  /// Returns the node that writes the value, if it is this operator and so many operands read it.
  const Node* producer(int value, std::string_view op, int readers = 1) const {
    const Node* node = uses.producer(value);
    return node != nullptr && node->is(op) && uses.count(value) == readers ? node : nullptr;
  }

  /// Returns the number of a constant that has one element, whatever its rank.
  std::optional<double> number(int value) const {
    const Tensor* tensor = network.constant(value);
    if (tensor == nullptr ||
        spanned_bytes(*tensor) != static_cast<std::size_t>(size_of(tensor->type)))
      return std::nullopt;
    Tensor one = *tensor;
    one.shape = one.strides = {};
    return one.reals()[0];
  }

  /// Returns whether the operand has the shape of the node's result, and so is not broadcast.
  bool is_whole(const Node& node, int operand) const {
    return shape_of(node.operands[operand]) == shape_of(node.results[0]);
  }

  /// Turns a node into an operator that no graph can name.
  static void replace(Node& node, const Operator& op, std::vector<int> operands,
                      Attributes attributes) {
    node.op = &op;
    node.label = op.name;
    node.operands = std::move(operands);
    node.attributes = std::make_shared<Attributes>(std::move(attributes));
  }

  Network& network;
  Uses uses;
};

}  // namespace faltung::graph
