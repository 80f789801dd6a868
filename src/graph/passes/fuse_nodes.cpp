// Fuses nodes into their neighbours. A batch norm, a residual, an activation and a pool that follow
// a convolution, in that order, run in its output stage while the sums are in cache. Padding before
// it is added as its patches are copied. Some other operators take an activation too.
#include <cmath>

#include "graph/operators/windows.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

bool is_product(const Node& node) {
  return node.is("Conv") || node.is("Linear") || node.is("MatMul");
}

/// Returns whether the node is a Conv with nothing in its output stage.
bool is_bare_convolution(const Node& node) {
  const auto is_absent = [](int value) { return value == absent; };
  return node.is("Conv") && node.fused.activation.kind == Activation::none && !node.fused.pool &&
         std::all_of(node.operands.begin() + bias_operand, node.operands.end(), is_absent);
}

class Fuser {
 public:
  explicit Fuser(Network& network) : network_(network), uses_(network) {}

  void visit(Node& node) {
    const DType type = network_.values[node.results[0]].type;
    if (type != DType::float32 && type != DType::float64) return;
    if (node.is("Conv")) return fuse_padding(node);
    if (node.is("Add")) return fuse_sum(node);
    Node* before = uses_.sole_producer(node.operand(0));
    if (before == nullptr) return;
    if (node.is("BatchNormalization")) return fuse_norm(*before, node);
    if (node.is("MaxPool") && node.results.size() == 1) return fuse_pool(*before, node);
    if (const auto activation = activation_of(network_, node))
      fuse_activation(*before, node, *activation);
  }

 private:
  const Dims& shape_of(int value) const { return network_.values[value].shape; }

  void fuse_padding(Node& conv) {
    Node* pad = uses_.sole_producer(conv.operands[0]);
    if (pad == nullptr || !pad->is("Pad") || conv.word("auto_pad", "").starts_with("SAME")) return;
    const Dims& shape = shape_of(pad->operands[0]);
    const auto [low, high] = pads_of(network_, *pad, shape.size());
    const std::string_view mode = pad->word("mode", "constant");
    if (mode == "constant"
            ? pad->operand(2) != absent && network_.scalar(pad->operand(2)) != 0
            : std::ranges::max(per_axis(conv, "pads", 2 * shape.size() - 4, 0)) > 0) {
      return;
    }
    for (int axis = 0; axis < shape.size(); ++axis) {
      const Index most = axis < 2 ? 0 : shape[axis] - 1;
      if (std::min(low[axis], high[axis]) < 0 || std::max(low[axis], high[axis]) > most) return;
    }
    const auto spatial = [](const Dims& all) {
      return PerAxis(Dims(std::span(all.begin() + 2, all.end())));
    };
    conv.fused.padding = std::make_shared<Padding>(Padding::sides(spatial(low), spatial(high)));
    conv.fused.padding_mode = mode == "constant"  ? PaddingMode::zeros
                              : mode == "reflect" ? PaddingMode::reflect
                              : mode == "edge"    ? PaddingMode::replicate
                                                  : PaddingMode::circular;
    conv.operands[0] = pad->operands[0];
    conv.label = "Pad+" + conv.label;
  }

  /// Makes the norm's gain and shift the convolution's scale and bias. If the convolution had a
  /// bias of its own, the two would round differently, so the norm then stays a node of its own.
  void fuse_norm(Node& conv, Node& norm) {
    if (!is_bare_convolution(conv)) return;
    // The coefficients are computed in the convolution's old place, so their operands must be ready
    // by then.
    const ValueInfo vector = {network_.values[norm.results[0]].type,
                              {shape_of(norm.results[0])[1]}};
    Node coefficients = norm;
    coefficients.op = &batch_norm_coefficients_operator;
    coefficients.label = coefficients.op->name;
    coefficients.operands.erase(coefficients.operands.begin());
    for (const int value : coefficients.operands) {
      const Node* producer = uses_.producer(value);
      const ValueInfo& given = network_.values[value];
      if (given.type != vector.type || given.shape != vector.shape ||
          (producer != nullptr && producer > &conv)) {
        return;
      }
    }
    coefficients.results = {network_.add_value(), network_.add_value()};
    for (const int value : coefficients.results) network_.values[value] = vector;
    conv.operands.resize(scale_operand + 1, absent);
    conv.operands[scale_operand] = coefficients.results[0];
    conv.operands[bias_operand] = coefficients.results[1];
    uses_.absorb(conv, norm);
    conv = std::move(coefficients);
  }

