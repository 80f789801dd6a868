// Fuses what follows a layer on integers into its output stage: the conversion to real numbers, a
// scale, a shift, a residual, an activation, and the rounding to bytes. A sum or a product of two
// quantized tensors that no layer can take becomes one step.
#include "graph/operators/integer_layer.hpp"
#include "graph/passes/coding.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace faltung::graph {
namespace {

/// Returns the rounding that also does the work of the activation, if one does.
std::optional<Rounding> rounding_after(const Activation& activation, const ByteCoding& coding) {
  Rounding rounding = {coding.zero, coding.lowest(), coding.lowest() + 255};
  if (activation.kind == Activation::none) return rounding;
  if (activation.kind != Activation::relu && activation.kind != Activation::relu6)
    return std::nullopt;
  rounding.low = coding.zero;
  if (activation.kind == Activation::relu6) rounding.high = coding.quantized(6);
  return rounding;
}

class QuantizedFuser : Matcher {
 public:
  QuantizedFuser(Network& whole, bool keeps_windows)
      : Matcher(whole), keeps_windows_(keeps_windows) {}

  void visit(Node& node) {
    const DType type = network.values[node.results[0]].type;
    if (const auto coding = coding_of(network, &node, "QuantizeLinear")) {
      if (!fuse_rounding(node, *coding)) fuse_combination(node, *coding);
    } else if (type != DType::float32) {
      return;
    } else if (node.is("Cast") || node.is("DequantizeLinear")) {
      fuse_conversion(node);
    } else if (node.is("Mul") || node.is("Add")) {
      if (!fuse_arithmetic(node, 1)) fuse_arithmetic(node, 0);
    } else if (const auto activation = activation_of(network, node)) {
      Node* const layer = layer_giving(node.operands[0], DType::float32);
      if (layer == nullptr || layer->fused.activation.kind != Activation::none) return;
      layer->fused.activation = *activation;
      uses.absorb(*layer, node);
    }
  }

 private:
  /// Returns the layer on integers that writes the value, if that has this type and one reader.
  Node* layer_giving(int value, DType type) const {
    Node* const node = uses.sole_producer(value);
    if (node == nullptr || !is_integer_layer(*node) || network.values[value].type != type)
      return nullptr;
    const int zero = node->operand(input_zero_operand);
    const int bias = node->operand(integer_bias_operand);
    const bool has_stage = shape_of(node->operands[1]).size() > 1 &&
                           (zero == absent || is_single(zero)) &&
                           (bias == absent || shape_of(bias) == Dims{channels_of(*node)});
    return has_stage ? node : nullptr;
  }

  bool is_single(int value) const {
    return std::ranges::count(shape_of(value), 1) == shape_of(value).size();
  }

  Index channels_of(const Node& layer) const {
    return shape_of(layer.results[0])[channel_axis(layer)];
  }

  int channel_axis(const Node& layer) const {
    return layer.is("MatMulInteger") ? shape_of(layer.results[0]).size() - 1 : 1;
  }

