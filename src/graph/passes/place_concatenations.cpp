// Places tensors inside the concatenations that read them. A tensor can lie in one concatenation,
// and that one in another. So where each of a series extends the one before, as in a DenseNet, all
// are the same memory and nothing is copied.
#include "graph/operators/operator.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {

std::vector<Placement> place_concatenations(Network& network) {
  std::vector<Placement> placements(network.values.size());
  std::map<std::pair<int, std::vector<int>>, int> earlier;  // The keys are axes and operands.
  for (Node& node : network.nodes) {
    if (!node.is("Concat")) continue;
    const int whole = node.results[0];
    const int axis = to_axis(node.integer("axis", 0), network.values[whole].shape.size());
    std::vector<int>& parts = node.operands;
    const auto head = earlier.find({axis, {parts.begin(), parts.end() - 1}});
    earlier[{axis, parts}] = whole;
    if (head != earlier.end()) parts = {head->second, parts.back()};

    Index start = 0;
    for (const int part : parts) {
      if (placements[part].whole == absent) placements[part] = {whole, axis, start};
      start += network.values[part].shape[axis];
    }
  }
  return placements;
}

}  // namespace faltung::graph
