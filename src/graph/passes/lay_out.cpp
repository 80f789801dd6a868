// One layout throughout: convolutions ask for channels-last results, every other operator asks for
// the layout of its operand, and transposes and slices are only strides. Elements are rearranged
// by the first convolution and by the last step, as they write.
#include "graph/operators/operator.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

class Lowering {
 public:
  Lowering(const Network& network, std::span<const Tensor> inputs, std::span<const Home> homes)
      : network_(network), homes_(homes), slots_(network.values.size()), rooms_(slots_.size()) {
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
      const Datum& datum = network.values[network.outputs[at].value];
      rooms_[network.outputs[at].value] = program.outputs.emplace_back(emitter_.add(
          {Buffer::Kind::output, at}, datum.type, datum.shape, dense_strides(datum.shape)));
    }
  }

  Program run() && {
    const auto place = [&](int value, DType, const Dims&, const Order& order) {
      return room_for(value, order);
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
  /// Concatenations nest as deeply as the graph is long, so this does not recurse.
  Slot room_for(int value, const Order& order) {
    const auto has_room = [&] { return rooms_[value].place.buffer >= 0; };
    std::vector<int> parts;
    for (; !has_room() && homes_[value].whole != absent; value = homes_[value].whole)
      parts.push_back(value);
    const Datum& whole = network_.values[value];
    if (!has_room()) rooms_[value] = emitter_.temporary(whole.type, whole.shape, order);
    for (; !parts.empty(); parts.pop_back()) {
      value = parts.back();
      const Home& home = homes_[value];
      rooms_[value] =
          rooms_[home.whole].sliced(home.axis, home.start, network_.values[value].shape[home.axis]);
    }
    return rooms_[value];
  }

  /// A node that has emitted no step gets no group.
  void end_group(std::string_view name, const std::string& label, int result) {
    Program& program = emitter_.program;
    if (program.steps.size() == (program.groups.empty() ? 0 : program.groups.back().end)) return;
    program.groups.push_back({program.steps.size(), name, label, network_.values[result].shape});
  }

  const Network& network_;
  std::span<const Home> homes_;
  Emitter emitter_{Emitter::Mode::deferred};
  std::vector<Slot> slots_;
  std::vector<Slot> rooms_;  ///< Where a tensor goes unless it is a view.
};

}  // namespace

Program lay_out(const Network& network, std::span<const Tensor> inputs,
                std::span<const Home> homes) {
  return Lowering(network, inputs, homes).run();
}

}  // namespace faltung::graph
