// Finds the faults that show before the first call. Where sizes are free, the pass follows channels
// and types from the inputs for as long as the operators keep them.
#include "graph/operators/windows.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

struct ChannelsAndType {
  Index channels = any_size;
  std::optional<DType> type;
};

bool keeps_channels(const Network& network, const Node& node) {
  const std::string_view op = node.op->name;
  return activation_of(network, node) || op.ends_with("Normalization") || op == "MaxPool" ||
         op == "AveragePool" || op.starts_with("Global");
}

/// Checks a convolution and gives it its window. Returns the number of its result's channels.
Index check_convolution(Node& node, const Tensor& weight, const ChannelsAndType& input) {
  const Index groups = bounded(node.integer("group", 1), "group", 1);
  if (weight.shape.size() < 3) fail("its weight has the shape ", weight.shape, ", with no kernel");
  const Index grouped = bounded(weight.shape[1], "the number of channels", 0) * groups;
  const Index inputs = node.is("Conv") ? grouped : weight.shape[0];
  if (input.channels != any_size && input.channels != inputs)
    fail("its input has ", input.channels, " channels; its weight ", weight.shape, " needs ",
         inputs);
  if (input.type.value_or(weight.type) != weight.type)
    fail("its input is ", name_of(input.type.value_or(weight.type)), " but its weight ",
         name_of(weight.type));
  node.window = std::make_shared<SlidingWindow>(window_of(node, weight.shape));
  return node.is("Conv") ? weight.shape[0] : grouped;
}

ChannelsAndType check(const Network& network, Node& node, const ChannelsAndType& input) {
  if (node.is("Dropout") && network.scalar(node.operand(2)).value_or(0) != 0 &&
      (node.operand(1) == absent || network.scalar(node.operand(1)).value_or(0) != 0)) {
    fail("it is in training mode; export the model after calling eval()");
  }
  const bool convolves = node.is("Conv") || node.is("ConvTranspose");
  const bool needs_reals = convolves || node.is("MatMul") || node.is("Gemm") ||
                           (node.is("Resize") && !is_byte(input.type.value_or(DType::uint8)));
  if (needs_reals && input.type && !is_float(*input.type))
    fail("it takes floating-point numbers, not ", name_of(*input.type));
  if (const Tensor* weight = network.constant(node.operand(1)); convolves && weight != nullptr)
    return {check_convolution(node, *weight, input), weight->type};
  return keeps_channels(network, node) ? input : ChannelsAndType{};
}

}  // namespace

void check_early(Network& network) {
  std::vector<ChannelsAndType> known(network.values.size());
  for (const Network::Input& input : network.inputs) {
    const Dims shape = input.shape.value_or(Dims{});
    known[input.value] = {shape.size() > 1 ? shape[1] : any_size,
                          input.has_type ? std::optional(input.type) : std::nullopt};
  }
  for (Node& node : network.nodes) {
    if (node.operand(0) == absent) continue;
    try {
      known[node.results[0]] = check(network, node, known[node.operands[0]]);
    } catch (const ValueError& error) {
      fail(node.label, " '", node.name, "': ", error.what());
    }
  }
}

void check_fixed_sizes(Network network) {
  for (const Network::Input& input : network.inputs) {
    if (!input.has_type || !input.shape || std::ranges::count(*input.shape, any_size) > 0) return;
    network.values[input.value] = {input.type, *input.shape};
  }
  infer_shapes(network);
}

}  // namespace faltung::graph
