// Gives a quantized network's bytes the form that the kernels take, so that no run converts them.
#include "graph/operators/integer_layer.hpp"
#include "graph/passes/coding.hpp"
#include "graph/passes/passes.hpp"
#include "solvers/cells/layer.hpp"

namespace faltung::graph {
namespace {

/// Returns the weight less its zero point, in the narrower of int8 and int16 that holds it.
std::optional<Tensor> centred(const Node& node, const Tensor& weight, const Tensor* zero) {
  const bool has_zero = zero != nullptr && (zero->type != weight.type ||
                                            std::ranges::any_of(zero->integers(), std::identity{}));
  if (weight.type == DType::int8 && !has_zero) return weight;
  Emitter now(Emitter::Mode::eager);
  const Slot given = now.constant(weight);
  const Order order = given.order();
  const Slot wide = has_zero ? centred_weight(now, node, given, now.constant(*zero))
                             : arranged(now, given, DType::int16, order);
  const std::span values(static_cast<const std::int16_t*>(now.tensor(wide).data), wide.count());
  const auto [least, greatest] =
      values.empty() ? std::ranges::minmax_result<std::int16_t>{} : std::ranges::minmax(values);
  if (least < -255 || greatest > 255) fail("a weight of int16 must lie from -255 to 255");
  // Only a layer takes a weight of 16 bits, and a stack of matrices makes none.
  const bool is_wide = least < -128 || greatest > 127;
  if (is_wide && node.is("MatMulInteger") && weight.shape.size() != 2) return std::nullopt;
  return now.tensor(is_wide ? wide : arranged(now, wide, DType::int8, order));
}

}  // namespace

void spell_out_zero_points(Network& network) {
  std::map<int, DType> types;
  for (const Network::Input& input : network.inputs) {
    if (input.has_type) types[input.value] = input.type;
  }
  for (Node& node : network.nodes) {
    const bool quantizes = node.is("QuantizeLinear");
    if (!quantizes && !node.is("DequantizeLinear")) continue;
    const int bytes = quantizes ? node.results[0] : node.operands[0];
    if (const Tensor* zero = network.constant(node.operand(2)); zero != nullptr && quantizes)
      types[bytes] = zero->type;
    if (node.operand(2) != absent || !only_number(network, node.operands[1])) continue;
    if (quantizes) {
      const Index code = node.integer("output_dtype", 0);
      types[bytes] = code == 0 ? DType::uint8 : element_type_of(code).value_or(DType::boolean);
    }
    const auto known = types.find(bytes);
    if (known == types.end() || !is_byte(known->second)) continue;
    node.operands = {node.operands[0], node.operands[1],
                     network.add_constant(Tensor::scalar(0, known->second))};
  }
}

void choose_signedness(Network& network) {
  std::vector<std::vector<Node*>> readers(network.values.size());
  for (Node& node : network.nodes) {
    if (node.is("DequantizeLinear")) readers[node.operands[0]].push_back(&node);
  }
  const bool is_signed = integer_kernel(*available_kernels().front(), DType::int8).signed_bytes;
  const DType wanted = is_signed ? DType::int8 : DType::uint8;
  const Uses uses(network);
  for (Node& node : network.nodes) {
    const std::optional<ByteCoding> own = coding_of(network, &node, "QuantizeLinear");
    if (!own || own->type == wanted) continue;
    std::vector<Node*> coders = readers[node.results[0]];
    const auto agrees = [&](const Node* reader) {
      return coding_of(network, reader, "DequantizeLinear") == own;
    };
    if (std::ssize(coders) != uses.count(node.results[0]) || !std::ranges::all_of(coders, agrees))
      continue;
    coders.push_back(&node);
    const int zero =
        network.add_constant(Tensor::scalar(own->zero + (is_signed ? -128 : 128), wanted));
    for (Node* coder : coders)
      coder->become(coder->op->name, {coder->operands[0], coder->operands[1], zero});
  }
}

void centre_weights(Network& network) {
  std::map<std::tuple<const Operator*, int, int>, int> known;
  for (Node& node : network.nodes) {
    const Tensor* const weight =
        is_integer_layer(node) ? network.constant(node.operands[1]) : nullptr;
    if (weight == nullptr || !(is_byte(weight->type) || weight->type == DType::int16)) continue;
    const int zero = node.operand(weight_zero_operand);
    if (zero != absent && (network.constant(zero) == nullptr || !is_byte(weight->type))) continue;
    try {
      const auto [entry, is_new] = known.try_emplace({node.op, node.operands[1], zero}, absent);
      if (const auto made = is_new ? centred(node, *weight, network.constant(zero)) : std::nullopt)
        entry->second = network.add_constant(*made);
      if (entry->second == absent) continue;
      node.operands[1] = entry->second;
      if (zero != absent) node.operands[weight_zero_operand] = absent;
    } catch (const std::invalid_argument& error) {
      fail(node.label, " '", node.name, "': ", error.what());
    }
  }
  network.prune();
}

}  // namespace faltung::graph
