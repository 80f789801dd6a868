// Declares other shapes for a network's inputs, on the caller's word.
#include "core/text.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

/// Frees the outputs' declared sizes, which held only for the inputs' old ones.
void free_outputs(Network& network) {
  for (Network::Output& output : network.outputs) {
    if (!output.declared) continue;
    Port port = *output.declared;
    if (port.shape) port.shape = Dims(Integers(port.shape->size(), any_size));
    output.declared = std::make_shared<Port>(std::move(port));
  }
}

/// Exporters flatten the input of a linear layer with a Reshape to (batch, features), whose batch
/// is fixed. The layer's weight fixes the features, so a Flatten gives the only shape that can run.
void free_flattening(Network& network, const std::set<Index>& batches) {
  std::set<int> rows;
  for (const Node& node : network.nodes) {
    if (node.is("Linear")) rows.insert(node.operands[0]);
  }
  for (Node& node : network.nodes) {
    if (!node.is("Reshape") || !rows.contains(node.results[0])) continue;
    const Tensor* sizes = network.constant(node.operands[1]);
    if (sizes == nullptr || sizes->shape != Dims{2} || !batches.contains(sizes->integers()[0]))
      continue;
    node.become("Flatten", {node.operands[0]});
    node.label = "Flatten";
  }
}

}  // namespace

void redeclare_inputs(Network& network, std::span<const Port> ports) {
  std::set<Index> batches;
  bool frees = false;
  for (const Port& wanted : ports) {
    const std::string& name = wanted.name;
    const auto port = std::ranges::find(network.inputs, name, &Port::name);
    if (port == network.inputs.end())
      fail("shapes names '", name, "', but the inputs are ", join(network.input_names, ", "));
    if (!wanted.shape && !port->shape) continue;
    const Dims shape = wanted.shape.value_or(Dims{});
    const Dims old = port->shape.value_or(Dims(Integers(shape.size(), any_size)));
    const std::string given = concat("shapes has ", wanted.shape ? concat(shape) : "no shape",
                                     " for the input '", name, "'");
    if (!wanted.shape || old.size() != shape.size()) {
      fail(given, " of the shape ", old, "; it needs a size, fixed or free, for each of the ",
           old.size(), " axes");
    }
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < any_size) fail(given, "; a size is negative");
      if (old[axis] == any_size || old[axis] == shape[axis]) continue;
      frees = true;
      if (axis == 0) batches.insert(old[axis]);
    }
    port->shape = shape;
    port->axis_names = wanted.axis_names;
    check_port(*port);
  }
  if (frees) free_outputs(network);
  free_flattening(network, batches);
}

}  // namespace faltung::graph
