// Folds constants and infers shapes. Both come from running an operator's own code: dry for the
// shapes, and eagerly where its operands are constant.
#include "graph/constants.hpp"
#include "graph/operators/eager.hpp"
#include "graph/passes/passes.hpp"
#include "graph/runner.hpp"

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
    if (node.op->varies || node.op->is_eager()) return false;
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
    inferred_bytes_ += emitter.temporary_bytes;
    return emitter.temporary_bytes;
  }

  std::size_t inferred_bytes() const { return inferred_bytes_; }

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
  std::size_t inferred_bytes_ = 0;
  std::size_t written_ = 0;
  std::set<std::size_t> computed_;
  std::optional<std::size_t> weight_bytes_;
  std::set<Tensor, ByContents> results_;
};

bool varies(const Node& node) {
  if (node.op->varies) return true;
  return std::ranges::any_of(*node.attributes, [](const auto& entry) {
    const auto* body = std::get_if<Model>(&entry.second);
    return body != nullptr && Runner::of(*body).network().varies;
  });
}

/// Some exporters compute a constant, such as a list of indices, with a loop over sequences.
class EagerFolder {
 public:
  explicit EagerFolder(Network& network) : network_(network) {}

  void fold(Node& node) {
    const auto is_known = [&](int value) {
      return value == absent || network_.constant(value) != nullptr || others_.contains(value);
    };
    if (is_spent_ || varies(node) || !std::ranges::all_of(node.operands, is_known)) return;
    try {
      keep(node, EagerCall(node, operands_of(node), {.allowance = &allowance_}).compute());
    } catch (const Allowance::Spent&) {
      is_spent_ = true;
    }
  }

 private:
  std::vector<Item> operands_of(const Node& node) {
    std::vector<Item> operands;
    for (const int value : node.operands) {
      const Tensor* tensor = network_.constant(value);
      const Item& item = operands.emplace_back(tensor != nullptr ? *tensor : others_[value]);
      if (const auto* sequence = std::get_if<Sequence>(&item))
        allowance_.spend(sequence->size() * sizeof(Tensor));
    }
    return operands;
  }

  /// A constant is a tensor. So a node that gives anything else stays, in case a run needs it.
  void keep(Node& node, std::vector<Item> results) {
    bool stays = false;
    for (std::size_t at = 0; at < node.results.size(); ++at) {
      if (const auto* tensor = std::get_if<Tensor>(&results[at])) {
        network_.set_constant(std::exchange(node.results[at], network_.add_value()), *tensor);
      } else {
        others_[node.results[at]] = std::move(results[at]);
        stays = true;
      }
    }
    if (!stays) node.op = nullptr;
  }

  Network& network_;
  std::map<int, Item> others_;
  Allowance allowance_;
  bool is_spent_ = false;
};

}  // namespace

void fold_constants(Network& network, bool dequantizes) {
  network.varies = std::ranges::any_of(network.nodes, varies);
  Evaluator evaluator(network);
  EagerFolder eager_folder(network);
  for (Node& node : network.nodes) {
    if (!dequantizes && node.is("DequantizeLinear")) continue;
    try {
      if (node.op->is_eager()) eager_folder.fold(node);
      if (node.op != nullptr && evaluator.is_constant(node, false)) evaluator.fold(node);
    } catch (const std::invalid_argument&) {
      if (!network.is_body()) throw;
    }
  }
  network.prune();
}

std::size_t infer_shapes(Network& network) {
  Evaluator evaluator(network);
  for (Node& node : network.nodes) {
    if (evaluator.is_constant(node, true)) {
      evaluator.fold(node);
    } else {
      evaluator.infer(node);
    }
  }
  network.prune();
  return evaluator.inferred_bytes();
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