  /// Does the same for a constant gain and shift, as which a frozen batch norm is exported.
  bool fuse_affine(Node& product, Node& sum, int shift) {
    const int side = network_.constant(product.operands[0]) != nullptr ? 1 : 0;
    Node* conv = uses_.sole_producer(product.operands[side]);
    if (conv == nullptr || !is_bare_convolution(*conv)) return false;
    const ValueInfo info = network_.values[conv->results[0]];
    const auto vector_of = [&](int value) {
      return per_output_vector(network_.constant(value), info.type, info.shape.size(), 1,
                               info.shape[1]);
    };
    const std::optional<Tensor> gains = vector_of(product.operands[1 - side]);
    const std::optional<Tensor> shifts = vector_of(shift);
    // The output stage does not round the product, which a large shift could cancel.
    const auto is_moderate = [](double value) { return std::abs(value) <= 0x1p12; };
    if (!gains || !shifts || !std::ranges::all_of(shifts->reals(), is_moderate)) return false;
    conv->operands.resize(scale_operand + 1, absent);
    conv->operands[scale_operand] = network_.add_constant(*gains);
    conv->operands[bias_operand] = network_.add_constant(*shifts);
    uses_.absorb(*conv, product);
    uses_.absorb(product, sum);
    return true;
  }

  void fuse_sum(Node& sum) {
    for (const int side : {1, 0}) {
      Node* before = uses_.sole_producer(sum.operands[side]);
      const int other = sum.operands[1 - side];
      if (before == nullptr || shape_of(sum.operands[side]) != shape_of(sum.results[0])) continue;
      if (before->fused.activation.kind != Activation::none || before->fused.pool) continue;
      if (is_product(*before) && before->operand(residual_operand) == absent) {
        if (before->operands.size() <= residual_operand)
          before->operands.resize(residual_operand + 1, absent);
        before->operands[residual_operand] = other;
      } else if (before->is("Mul")) {
        if (fuse_affine(*before, sum, other)) return;
        before->become("MulAdd", {before->operands[0], before->operands[1], other});
      } else {
        continue;
      }
      return uses_.absorb(*before, sum);
    }
  }

  void fuse_activation(Node& before, Node& node, Activation activation) {
    static constexpr auto others = std::to_array<std::string_view>(
        {"ConvTranspose", "Add", "Sub", "Mul", "Div", "MulAdd", "BatchNormalization",
         "InstanceNormalization", "GroupNormalization"});
    if (!is_product(before) && std::ranges::count(others, before.op->name) == 0) return;
    // The rectifiers keep the order of values, so they may as well come before the pool.
    const bool rectifies =
        activation.kind == Activation::relu || activation.kind == Activation::relu6;
    if (before.fused.activation.kind != Activation::none || (before.fused.pool && !rectifies))
      return;
    before.fused.activation = activation;
    uses_.absorb(before, node);
  }

  void fuse_pool(Node& before, Node& pool) {
    // The algorithms for groups and for single taps read in place, and would lose that.
    if (!before.is("Conv") || before.fused.pool || before.integer("group", 1) > 1) return;
    const Dims& weight = shape_of(before.operands[1]);
    if (std::all_of(weight.begin() + 2, weight.end(), [](Index size) { return size == 1; })) return;
    const std::optional<MaxPool> fused = fusable_pool(pool, weight.size() - 2);
    if (!fused) return;
    before.fused.pool = std::make_shared<MaxPool>(*fused);
    uses_.absorb(before, pool);
  }

  Network& network_;
  Uses uses_;
};

}  // namespace

void fuse_nodes(Network& network, bool keeps_windows) {
  Fuser fuser(network);
  for (Node& node : network.nodes) {
    if (!keeps_windows || !(node.is("Conv") || node.is("MaxPool"))) fuser.visit(node);
  }
  network.prune();
}

}  // namespace faltung::graph
