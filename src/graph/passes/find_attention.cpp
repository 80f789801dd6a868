// Finds attention where an exporter has spelled it out. All but the products and the softmax is
// optional:
//
//   scores = Where(mask, MatMul(q * a, k * b) * c, fill) + bias
//   weights = Softmax(scores);  MatMul(Where(IsNaN(weights), 0, weights), v)
#include <cmath>

#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace faltung::graph {
namespace {

class AttentionFinder : Matcher {
 public:
  using Matcher::Matcher;

  void rewrite(Node& product) const {
    if (!product.is("MatMul") || !is_real(product.results[0]) ||
        shape_of(product.operands[1]).size() < 2)
      return;
    Found found;
    const Node* softmax = softmax_behind(product.operands[0], found);
    if (softmax == nullptr || !take_scores(softmax->operands[0], found)) return;
    const int rank = shape_of(softmax->results[0]).size();
    if (to_axis(softmax->integer("axis", -1), rank) != rank - 1) return;
    const Dims& shape = shape_of(product.results[0]);
    found.attributes["shape"] = Integers(shape.begin(), shape.end());
    found.attributes["scale"] = found.scale;
    replace(product, fused_attention_operator,
            {found.q, found.k, product.operands[1], found.bias, found.condition},
            std::move(found.attributes));
  }

 private:
  struct Found {
    int q = absent;
    int k = absent;
    int bias = absent;
    int condition = absent;
    double scale = 1;
    Attributes attributes;
  };

  const Node* softmax_behind(int weights, Found& found) const {
    const Node* guard = producer(weights, "Where");
    if (guard == nullptr) return producer(weights, "Softmax");
    const Node* test = producer(guard->operands[0], "IsNaN");
    if (test == nullptr || test->operands[0] != guard->operands[2] ||
        number(guard->operands[1]) != 0 || !is_whole(*guard, 2))
      return nullptr;
    found.attributes["zeroes_nan"] = Index{1};
    return producer(guard->operands[2], "Softmax", 2);
  }

  bool take_scores(int scores, Found& found) const {
    const Node* sum = producer(scores, "Add");
    if (sum == nullptr) return take_filled(scores, found);
    for (const int side : {0, 1}) {
      Found tried = found;
      if (!is_whole(*sum, side) || !take_filled(sum->operands[side], tried)) continue;
      found = std::move(tried);
      if (!is_all_zero(sum->operands[1 - side])) found.bias = sum->operands[1 - side];
      return true;
    }
    return false;
  }

  bool take_filled(int scores, Found& found) const {
    const Node* where = producer(scores, "Where");
    if (where == nullptr) return take_product(scores, found);
    const int filled = number(where->operands[1]) ? 1 : 2;
    const std::optional<double> fill = number(where->operands[filled]);
    if (!fill || !is_whole(*where, 3 - filled) ||
        network.values[where->operands[0]].type != DType::boolean)
      return false;
    found.condition = where->operands[0];
    found.attributes["fill"] = *fill;
    found.attributes["fills_where_true"] = Index{2 - filled};
    return take_product(where->operands[3 - filled], found);
  }

  bool take_product(int scores, Found& found) const {
    const Node* product = producer(without_scale(scores, found), "MatMul");
    if (product == nullptr) return false;
    found.q = without_scale(product->operands[0], found);
    found.k = without_scale(product->operands[1], found);
    return shape_of(found.q).size() >= 2 && shape_of(found.k).size() >= 2;
  }

  /// Takes over a factor or a divisor. One that is far from 1 stays, since it may be there to keep
  /// a product in range.
  int without_scale(int value, Found& found) const {
    const Node* node = uses.sole_producer(value);
    if (node == nullptr || !(node->is("Mul") || node->is("Div"))) return value;
    const int side = node->is("Mul") && number(node->operands[0]) ? 1 : 0;
    const double given = number(node->operands[1 - side]).value_or(0);
    if (!(std::abs(given) > 0x1p-10 && std::abs(given) < 0x1p10) || !is_whole(*node, side))
      return value;
    found.scale *= node->is("Mul") ? given : 1 / given;
    return node->operands[side];
  }

  /// Exporters write a mask even for a model that was given none.
  bool is_all_zero(int value) const {
    const Tensor* tensor = network.constant(value);
    if (tensor == nullptr) return false;
    const auto [known, is_new] = zeros_.try_emplace(value);
    if (is_new) known->second = evaluate("ReduceL1", {*tensor}).reals()[0] == 0;
    return known->second;
  }

  mutable std::map<int, bool> zeros_;
};

}  // namespace

void find_attention(Network& network) {
  if (std::ranges::none_of(network.nodes, [](const Node& node) { return node.is("Softmax"); }))
    return;
  const AttentionFinder finder(network);
  for (Node& node : network.nodes) finder.rewrite(node);
  network.prune();
}

}  // namespace faltung::graph
