// Finds SiLU, hard swish and GELU where an exporter has spelled them out. Each is its operand times
// a gate, however the product is bracketed.
#include <cmath>
#include <numbers>

#include "graph/operators/operator.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

bool is_about(double value, double wanted) { return std::abs(value - wanted) < 1e-6 * wanted; }

class ActivationFinder {
 public:
  explicit ActivationFinder(Network& network) : network_(network), uses_(network) {}

  void rewrite(Node& node) const {
    Product product;
    if (!node.is("Mul") || !take_apart(node, product, 0)) return;
    if (product.factors.size() != 2 || product.numbers > 1) return;
    for (const int side : {0, 1}) {
      const int x = product.factors[side];
      const Node* gate = uses_.sole_producer(product.factors[1 - side]);
      const std::string_view name = gate != nullptr ? name_for(*gate, x, product.scale) : "";
      if (name.empty()) continue;
      node.become(name, {x});
      node.label = name;
      return;
    }
  }

 private:
  struct Product {
    std::vector<int> factors;
    double scale = 1;
    /// This counts the constant factors. Only one is allowed, since the first of two may overflow
    /// or underflow before the second undoes it.
    int numbers = 0;
  };

  /// Adds the node's factors to `product`. Returns false unless the node is a product, or a
  /// division by a number.
  bool take_apart(const Node& node, Product& product, int depth) const {
    const std::optional<double> divisor = network_.scalar(node.operand(1));
    const bool divides = node.is("Div") && divisor;
    if (!node.is("Mul") && !divides) return false;
    if (divides) {
      product.scale /= *divisor;
      ++product.numbers;
    }
    for (const int value : std::span(node.operands).first(divides ? 1 : 2)) {
      const Node* inner = depth < 2 ? uses_.sole_producer(value) : nullptr;
      if (const std::optional<double> number = network_.scalar(value)) {
        product.scale *= *number;
        ++product.numbers;
      } else if (inner == nullptr || !take_apart(*inner, product, depth + 1)) {
        product.factors.push_back(value);
      }
    }
    return true;
  }

  std::string_view name_for(const Node& gate, int x, double scale) const {
    if (gate.is("Add") && scale == 0.5) return is_gaussian(gate, x) ? "Gelu" : "";
    if (gate.operand(0) != x || scale != 1) return "";
    if (gate.is("Sigmoid")) return "Swish";
    const bool hard = gate.is("HardSigmoid") && is_about(gate.real("alpha", 0), 1.0 / 6) &&
                      gate.real("beta", 0.5) == 0.5;
    return hard ? "HardSwish" : "";
  }

  /// Returns whether the sum is 1 + erf(x / sqrt(2)).
  bool is_gaussian(const Node& sum, int x) const {
    const int side = network_.scalar(sum.operands[0]) ? 1 : 0;
    const Node* erf = uses_.sole_producer(sum.operands[side]);
    if (network_.scalar(sum.operands[1 - side]) != 1 || erf == nullptr || !erf->is("Erf"))
      return false;
    const Node* scaling = uses_.sole_producer(erf->operands[0]);
    Product product;
    return scaling != nullptr && take_apart(*scaling, product, 0) && product.numbers == 1 &&
           product.factors == std::vector{x} && is_about(product.scale, std::numbers::sqrt2 / 2);
  }

  const Network& network_;
  Uses uses_;
};

}  // namespace

void find_activations(Network& network) {
  const ActivationFinder finder(network);
  for (Node& node : network.nodes) finder.rewrite(node);
  network.prune();
}

}  // namespace faltung::graph
