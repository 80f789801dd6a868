// Gives each tensor its strides, and turns the nodes into steps. One layout holds throughout:
// convolutions ask for channels-last results, every other operator asks for the layout of its
// operand, and transposes and slices are only strides. Elements are rearranged by the first
// convolution and by the last step, as they write.
#include "graph/operators/operator.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

class Lowering {
 public:
  Lowering(const Network& network, std::span<const Tensor> inputs,
           std::span<const Placement> placements)
      : network_(network),
        placements_(placements),
        slots_(network.values.size()),
        storage_(slots_.size()) {
    Program& program = emitter_.program;
    program.buffers.reserve(slots_.size());
    program.steps.reserve(network.nodes.size() + network.outputs.size());
    program.groups.reserve(program.steps.capacity());
    program.names = network.names;
    for (std::size_t at = 0; at < inputs.size(); ++at) {
      slots_[network.inputs[at].value] = emitter_.add({Buffer::Kind::input, at}, inputs[at].type,
                                                      inputs[at].shape, inputs[at].strides);
    }
    for (std::size_t value = 0; value < slots_.size(); ++value) {
      if (const auto& constant = network.values[value].constant)
        slots_[value] = emitter_.constant(*constant);
    }
    for (std::size_t at = 0; at < network.outputs.size(); ++at) {
      const ValueInfo& info = network.values[network.outputs[at].value];
      storage_[network.outputs[at].value] = program.outputs.emplace_back(emitter_.add(
          {Buffer::Kind::output, at}, info.type, info.shape, dense_strides(info.shape)));
    }
  }

  Program run() && {
    const auto place = [&](int value, DType, const Dims&, const Order& order) {
      return storage_for(value, order);
    };
    for (const Node& node : network_.nodes) {
      Call(network_, node, emitter_, slots_, place).run();
      end_group(node.name, node.label, node.results[0]);
    }
    for (std::size_t at = 0; at < network_.outputs.size(); ++at) {
      const Network::Output& output = network_.outputs[at];
      copy(emitter_, emitter_.program.outputs[at], slots_[output.value]);
      end_group(output.name, "Copy", output.value);
    }
    return std::move(emitter_.program);
  }

 private:
  /// Returns the memory for a tensor, which may be a slice of a concatenation. Concatenations nest
  /// as deeply as the graph is long, so this does not recurse.
  Slot storage_for(int value, const Order& order) {
    const auto has_storage = [&] { return storage_[value].place.buffer >= 0; };
    std::vector<int> parts;
    for (; !has_storage() && placements_[value].whole != absent; value = placements_[value].whole)
      parts.push_back(value);
    const ValueInfo& whole = network_.values[value];
    if (!has_storage()) storage_[value] = emitter_.temporary(whole.type, whole.shape, order);
    for (; !parts.empty(); parts.pop_back()) {
      value = parts.back();
      const Placement& placement = placements_[value];
      storage_[value] = storage_[placement.whole].sliced(
          placement.axis, placement.start, network_.values[value].shape[placement.axis]);
    }
    return storage_[value];
  }

  /// Closes the group of the steps that a node has emitted. A node without steps gets no group.
  void end_group(std::string_view name, const std::string& label, int result) {
    Program& program = emitter_.program;
    if (program.steps.size() == (program.groups.empty() ? 0 : program.groups.back().end)) return;
    program.groups.push_back({program.steps.size(), name, label, network_.values[result].shape});
  }

  const Network& network_;
  std::span<const Placement> placements_;
  Emitter emitter_{Emitter::Mode::deferred};
  std::vector<Slot> slots_;
  std::vector<Slot> storage_;  ///< Each tensor that is not a view is written here.
};

}  // namespace

Program lay_out(const Network& network, std::span<const Tensor> inputs,
                std::span<const Placement> placements) {
  return Lowering(network, inputs, placements).run();
}

}  // namespace faltung::graph
