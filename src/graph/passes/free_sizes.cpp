// An export for one size may have that size in its constants: a crop, a reshape, a padding. With
// another size it would then give a wrong result, so only a network without them takes any size.
#include "graph/operators/operator.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

bool is_fixed(const ModelInput& input) {
  return input.shape && std::ranges::count(*input.shape, any_size) == 0;
}

/// Whether it flattens each image for a classifier, whose weight then checks the size.
bool feeds_classifier(const Network& shaped, const Node& reshape) {
  const Dims& from = shaped.values[reshape.operands[0]].shape;
  const Dims& to = shaped.values[reshape.results[0]].shape;
  return from.size() > 2 && to.size() == 2 && from[0] == to[0] &&
         (to[1] == from[1] || std::ranges::any_of(shaped.nodes, [&](const Node& node) {
            return node.is("Linear") && node.operands[0] == reshape.results[0];
          }));
}

}  // namespace

Rigidity free_sizes(Network& network, bool elements_decide) {
  if (elements_decide || !std::ranges::all_of(network.inputs, is_fixed)) return {"", ""};

  Network shaped = network;
  for (const Network::Input& input : shaped.inputs)
    shaped.values[input.value] = {input.type, input.shape.value_or(Dims{})};
  infer_shapes(shaped);

  Rigidity rigidity;
  for (Node& node : network.nodes) {
    bool has_sizes = node.is("Split") && node.integers("split");
    for (int at = 1; at < static_cast<int>(node.operands.size()); ++at) {
      const bool sizes = node.is("Resize") ? at == 3 : node.op->needs_known(at);
      has_sizes = has_sizes || (sizes && network.constant(node.operands[at]) != nullptr);
    }
    const std::string_view op = node.op->name;
    if (op.starts_with("Reduce") || op.ends_with("queeze") || op == "Dropout") continue;
    if (op == "Reshape" && has_sizes && feeds_classifier(shaped, node)) {
      node.become("Flatten", {node.operands[0]});
    } else if (has_sizes || op == "AveragePool") {
      const std::string reason =
          concat(", as its ", op, " '", node.name,
                 "' may be made for that size; export it with dynamic axes to use others");
      if (!rigidity.image) rigidity.image = reason;
      if (!rigidity.batch && op != "Pad" && op != "AveragePool") rigidity.batch = reason;
    }
  }
  network.prune();
  return rigidity;
}

}  // namespace faltung::graph
