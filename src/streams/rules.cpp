// The table of the operators that streams have.
#include "streams/rules.hpp"

namespace faltung::graph {
Operators elementwise_operators();
}  // namespace faltung::graph

namespace faltung::streams {
namespace {

bool is_listed(const graph::Node& node, std::string_view names) {
  return std::ranges::count(split(names, ' '), node.op->name) > 0;
}

constexpr std::string_view along_an_axis =
    "Softmax LogSoftmax Hardmax LpNormalization CumSum CumProd LogCumSumExp DFT";
constexpr std::string_view over_last_axes = "LayerNormalization RMSNormalization";
constexpr std::string_view over_an_image = "InstanceNormalization GroupNormalization";
constexpr std::string_view recurrent = "RNN GRU LSTM";

}  // namespace

// A reduction over time leaves no axis of time, and so needs no rule to be refused.
Rule rule_for(const graph::Node& node) {
  constexpr Rule any = {.kind = Kind::framewise, .takes_steady = true};
  constexpr Rule first = {Kind::framewise, 1};
  static constexpr auto rules = std::to_array<std::pair<std::string_view, Rule>>({
      {"Identity Dropout Cast BitCast MatMul Gemm Linear", any},
      {"CastLike Transpose Split Tile BatchNormalization LRN QuantizeLinear DequantizeLinear "
       "MatMulInteger ArgMax ArgMin TopK OneHot GlobalAveragePool GlobalMaxPool GlobalLpPool",
       first},
      {along_an_axis, first},
      {over_last_axes, first},
      {over_an_image, first},
      {"Gather Einsum", {.kind = Kind::framewise, .has_one_signal = true}},
      {"Expand", {Kind::expansion, 1, 0b10}},
      {"Reshape Flatten Squeeze Unsqueeze", {Kind::reshape, 1, 0b10}},
      {"DepthToSpace SpaceToDepth", {Kind::blocks, 1}},
      {"Resize", {Kind::resize, 1, 0b1000}},
      {"Slice", {Kind::slice, 1, 0b110}},
      {"Pad", {Kind::pad, 1, 0b10}},
      {"Concat", {.kind = Kind::concatenation, .takes_steady = true}},
      {"Conv ConvInteger", {Kind::convolution, 1}},
      {"ConvTranspose ConvTransposeInteger", {Kind::transposed_convolution, 1}},
      {"MaxPool AveragePool LpPool", {Kind::pool, 1}},
      {"STFT", {Kind::short_time_fourier, 1}},
      {recurrent, {.kind = Kind::recurrence, .signals = 1, .takes_steady = true}},
  });
  if (std::ranges::count(graph::elementwise_operators(), node.op->name, &graph::Operator::name) > 0)
    return any;
  if (node.op->name.starts_with("Reduce")) return first;
  const auto* found =
      std::ranges::find_if(rules, [&](const auto& entry) { return is_listed(node, entry.first); });
  return found != rules.end() ? found->second : Rule{};
}

bool mixes_along(const graph::Network& network, const graph::Node& node, int axis) {
  const int rank = network.values[node.operands[0]].shape.size();
  const auto attribute = [&] { return graph::to_axis(node.integer("axis", -1), rank); };
  const auto operand_or = [&](int operand, Index otherwise) {
    const Tensor* given = network.constant(node.operand(operand));
    return graph::to_axis(given != nullptr ? given->integers()[0] : otherwise, rank);
  };
  if (is_listed(node, "CumSum CumProd LogCumSumExp"))
    return axis == operand_or(1, node.integer("axis", 0));
  if (node.is("DFT")) return axis == operand_or(2, -2);
  if (is_listed(node, over_last_axes) || node.integer("flattens", 0) != 0)
    return axis >= attribute();
  if (is_listed(node, along_an_axis)) return axis == attribute();
  if (is_listed(node, over_an_image)) return axis > 0;
  if (is_listed(node, recurrent))
    return axis == node.integer("layout", 0) && node.word("direction", "forward") != "forward";
  if (node.is("LRN")) return axis == 1;
  return is_listed(node, "MeanVarianceNormalization Attention");
}

}  // namespace faltung::streams
