// Equal constants become one, whether a file repeats them or several nodes derive them alike.
#include <numeric>

#include "graph/constants.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {

void merge_constants(Network& network) {
  std::vector<int> first_equal(network.values.size());
  std::iota(first_equal.begin(), first_equal.end(), 0);
  std::map<std::reference_wrapper<const Tensor>, int, ByContents> known;
  for (int& value : first_equal) {
    if (const Tensor* tensor = network.constant(value))
      value = known.try_emplace(*tensor, value).first->second;
  }
  for (Node& node : network.nodes) {
    for (int& value : node.operands) value = value == absent ? absent : first_equal[value];
  }
  for (Network::Output& output : network.outputs) output.value = first_equal[output.value];
  network.prune();
}

}  // namespace faltung::graph
