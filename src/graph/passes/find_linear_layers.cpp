// A product with a constant matrix becomes a Linear, which packs its weight and takes a bias.
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

void make_linear(Network& network, Node& node) {
  const Tensor* b = network.constant(node.operands[1]);
  if (b == nullptr || !is_float(b->type) || is_half(b->type) || b->shape.size() != 2) return;
  if (node.integer("transA", 0) != 0 || node.real("alpha", 1) != 1 || node.real("beta", 1) != 1)
    return;
  const Tensor weight = node.integer("transB", 0) != 0 ? *b : evaluate("Transpose", {*b});
  int bias = node.operand(bias_operand);
  if (bias != absent) {
    const std::optional<Tensor> vector =
        per_output_vector(network.constant(bias), weight.type, 2, 1, weight.shape[0]);
    if (!vector) return;
    bias = network.add_constant(*vector);
  }
  node.become("Linear", {node.operands[0], network.add_constant(weight), bias});
}

}  // namespace

std::optional<Tensor> per_output_vector(const Tensor* tensor, DType type, int rank, int axis,
                                        Index outputs) {
  if (tensor == nullptr || tensor->type != type || tensor->shape.size() > rank) return std::nullopt;
  for (int at = 0; at < tensor->shape.size(); ++at) {
    const bool along = rank - tensor->shape.size() + at == axis;
    if (tensor->shape[at] != 1 && !(along && tensor->shape[at] == outputs)) return std::nullopt;
  }
  const Tensor flat = evaluate("Reshape", {*tensor, Tensor::of({-1})});
  return evaluate("Expand", {flat, Tensor::of({outputs})});
}

void find_linear_layers(Network& network) {
  for (Node& node : network.nodes) {
    if (node.is("MatMul") || node.is("Gemm")) make_linear(network, node);
  }
  network.prune();
}

}  // namespace faltung::graph
