// Gives each layer with a constant weight its Prepared. The nodes that read one weight in one way
// share a Prepared, and thus its packed forms. A large weight is then left to its layers, so that
// it is freed once they have packed it.
#include "graph/constants.hpp"
#include "graph/operators/integer_layer.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

/// Returns the node's weight, or null unless the node is a layer whose weight is constant.
const Tensor* weight_of(const Network& network, const Node& node) {
  const bool is_layer = node.is("Conv") || node.is("ConvTranspose") || node.is("Linear");
  const Tensor* weight = network.constant(node.operand(1));
  if (weight != nullptr && is_integer_layer(node)) {
    const bool is_centred = node.operand(weight_zero_operand) == absent &&
                            (weight->type == DType::int8 || weight->type == DType::int16);
    return is_centred && (!node.is("MatMulInteger") || weight->shape.size() == 2) ? weight
                                                                                  : nullptr;
  }
  if (weight == nullptr || !is_float(weight->type)) return nullptr;
  // A recurrent layer reads the weights of its directions as one matrix.
  const bool recurs = node.is("RNN") || node.is("GRU") || node.is("LSTM");
  return is_layer || (recurs && is_dense(*weight)) ? weight : nullptr;
}

/// Returns a key for the attributes on which a packed form may depend although its name does not
/// say so.
std::string geometry_of(const Node& node) {
  std::string geometry(node.op->name);
  for (const auto& [key, attribute] : *node.attributes) {
    const bool defaults_to_one = key == "group" || key == "strides" || key == "dilations";
    if (!defaults_to_one && (key == "kernel_shape" || !node.op->name.starts_with("ConvTranspose")))
      continue;
    if (const auto* word = std::get_if<std::string>(&attribute)) geometry += ' ' + *word;
    Integers numbers;
    if (const auto* one = std::get_if<Index>(&attribute)) numbers = {*one};
    if (const auto* several = std::get_if<Integers>(&attribute)) numbers = *several;
    if (std::ranges::count(numbers, defaults_to_one ? 1 : 0) == std::ssize(numbers)) continue;
    geometry += ' ' + key;
    for (const Index number : numbers) geometry += concat(' ', number);
  }
  return geometry;
}

/// A weight that may be too large to keep packed is quickest to transform with its channels last.
void arrange_large_weights(Network& network) {
  std::map<int, int> arranged_as;
  for (Node& node : network.nodes) {
    const Tensor* weight = weight_of(network, node);
    if (weight == nullptr || !node.is("Conv") || weight->shape.size() <= 2 ||
        spanned_bytes(*weight) <= most_packed_bytes / 2) {
      continue;
    }
    const auto [known, is_new] = arranged_as.try_emplace(node.operands[1]);
    if (is_new) {
      Emitter now(Emitter::Mode::eager);
      const Order order = with_innermost(plain_order(weight->shape.size()), 1);
      known->second = network.add_constant(
          now.tensor(arranged(now, now.constant(*weight), weight->type, order)));
    }
    node.operands[1] = known->second;
  }
}

/// Returns whether a layer may release the weight. A small one is not worth unpacking.
bool may_release(const Tensor& weight) {
  constexpr std::size_t least_bytes = 128 << 10;
  const std::size_t bytes = count_bytes(weight.type, weight.shape);
  return bytes >= least_bytes && bytes == spanned_bytes(weight) &&
         std::ranges::min(weight.strides) >= 0;
}

/// Takes the elements out of the constants that only layers read.
void leave_to_layers(Network& network) {
  const Uses uses(network);
  std::map<int, int> layers_reading;
  for (const Node& node : network.nodes) {
    if (node.layer) ++layers_reading[node.operands[1]];
  }
  for (const auto& [value, layers] : layers_reading) {
    Tensor weight = *network.constant(value);
    if (layers < uses.count(value) || !may_release(weight)) continue;
    weight.data = nullptr;
    weight.owner.reset();
    network.set_constant(value, weight);
  }
}

}  // namespace

void prepare_weights(Network& network, std::span<const Network> donors) {
  arrange_large_weights(network);
  std::map<Tensor, std::map<std::string, std::shared_ptr<Prepared>>, ByContents> layers;
  for (const Network& donor : donors) {
    for (const Node& node : donor.nodes) {
      if (node.layer) layers[*weight_of(donor, node)][geometry_of(node)] = node.layer;
    }
  }
  for (Node& node : network.nodes) {
    if (weight_of(network, node) == nullptr) continue;
    auto& [weight, by_geometry] = *layers.try_emplace(*weight_of(network, node)).first;
    network.set_constant(node.operands[1], weight);
    std::shared_ptr<Prepared>& layer = by_geometry[geometry_of(node)];
    if (!layer)
      layer = std::make_shared<Prepared>(
          OwnedView{{weight.data, weight.type, weight.shape, weight.strides}, weight.owner},
          may_release(weight));
    node.layer = layer;
  }
  network.prune();
  leave_to_layers(network);
}

Network with_weights(Network network) {
  for (const Node& node : network.nodes) {
    if (node.layer && !network.constant(node.operands[1])->owner)
      network.set_constant(node.operands[1], as_tensor(node.layer->weight()));
  }
  return network;
}

}  // namespace faltung::graph
