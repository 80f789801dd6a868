// What the passes on quantized networks read off a QuantizeLinear or a DequantizeLinear.
#pragma once

#include <cmath>

#include "graph/network.hpp"

namespace faltung::graph {

/// How a tensor of bytes stands for real numbers: each is (byte - zero) * scale.
struct ByteCoding {
  DType type;
  float scale;
  std::int32_t zero;

  std::int32_t lowest() const { return type == DType::int8 ? -128 : 0; }

  /// Returns the byte that stands for this number.
  std::int32_t quantized(float value) const {
    return static_cast<std::int32_t>(
        std::clamp<double>(double{std::nearbyint(value / scale)} + zero, lowest(), lowest() + 255));
  }

  friend bool operator==(const ByteCoding&, const ByteCoding&) = default;
};

/// Returns the number of a constant that has one element, whatever its rank.
inline std::optional<double> only_number(const Network& network, int value) {
  const Tensor* tensor = network.constant(value);
  if (tensor == nullptr || std::ranges::count(tensor->shape, 1) != tensor->shape.size())
    return std::nullopt;
  return tensor->reals()[0];
}

/// Returns the coding of a node that is `op`, if it has one ordinary scale and one zero point of 8
/// bits, and both are constant.
inline std::optional<ByteCoding> coding_of(const Network& network, const Node* node,
                                           std::string_view op) {
  if (node == nullptr || !node->is(op)) return std::nullopt;
  const std::optional<double> scale = only_number(network, node->operand(1));
  const std::optional<double> zero = only_number(network, node->operand(2));
  if (!scale || !zero || !(*scale > 0x1p-100 && *scale < 0x1p100)) return std::nullopt;
  const DType type = network.constant(node->operands[2])->type;
  const Index named = node->integer("output_dtype", 0);
  const DType result = op == "QuantizeLinear" ? type : DType::float32;
  if (!is_byte(type) || network.constant(node->operands[1])->type != DType::float32 ||
      (named != 0 && named != facts_of(result).onnx_code)) {
    return std::nullopt;
  }
  return ByteCoding{type, static_cast<float>(*scale), static_cast<std::int32_t>(*zero)};
}

}  // namespace faltung::graph
