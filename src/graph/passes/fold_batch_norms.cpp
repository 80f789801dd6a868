// Folds batch norms and constant arithmetic into the layer before them. If gain and shift are
// constant for each output, gain * (w x + b) + shift is (gain w) x + (gain b + shift). The pass
// first follows the nodes after each layer, for as long as that also holds in floating point. It
// then scales each weight once, for all of the layers that read it.
#include <cmath>
#include <limits>

#include "graph/operators/operator.hpp"
#include "graph/passes/filters.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

/// A weight of up to this size may have a scaled copy for each layer that reads it.
constexpr std::size_t most_copied_bytes = std::size_t{32} << 10;

/// A term above this size is not folded, since it may be there for its rounding, as in
/// (y + 2^23) - 2^23.
constexpr double most_shift = 0x1p12;

using Reals = std::vector<double>;

/// A layer and the nodes up to `last` give gain * (w x) + bias, for each output.
struct Affine {
  Node* last;
  Reals gain;
  std::optional<Reals> bias;

  bool scales() const { return std::ranges::count(gain, 1) != std::ssize(gain); }
};

/// A layer and the nodes after it that can be folded into it.
struct Chain {
  Node* layer;
  Tensor weight;
  Filters* filters;
  std::vector<Affine> links;  ///< Each link adds a node; the first is the layer alone.
};

class BatchNormFolder {
 public:
  explicit BatchNormFolder(Network& network) : network_(network), uses_(network) {}

  void follow(Node& node) {
    if (const Index outputs = outputs_of(node); outputs > 0) return start_chain(node, outputs);
    const bool commutes = node.is("Add") || node.is("Mul");
    if (!commutes && !node.is("Sub") && !node.is("Div") && !node.is("BatchNormalization")) return;
    const int side = commutes && network_.constant(node.operands[0]) != nullptr ? 1 : 0;
    const auto before = chain_ending_in_.find(uses_.sole_producer(node.operands[side]));
    if (before == chain_ending_in_.end()) return;
    Chain& chain = chains_[before->second];
    Affine next = chain.links.back();
    next.last = &node;
    const bool folds = node.is("BatchNormalization")
                           ? add_norm(chain, next, node)
                           : add_arithmetic(chain, next, node, node.operands[1 - side]);
    if (!folds) return;
    chain.links.push_back(std::move(next));
    chain_ending_in_[&node] = before->second;
  }

  void fold() {
    std::map<const void*, std::ptrdiff_t> readers;  // Views of one weight have its address.
    for (const Node& node : network_.nodes) {
      for (const int value : node.operands) {
        if (const Tensor* tensor = network_.constant(value)) ++readers[tensor->data];
      }
    }
    std::map<std::pair<Filters*, Reals>, Variant> variants;
    for (const Chain& chain : chains_) ++variants[{chain.filters, chain.links.back().gain}].layers;
    for (Chain& chain : chains_) {
      Variant& variant = variants[{chain.filters, chain.links.back().gain}];
      if (variant.layers < readers[chain.weight.data] &&
          spanned_bytes(chain.weight) > most_copied_bytes) {
        chain.links.erase(std::ranges::find_if(chain.links, &Affine::scales), chain.links.end());
      }
      if (chain.links.size() > 1) rewrite(chain, variant);
    }
  }

 private:
  /// One weight with one gain for each output.
  struct Variant {
    std::ptrdiff_t layers = 0;
    int weight = absent;  ///< This is the scaled weight, once it is made.
  };

  /// Returns the number of the layer's outputs, or 0 unless its weight and bias are constant and
  /// fit each other.
  Index outputs_of(const Node& layer) const {
    const bool linear = layer.is("Linear");
    if (!linear && !layer.is("Conv") && !layer.is("ConvTranspose")) return 0;
    const Tensor* weight = network_.constant(layer.operands[1]);
    if (weight == nullptr || !is_float(weight->type) || is_half(weight->type)) return 0;
    if (linear ? weight->shape.size() != 2 : weight->shape.size() < 3) return 0;
    const Index groups = layer.integer("group", 1);
    const std::size_t bytes = count_bytes(weight->type, weight->shape);
    if (bytes == 0 || bytes > spanned_bytes(*weight))
      return 0;  // Scaling would expand a broadcast weight to its full size.
    if (groups < 1 || weight->shape[0] % groups != 0) return 0;
    const Index outputs = layer.is("ConvTranspose") ? weight->shape[1] * groups : weight->shape[0];
    if (layer.operand(bias_operand) == absent) return outputs;
    const Tensor* bias = network_.constant(layer.operand(bias_operand));
    return bias != nullptr && bias->type == weight->type && bias->shape == Dims{outputs} ? outputs
                                                                                         : 0;
  }

