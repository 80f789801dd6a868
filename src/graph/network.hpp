// A network as the passes see it: nodes in an order in which they can run, and numbered tensors.
#pragma once

#include <deque>
#include <set>
#include <utility>

#include "api/prepared.hpp"
#include "faltung/conv.hpp"
#include "graph/elements.hpp"

namespace faltung::graph {

struct Operator;
class RandomSource;
struct SlidingWindow;

inline constexpr int absent = -1;

/// A graph's inputs, constants and results of nodes number at most so many. That bounds its depth
/// too.
inline constexpr std::size_t most_tensors = std::size_t{1} << 20;

/// These are the positions of the optional operands of a convolution or a product.
inline constexpr int bias_operand = 2;
inline constexpr int residual_operand = 3;
inline constexpr int scale_operand = 4;  ///< Only a Conv may have one, with a bias of its shape.

/// Bodies may nest so deeply. Running them recurses.
inline constexpr int most_nesting = 32;

/// What a layer on integers makes of its sums. The zero point of its input and its shift are
/// operands.
struct IntegerResult {
  DType result;
  Quantization numbers{};
};

/// The work of neighbouring nodes that a node has taken over.
struct Fused {
  std::shared_ptr<const Padding> padding{};  ///< This is added to the node's own padding.
  PaddingMode padding_mode = PaddingMode::zeros;
  Activation activation{};
  std::shared_ptr<const MaxPool> pool{};
  std::shared_ptr<const IntegerResult> integers{};  ///< Without it, such a layer gives int32.
};

/// Each new shape of the inputs copies all nodes, so a node is small, and shares what it can.
struct Node {
  const Operator* op = nullptr;  ///< The operator is null once the node is removed.
  std::string_view name;         ///< The name's text lies in Network::names.
  std::string label;             ///< It lists the operators that were fused into the node.
  std::vector<int> operands;
  std::vector<int> results;
  std::shared_ptr<const Attributes> attributes;
  std::shared_ptr<Prepared> layer{};  ///< It holds a constant weight, and its packed forms.
  std::shared_ptr<const SlidingWindow> window{};  ///< A convolution's attributes are parsed once.
  Fused fused{};
  std::shared_ptr<RandomSource> random{};  ///< Only an operator that varies has one.

  bool is(std::string_view operator_name) const;
  int operand(int number) const {
    return number < static_cast<int>(operands.size()) ? operands[number] : absent;
  }

  /// Turns the node into another operator, without attributes.
  void become(std::string_view operator_name, std::vector<int> new_operands);

  // Each of these reads an attribute, and throws ValueError if it is of another kind.
  Index integer(std::string_view key, Index otherwise) const;
  double real(std::string_view key, double otherwise) const;
  std::string_view word(std::string_view key, std::string_view otherwise) const;
  std::optional<Integers> integers(std::string_view key) const;
  std::vector<double> reals(std::string_view key) const;
  Words words(std::string_view key) const;
  const Tensor* tensor(std::string_view key) const;
  const Model& body(std::string_view key) const;
};

/// What is known of one tensor of the network. Its type and shape are set only if it is a constant,
/// or once the inputs' shapes are known. A constant that only Node::layer holds has no data.
struct ValueInfo {
  DType type = DType::float32;
  Dims shape{};
  std::shared_ptr<const Tensor> constant{};
};

struct Network {
  struct Input : Port {
    int value = absent;
  };
  struct Output {
    std::string_view name;  ///< The name's text lies in `names`.
    int value = absent;
    std::shared_ptr<const Port> declared{};  ///< It is null unless more than the name is known.
  };

  std::uint64_t serial = 0;  ///< It identifies the Graph that built the network.
  /// The names of the nodes and outputs live here, and copies of the network share them.
  std::shared_ptr<std::deque<std::string>> names;
  std::vector<ValueInfo> values;
  std::vector<Node> nodes;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  bool varies = false;  ///< It is set if some node, or one in a body, draws random numbers.
  int nesting = 0;      ///< The bodies of its nodes nest so deeply.
  std::set<std::string, std::less<>> input_names;
  std::set<std::string, std::less<>> output_names;

  /// Returns whether this is the body of a node in a file, whose inputs have no types. It may never
  /// run, so a fault in it shows only when it does.
  bool is_body() const { return !std::ranges::all_of(inputs, &Port::has_type); }

  int add_value();
  int add_constant(const Tensor& tensor);
  void set_constant(int value, const Tensor& tensor);

  /// Returns the value's tensor, or null if the value is absent or not constant.
  const Tensor* constant(int value) const {
    return value == absent ? nullptr : values[value].constant.get();
  }

  /// Returns the value's number if it is a constant without axes.
  std::optional<double> scalar(int value) const;

  /// Drops the nodes that are removed or that no output needs, and the constants that none reads.
  void prune();
};

/// Records which node writes each tensor, and how many operands read it.
class Uses {
 public:
  explicit Uses(Network& network);

  /// Returns the node that writes the value if only one operand reads it and it is not an output.
  /// Otherwise it returns null.
  Node* sole_producer(int value) const {
    return value != absent && value < std::ssize(counts_) && counts_[value] == 1 ? producers_[value]
                                                                                 : nullptr;
  }

  /// Returns the node that writes the value, or null for an input or a constant.
  const Node* producer(int value) const { return value == absent ? nullptr : producers_[value]; }

  bool is_used(int value) const { return counts_[value] > 0; }

  /// Returns the number of operands that read the value. An output counts as two.
  int count(int value) const { return counts_[value]; }

  /// Puts `producer` in the place of its reader, whose result it gives from now on.
  void absorb(Node& producer, Node& reader);

 private:
  std::vector<Node*> producers_;
  std::vector<int> counts_;
};

}  // namespace faltung::graph
