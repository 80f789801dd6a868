// gain * (w x + b) + shift is (gain w) x + (gain b + shift), if both are constant for each output.

#include "graph/operators/operator.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

Tensor reshaped(const Tensor& tensor, const Integers& shape) {
  return evaluate("Reshape", {tensor, Tensor::of(shape)});
}

class Folder {
 public:
  explicit Folder(Network& network) : network_(network), uses_(network) {}

  void visit(Node& node) {
    if (node.is("MatMul") || node.is("Gemm")) return make_linear(node);
    const bool commutes = node.is("Add") || node.is("Mul");
    if (!commutes && !node.is("Sub") && !node.is("Div") && !node.is("BatchNormalization")) return;
    const int side = commutes && network_.constant(node.operands[0]) != nullptr ? 1 : 0;
    Node* layer = uses_.sole_producer(node.operands[side]);
    if (layer == nullptr || outputs_of(*layer) == 0) return;
    const bool folded = node.is("BatchNormalization")
                            ? fold_norm(*layer, node)
                            : fold_step(*layer, node, node.operands[1 - side]);
    if (folded) uses_.absorb(*layer, node);
  }

 private:
  const Tensor* real_constant(int value) const {
    const Tensor* tensor = network_.constant(value);
    return tensor != nullptr && is_float(tensor->type) && !is_half(tensor->type) ? tensor : nullptr;
  }

  void make_linear(Node& node) {
    const Tensor* b = real_constant(node.operands[1]);
    if (b == nullptr || b->shape.size() != 2 || node.integer("transA", 0) != 0) return;
    if (node.real("alpha", 1) != 1 || node.real("beta", 1) != 1) return;
    const Tensor weight = node.integer("transB", 0) != 0 ? *b : evaluate("Transpose", {*b});
    int bias = node.operand(bias_operand);
    if (bias != absent) {
      const std::optional<Tensor> vector = as_vector(bias, weight, 2, 1, weight.shape[0]);
      if (!vector) return;
      bias = network_.add_constant(*vector);
    }
    node.become("Linear", {node.operands[0], network_.add_constant(weight), bias});
  }

  /// 0 unless it is a layer whose weight and bias are constant and fit each other.
  Index outputs_of(const Node& layer) const {
    const bool linear = layer.is("Linear");
    if (!linear && !layer.is("Conv") && !layer.is("ConvTranspose")) return 0;
    const Tensor* weight = real_constant(layer.operands[1]);
    if (weight == nullptr || (linear ? weight->shape.size() != 2 : weight->shape.size() < 3))
      return 0;
    const Index groups = layer.integer("group", 1);
    const std::size_t bytes = count_bytes(weight->type, weight->shape);
    if (bytes == 0 || bytes > spanned_bytes(*weight))
      return 0;  // A broadcast would be spelled out.
    if (groups < 1 || weight->shape[0] % groups != 0) return 0;
    const Index outputs = layer.is("ConvTranspose") ? weight->shape[1] * groups : weight->shape[0];
    if (layer.operand(bias_operand) == absent) return outputs;
    const Tensor* bias = network_.constant(layer.operand(bias_operand));
    return bias != nullptr && bias->type == weight->type && bias->shape == Dims{outputs} ? outputs
                                                                                         : 0;
  }

  /// The constant with one value for each output, if it varies only along `axis` of `rank`.
  std::optional<Tensor> as_vector(int value, const Tensor& weight, int rank, int axis,
                                  Index outputs) const {
    const Tensor* tensor = network_.constant(value);
    if (tensor == nullptr || tensor->type != weight.type || tensor->shape.size() > rank)
      return std::nullopt;
    for (int at = 0; at < tensor->shape.size(); ++at) {
      const bool along = rank - tensor->shape.size() + at == axis;
      if (tensor->shape[at] != 1 && !(along && tensor->shape[at] == outputs)) return std::nullopt;
    }
    return evaluate("Expand", {reshaped(*tensor, {-1}), Tensor::of({outputs})});
  }

  const Tensor& weight_of(const Node& layer) const { return *network_.constant(layer.operands[1]); }

  int least_rank_of(const Node& layer) const {
    return layer.is("Linear") ? 1 : weight_of(layer).shape.size();
  }

  bool fold_step(Node& layer, const Node& step, int operand) {
    const int rank = least_rank_of(layer);
    const auto vector =
        as_vector(operand, weight_of(layer), rank, std::min(rank - 1, 1), outputs_of(layer));
    if (!vector) return false;
    apply(layer, step.op->name, *vector);
    return true;
  }

  bool fold_norm(Node& layer, const Node& norm) {
    if (least_rank_of(layer) < 2) return false;
    std::vector<Tensor> given;  // The gain, the shift, the mean and the variance.
    for (const int value : std::span(norm.operands).subspan(1)) {
      const Tensor* tensor = network_.constant(value);
      if (tensor == nullptr || tensor->shape != Dims{outputs_of(layer)}) return false;
      given.push_back(converted(*tensor, weight_of(layer).type));
    }
    const Tensor epsilon = Tensor::scalar(norm.real("epsilon", 1e-5), given[0].type);
    apply(layer, "Sub", given[2]);
    apply(layer, "Mul",
          evaluate("Div", {given[0], evaluate("Sqrt", {evaluate("Add", {given[3], epsilon})})}));
    apply(layer, "Add", given[1]);
    return true;
  }

  /// Makes the layer's result op(result, vector).
  void apply(Node& layer, std::string_view op, const Tensor& vector) {
    layer.operands.resize(bias_operand + 1, absent);
    const bool scales = op == "Mul" || op == "Div";
    if (const Tensor* bias = network_.constant(layer.operands[bias_operand]);
        bias != nullptr || !scales) {
      const Tensor before = bias != nullptr ? *bias : Tensor::scalar(0, vector.type);
      layer.operands[bias_operand] = network_.add_constant(evaluate(op, {before, vector}));
    }
    if (!scales) return;
    const Tensor weight = weight_of(layer);
    const Index groups = layer.is("ConvTranspose") ? layer.integer("group", 1) : weight.shape[0];
    const Index outputs = vector.shape[0] / groups;
    const Tensor grouped = reshaped(weight, {groups, weight.shape[0] / groups, outputs, -1});
    const Tensor scaled = evaluate(op, {grouped, reshaped(vector, {groups, 1, outputs, 1})});
    layer.operands[1] =
        network_.add_constant(reshaped(scaled, Integers(weight.shape.begin(), weight.shape.end())));
  }

  Network& network_;
  Uses uses_;
};

}  // namespace

void fold_batch_norms(Network& network) {
  Folder folder(network);
  for (Node& node : network.nodes) folder.visit(node);
  network.prune();
}

}  // namespace faltung::graph
