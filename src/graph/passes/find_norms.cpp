// Finds the layer and RMS norms that an exporter has spelled out, over any run of axes:
//
//   d = x - ReduceMean(x), or d = x;   d / Sqrt(ReduceMean(d * d) + epsilon) * gain + shift
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace faltung::graph {
namespace {

class NormFinder : Matcher {
 public:
  using Matcher::Matcher;

  void rewrite(Node& node) const {
    const bool multiplies = node.is("Mul");
    if (!(multiplies || node.is("Div") || node.is("Add")) || !is_real(node.results[0])) return;
    for (const int side : {0, 1}) {
      if (!is_whole(node, side) || (node.is("Div") && side == 1)) continue;
      const int whole = node.operands[side];
      const int other = node.operands[1 - side];
      if (!node.is("Add") && take_norm(node, whole, multiplies ? inverted(other) : other)) return;
      if (!node.is("Div") && take_coefficient(node, whole, other)) return;
    }
  }

 private:
  using Axes = std::pair<Index, Index>;

  /// Returns the value of which this one is the reciprocal.
  int inverted(int value) const {
    if (const Node* reciprocal = producer(value, "Reciprocal")) return reciprocal->operands[0];
    const Node* quotient = producer(value, "Div");
    return quotient != nullptr && number(quotient->operands[0]) == 1 && is_whole(*quotient, 1)
               ? quotient->operands[1]
               : absent;
  }

  /// Returns the first and the end of the axes of a mean, if they are neighbours and are kept.
  std::optional<Axes> axes_of(const Node* mean) const {
    if (mean == nullptr || mean->integer("keepdims", 1) == 0) return std::nullopt;
    const Tensor* given = network.constant(mean->operand(1));
    const std::vector<int> axes =
        to_axes(given != nullptr ? given->integers() : mean->integers("axes").value_or(Integers{}),
                shape_of(mean->operands[0]).size());
    if (axes.empty()) return std::nullopt;
    const auto [first, last] = std::ranges::minmax(axes);
    return last - first + 1 == std::ssize(axes) ? std::optional(Axes(first, last + 1))
                                                : std::nullopt;
  }

  /// Returns the value of which this one is the square.
  int root_of(int value) const {
    if (const Node* power = producer(value, "Pow"))
      return number(power->operands[1]) == 2 && is_whole(*power, 0) ? power->operands[0] : absent;
    const Node* product = producer(value, "Mul");
    return product != nullptr && product->operands[0] == product->operands[1] ? product->operands[0]
                                                                              : absent;
  }

  /// Returns x if the value is x less its mean over these axes.
  int uncentred(int value, Axes axes) const {
    const Node* difference = uses.producer(value);
    if (difference == nullptr || !difference->is("Sub")) return absent;
    const Node* mean = uses.producer(difference->operands[1]);
    const bool centres = mean != nullptr && mean->is("ReduceMean") &&
                         mean->operands[0] == difference->operands[0] && axes_of(mean) == axes;
    return centres ? difference->operands[0] : absent;
  }

  bool take_norm(Node& node, int dividend, int divisor) const {
    const Node* root = producer(divisor, "Sqrt");
    const Node* sum = root != nullptr ? producer(root->operands[0], "Add") : nullptr;
    if (sum == nullptr) return false;
    const int side = number(sum->operands[0]) ? 1 : 0;
    const std::optional<double> epsilon = number(sum->operands[1 - side]);
    const Node* variance = producer(sum->operands[side], "ReduceMean");
    const std::optional<Axes> axes = axes_of(variance);
    if (!epsilon || !axes || !is_whole(*sum, side)) return false;
    // The difference from the mean may be formed twice.
    const int squared = root_of(variance->operands[0]);
    const int x = uncentred(dividend, *axes);
    const bool centres = x != absent && x == uncentred(squared, *axes);
    if (!centres && squared != dividend) return false;
    replace(node, fused_norm_operator, {centres ? x : dividend, absent, absent},
            {{"axis", axes->first},
             {"end", axes->second},
             {"centres", Index{centres ? 1 : 0}},
             {"epsilon", *epsilon}});
    return true;
  }

  /// Lets a norm take over the gain or the shift that follows it.
  bool take_coefficient(Node& node, int normed, int coefficient) const {
    const Node* norm = uses.sole_producer(normed);
    const int place = node.is("Mul") ? 1 : 2;
    if (norm == nullptr || norm->op != &fused_norm_operator || norm->operands[place] != absent ||
        norm->operands[2] != absent || shape_of(coefficient) == shape_of(normed)) {
      return false;
    }
    std::vector<int> operands = norm->operands;
    operands[place] = coefficient;
    replace(node, fused_norm_operator, std::move(operands), *norm->attributes);
    return true;
  }
};

}  // namespace

void find_norms(Network& network) {
  if (std::ranges::none_of(network.nodes, [](const Node& node) { return node.is("Sqrt"); })) return;
  const NormFinder finder(network);
  for (Node& node : network.nodes) finder.rewrite(node);
  network.prune();
}

}  // namespace faltung::graph