  void start_chain(Node& layer, Index outputs) {
    const Tensor& weight = *network_.constant(layer.operands[1]);
    const auto key = std::tuple(layer.operands[1], layer.is("ConvTranspose"), outputs);
    Filters& filters = filters_.try_emplace(key, layer, weight, outputs).first->second;
    Affine alone = {&layer, Reals(outputs, 1), std::nullopt};
    if (const Tensor* bias = network_.constant(layer.operand(bias_operand)))
      alone.bias = bias->reals();
    chain_ending_in_[&layer] = chains_.size();
    chains_.push_back({&layer, weight, &filters, {std::move(alone)}});
  }

  bool add_arithmetic(const Chain& chain, Affine& affine, const Node& node, int operand) const {
    const int rank = chain.layer->is("Linear") ? 1 : chain.weight.shape.size();
    const auto vector = per_output_vector(network_.constant(operand), chain.weight.type, rank,
                                          std::min(rank - 1, 1), std::ssize(affine.gain));
    if (!vector) return false;
    const Reals values = vector->reals();
    const auto is_large = [](double value) { return std::abs(value) > most_shift; };
    if ((node.is("Add") || node.is("Sub")) && std::ranges::any_of(values, is_large)) return false;
    return apply(chain, affine, node.op->name, values);
  }

  bool add_norm(const Chain& chain, Affine& affine, const Node& norm) const {
    if (chain.layer->is("Linear")) return false;
    std::vector<Tensor> given;  // They are the gain, shift, mean and variance.
    for (const int value : std::span(norm.operands).subspan(1)) {
      const Tensor* tensor = network_.constant(value);
      if (tensor == nullptr || tensor->shape != Dims{std::ssize(affine.gain)}) return false;
      given.push_back(converted(*tensor, chain.weight.type));
    }
    const Tensor epsilon = Tensor::scalar(norm.real("epsilon", 1e-5), chain.weight.type);
    const Tensor gain =
        evaluate("Div", {given[0], evaluate("Sqrt", {evaluate("Add", {given[3], epsilon})})});
    return apply(chain, affine, "Sub", given[2].reals()) &&
           apply(chain, affine, "Mul", gain.reals()) &&
           apply(chain, affine, "Add", given[1].reals());
  }

  /// Extends `affine` by op(result, operand). Returns false if the layer cannot give that.
  static bool apply(const Chain& chain, Affine& affine, std::string_view op, const Reals& operand) {
    // The sum of the products takes at most half of the range, and the bias may take a quarter.
    const double most_bias = chain.weight.type == DType::float32
                                 ? std::numeric_limits<float>::max() / 4
                                 : std::numeric_limits<double>::max() / 4;
    const bool scales = op == "Mul" || op == "Div";
    if (!scales && !affine.bias) affine.bias.emplace(operand.size());
    for (std::size_t at = 0; at < operand.size(); ++at) {
      const auto step = [&, by = operand[at]](double x) {
        return op == "Mul" ? x * by : op == "Div" ? x / by : op == "Add" ? x + by : x - by;
      };
      if (scales) {
        const double gain = step(affine.gain[at]);
        const bool vanishes = gain == 0 && affine.gain[at] != 0 && step(1) != 0;
        if (vanishes || !chain.filters->may_scale(static_cast<Index>(at), gain)) return false;
        affine.gain[at] = gain;
      }
      if (!affine.bias) continue;
      double& bias = (*affine.bias)[at];
      if (!(std::abs(bias) <= most_bias && std::abs(step(bias)) <= most_bias)) return false;
      bias = step(bias);
    }
    return true;
  }

  void rewrite(const Chain& chain, Variant& variant) {
    const Affine& all = chain.links.back();
    std::vector<int>& operands = chain.layer->operands;
    if (all.scales()) {
      if (variant.weight == absent)
        variant.weight = network_.add_constant(chain.filters->scaled(all.gain));
      operands[1] = variant.weight;
    }
    if (all.bias) {
      const Tensor bias(all.bias->data(), DType::float64, {std::ssize(*all.bias)});
      operands.resize(bias_operand + 1);
      operands[bias_operand] = network_.add_constant(converted(bias, chain.weight.type));
    }
    for (std::size_t at = 1; at < chain.links.size(); ++at)
      uses_.absorb(*chain.links[at - 1].last, *chain.links[at].last);
  }

  Network& network_;
  Uses uses_;
  std::map<std::tuple<int, bool, Index>, Filters> filters_;
  std::vector<Chain> chains_;
  std::map<const Node*, std::size_t> chain_ending_in_;
};

}  // namespace

void fold_batch_norms(Network& network) {
  BatchNormFolder folder(network);
  for (Node& node : network.nodes) folder.follow(node);
  folder.fold();
  network.prune();
}

}  // namespace faltung::graph
