// Folds constants and infers shapes. Both come from running an operator's own code: dry for the
// shapes, and eagerly where its operands are constant.
#include "graph/constants.hpp"
#include "graph/operators/operator.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

/// A pass may write so many bytes of constants, plus a multiple of the weights' size. Further
/// constants are formed by each run, in memory that other tensors then reuse.
constexpr std::size_t most_growth_bytes = std::size_t{128} << 20;
constexpr std::size_t most_growth_per_weight_byte = 4;

/// Many nodes may derive the same tensor from a weight that they share, so results of this size or
/// more are searched for equal ones. Smaller ones are mostly sizes, and are not worth the search.
constexpr std::size_t least_shared_bytes = std::size_t{4} << 10;

class Evaluator {
 public:
  explicit Evaluator(Network& network) : network_(network), slots_(network.values.size()) {}

  bool is_constant(const Node& node, bool shapes) const {
    for (int at = 0; at < static_cast<int>(node.operands.size()); ++at) {
      if (node.operands[at] == absent || network_.constant(node.operands[at]) != nullptr) continue;
      if (!shapes || node.op->reads_elements_of(at)) return false;
    }
    return true;
  }

  /// Sets the types and shapes of the node's results. Returns the bytes that computing them would
  /// write.
  std::size_t infer(const Node& node) {
    Emitter emitter(Emitter::Mode::dry);
    run(node, emitter);
    for (const int value : node.results)
      network_.values[value] = {slots_[value].type, slots_[value].shape};
    return emitter.temporary_bytes;
  }

  void compute(Node& node) {
    Emitter emitter(Emitter::Mode::eager);
    run(node, emitter);
    for (const int value : node.results)
      network_.set_constant(value, emitter.tensor(slots_[value]));
    node.op = nullptr;
  }

  void fold(Node& node) {
    const std::size_t bytes = infer(node);
    if (!has_room_for(bytes)) return;
    compute(node);
    computed_.insert(node.results.begin(), node.results.end());
    if (bytes < least_shared_bytes || !share_results(node)) written_ += bytes;
  }

 private:
  /// Most networks never use up the fixed allowance, so their weights are not even counted.
  bool has_room_for(std::size_t bytes) {
    if (written_ + bytes <= most_growth_bytes) return true;
    if (!weight_bytes_) {
      weight_bytes_ = 0;
      for (std::size_t value = 0; value < slots_.size(); ++value) {
        const Tensor* weight = network_.constant(static_cast<int>(value));
        if (weight != nullptr && !computed_.contains(value))
          *weight_bytes_ += spanned_bytes(*weight);
      }
    }
    return written_ + bytes <= most_growth_bytes + most_growth_per_weight_byte * *weight_bytes_;
  }

  /// Replaces results by equal ones that were computed before. Returns whether all were.
  bool share_results(const Node& node) {
    bool all_known = true;
    for (const int value : node.results) {
      const auto [known, is_new] = results_.insert(*network_.constant(value));
      network_.set_constant(value, *known);
      all_known = all_known && !is_new;
    }
    return all_known;
  }

  void run(const Node& node, Emitter& emitter) {
    for (const int value : node.operands) {
      if (value == absent) continue;
      const ValueInfo& info = network_.values[value];
      slots_[value] = info.constant
                          ? emitter.constant(*info.constant)
                          : emitter.add({}, info.type, info.shape, dense_strides(info.shape));
    }
    const auto place = [&](int /*value*/, DType type, const Dims& shape, const Order& order) {
      return emitter.temporary(type, shape, order);
    };
    Call(network_, node, emitter, slots_, place).run();
  }

  Network& network_;
  std::vector<Slot> slots_;
  std::size_t written_ = 0;
  std::set<std::size_t> computed_;
  std::optional<std::size_t> weight_bytes_;
  std::set<Tensor, ByContents> results_;
};

}  // namespace

void fold_constants(Network& network) {
  Evaluator evaluator(network);
  for (Node& node : network.nodes) {
    if (evaluator.is_constant(node, false)) evaluator.fold(node);
  }
  network.prune();
}

void infer_shapes(Network& network) {
  Evaluator evaluator(network);
  for (Node& node : network.nodes) {
    if (evaluator.is_constant(node, true)) {
      evaluator.fold(node);
    } else {
      evaluator.infer(node);
    }
  }
  network.prune();
}

Tensor evaluate(std::string_view op, const std::vector<Tensor>& operands, Attributes attributes) {
  Network network;
  Node node = {find_operator(op),     "",
               std::string(op),       {},
               {network.add_value()}, std::make_shared<Attributes>(std::move(attributes))};
  for (const Tensor& operand : operands) node.operands.push_back(network.add_constant(operand));
  Evaluator(network).compute(node);
  return *network.constant(0);
}

}  // namespace faltung::graph