  bool is_per_channel(const Node& layer, int value) const {
    const Dims& shape = shape_of(value);
    const int missing = shape_of(layer.results[0]).size() - shape.size();
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1 && axis + missing != channel_axis(layer)) return false;
    }
    return true;
  }

  static void attach(Node& layer, int operand, int value) {
    if (std::ssize(layer.operands) <= operand) layer.operands.resize(operand + 1, absent);
    layer.operands[operand] = value;
  }

  void fuse_conversion(Node& node) {
    Node* const layer = layer_giving(node.operands[0], DType::int32);
    if (layer == nullptr) return;
    if (node.is("DequantizeLinear")) {
      const ValueInfo& scale = network.values[node.operands[1]];
      const int rank = shape_of(node.results[0]).size();
      const bool fits = is_single(node.operands[1]) ||
                        (node.integer("block_size", 0) == 0 &&
                         to_axis(node.integer("axis", 1), rank) == channel_axis(*layer));
      if (!fits || scale.type != DType::float32 || node.operand(2) != absent) return;
      attach(*layer, integer_scale_operand, node.operands[1]);
    }
    layer->fused.integers = std::make_shared<IntegerResult>(IntegerResult{DType::float32});
    uses.absorb(*layer, node);
  }

  bool fuse_arithmetic(Node& node, int side) {
    Node* const layer = layer_giving(node.operands[side], DType::float32);
    const int other = node.operands[1 - side];
    if (layer == nullptr || !is_whole(node, side) ||
        layer->operand(integer_residual_operand) != absent ||
        layer->fused.activation.kind != Activation::none) {
      return false;
    }
    const bool joins =
        is_per_channel(*layer, other) && layer->operand(integer_shift_operand) == absent;
    if (node.is("Mul") && (!joins || layer->operand(integer_scale_operand) != absent)) return false;
    attach(*layer,
           node.is("Mul") ? integer_scale_operand
           : joins        ? integer_shift_operand
                          : integer_residual_operand,
           other);
    uses.absorb(*layer, node);
    return true;
  }

  /// As in QLinearConv, the result's scale is divided out of the layer's beforehand.
  bool fuse_rounding(Node& node, const ByteCoding& coding) {
    Node* const layer = layer_giving(node.operands[0], DType::float32);
    if (layer == nullptr || layer->operand(integer_residual_operand) != absent) return false;
    const std::optional<Rounding> rounding = rounding_after(layer->fused.activation, coding);
    const int shift = layer->operand(integer_shift_operand);
    if (!rounding || network.constant(layer->operand(integer_scale_operand)) == nullptr ||
        (shift != absent && network.constant(shift) == nullptr)) {
      return false;
    }
    const Index outputs = channels_of(*layer);
    for (const int operand : {integer_scale_operand, integer_shift_operand}) {
      const Tensor* const given = network.constant(layer->operand(operand));
      if (given == nullptr) continue;
      Emitter now(Emitter::Mode::eager);
      const Slot values = now.constant(*given);
      const Slot divided = now.temporary(DType::float32, {outputs});
      map(now, divided, Map::divide,
          {values.split({values.count()}), now.scalar(coding.scale, DType::float32)});
      layer->operands[operand] = network.add_constant(now.tensor(divided));
    }
    layer->fused.activation = {};
    layer->fused.integers =
        std::make_shared<IntegerResult>(IntegerResult{coding.type, {.rounding = *rounding}});
    uses.absorb(*layer, node);
    return true;
  }

  /// Finds Quantize(activation(Dequantize(a) + Dequantize(b))), or the like with another function.
  void fuse_combination(Node& node, const ByteCoding& coding) {
    const Node* combined = uses.sole_producer(node.operands[0]);
    if (combined == nullptr) return;
    std::string label = combined->label + '+' + node.label;
    const std::optional<Activation> activation = activation_of(network, *combined);
    if (activation) {
      combined = uses.sole_producer(combined->operands[0]);
      if (combined == nullptr) return;
      label = combined->label + '+' + label;
    }
    if (!combined->is("Add") && !combined->is("Sub") && !combined->is("Mul")) return;
    const std::array sides = {uses.producer(combined->operands[0]),
                              uses.producer(combined->operands[1])};
    const std::array codings = {coding_of(network, sides[0], "DequantizeLinear"),
                                coding_of(network, sides[1], "DequantizeLinear")};
    if (!codings[0] || !codings[1]) return;

    const std::optional<Rounding> rounding =
        rounding_after(activation.value_or(Activation{}), coding);
    const auto host_at = [&](int side) -> Node* {
      const bool may_add = combined->is("Add") && rounding && is_whole(*combined, side) &&
                           uses.count(combined->operands[side]) == 1 &&
                           codings[1 - side]->type == coding.type;
      Node* const layer = may_add ? layer_giving(sides[side]->operands[0], coding.type) : nullptr;
      if (layer == nullptr || (keeps_windows_ && layer->is("ConvTransposeInteger"))) return nullptr;
      return layer->operand(integer_residual_operand) == absent &&
                     layer->fused.integers->numbers.rounding.zero == codings[side]->zero
                 ? layer
                 : nullptr;
    };
    const int side = std::greater{}(host_at(1), host_at(0)) ? 1 : 0;
    if (Node* const layer = host_at(side)) {
      IntegerResult result = *layer->fused.integers;
      result.numbers = {.rounding = result.numbers.rounding,
                        .own_scale = codings[side]->scale / coding.scale,
                        .residual_scale = codings[1 - side]->scale / coding.scale,
                        .residual_zero = codings[1 - side]->zero,
                        .sum_rounding = *rounding};
      layer->fused.integers = std::make_shared<IntegerResult>(result);
      attach(*layer, integer_residual_operand, sides[1 - side]->operands[0]);
      node.label = label;
      return uses.absorb(*layer, node);
    }
    std::vector<int> operands = sides[0]->operands;
    operands.insert(operands.end(), sides[1]->operands.begin(), sides[1]->operands.end());
    operands.insert(operands.end(), node.operands.begin() + 1, node.operands.end());
    const Map function = combined->is("Add")   ? Map::add
                         : combined->is("Sub") ? Map::subtract
                                               : Map::multiply;
    replace(node, combined_bytes_operator, std::move(operands),
            {{"function", static_cast<Index>(function)},
             {"to", Index{facts_of(coding.type).onnx_code}}});
    node.fused.activation = activation.value_or(Activation{});
    node.label = sides[0]->label + '+' + label;
  }

  bool keeps_windows_;
};

}  // namespace

void fuse_quantized(Network& network, bool keeps_windows) {
  const auto is_quantized = [](const Node& node) {
    return is_integer_layer(node) || node.is("QuantizeLinear");
  };
  if (std::ranges::none_of(network.nodes, is_quantized)) return;
  QuantizedFuser fuser(network, keeps_windows);
  for (Node& node : network.nodes) fuser.visit(node);
  network.prune();
}

}  // namespace faltung::graph
