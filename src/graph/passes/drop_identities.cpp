// Drops the nodes that change nothing. They cost nothing by themselves, but they would keep their
// neighbours from being fused.
#include <numeric>

#include "graph/operators/operator.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

bool is_identity(const Network& network, const Node& node, bool shapes) {
  if (node.is("Identity")) return true;
  // A Dropout in training mode stays, so that it is refused later.
  if (node.is("Dropout")) return node.operand(2) == absent || network.scalar(node.operand(2)) == 0;
  if (!shapes || node.operands.empty()) return false;
  const ValueInfo& from = network.values[node.operands[0]];
  const ValueInfo& to = network.values[node.results[0]];
  if (from.type != to.type || from.shape != to.shape) return false;
  if (node.is("Pad")) {
    const Dims low = pads_of(network, node, from.shape.size()).first;
    return std::ranges::count(low, 0) == low.size();
  }
  if (node.is("Slice")) {
    const Tensor* steps = network.constant(node.operand(4));
    return steps == nullptr ||
           std::ranges::all_of(steps->integers(), [](Index s) { return s > 0; });
  }
  return node.is("Cast") || node.is("CastLike") || node.is("Reshape") || node.is("Flatten") ||
         node.is("Expand") || node.is("Concat");
}

}  // namespace

void drop_identities(Network& network, bool shapes) {
  const Uses uses(network);
  std::vector<int> source(network.values.size());
  std::iota(source.begin(), source.end(), 0);
  for (Node& node : network.nodes) {
    for (int& value : node.operands) value = value == absent ? absent : source[value];
    const bool gives_more = node.results.size() > 1 && uses.is_used(node.results[1]);
    if (gives_more || !is_identity(network, node, shapes)) continue;
    source[node.results[0]] = node.operands[0];
    node.op = nullptr;
  }
  for (Network::Output& output : network.outputs) output.value = source[output.value];
  network.prune();
}

}  // namespace faltung::graph
