// Whole networks. The operators have the names, operands, attributes and meaning of ONNX's.
//
//   Graph net;
//   const Value x = net.input("image", ElementType::float32, Dims{1, 3, any_size, any_size});
//   const Value y = net.add("Conv", {x, net.constant(w)}, {{"strides", Integers{2, 2}}});
//   net.output("maps", net.add("Relu", {y}));
//   const Tensor maps = net.compile()({image})[0];
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "faltung/stream.hpp"

namespace faltung {

namespace graph {
struct Network;
class Runner;
}  // namespace graph

/// In an input's shape, this marks a size that each call chooses. A call must keep to all other
/// sizes.
inline constexpr Index any_size = -1;

/// No tensor of a network may be larger.
inline constexpr std::size_t max_tensor_bytes = std::size_t{16} << 30;

/// A tensor of one graph. The default stands for an optional operand that is left out.
struct Value {
  int number = -1;
  std::uint64_t owner = 0;  ///< This identifies the graph that the value belongs to.
};

/// The description of one of a model's inputs or outputs.
struct Port {
  std::string name;
  ElementType type = ElementType::float32;
  std::optional<Dims> shape;  ///< The shape is absent if even the rank is free.

  /// It is empty, or has an entry for each axis: the name of a free size, or an empty string.
  std::vector<std::string> axis_names{};

  /// If this is false, `type` means nothing. Such an input takes any type.
  bool has_type = true;
};

/// Shapes for the inputs with these names. A size may be any_size.
using Shapes = std::map<std::string, Dims, std::less<>>;

/// The time that a run spent on one node, and on the nodes that were fused into it.
struct StepProfile {
  std::string name;
  std::string operators;  ///< The fused operators are joined, as in "Conv+Add+Relu".
  std::string algorithm;  ///< Only a convolution or a product has an algorithm.
  std::string problem;    ///< The problem line of a convolution or product; else empty.
  Dims shape;             ///< The shape of the step's result.
  double flops = 0;       ///< The operations that a convolution or product takes by definition.
  double start = 0;       ///< The step began so many seconds after the run did.
  double seconds = 0;
};

struct Profile {
  std::vector<StepProfile> steps;
  std::size_t arena_bytes = 0;  ///< The arena holds all tensors between the inputs and the outputs.
};

/// A compiled network. Any number of threads may call it, and copies share their state. Once it is
/// moved from, its functions throw ValueError.
class Model {
 public:
  /// Takes the inputs in order, with any strides, and returns new dense outputs. Throws ValueError,
  /// which names the node, if their sizes do not suit the network.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;

  /// Runs once, and times each step.
  Profile profile(const std::vector<Tensor>& inputs) const;

  /// Returns a stream along this axis of the inputs. Throws ValueError, which names the node, if
  /// one needs the whole signal.
  Stream stream(int axis = -1) const;

  std::vector<Port> inputs() const;
  std::vector<std::string> outputs() const;

  /// Returns what the file or the graph declares about the outputs. Nothing checks that.
  std::vector<Port> declared_outputs() const;

  /// Returns a model whose inputs declare these shapes, and that shares this one's weights. The
  /// caller vouches that none of the old sizes is built into the nodes.
  Model with_shapes(const Shapes& shapes) const;

  /// Returns the size of its constants, of their packed forms, and of the memory that it keeps for
  /// later runs.
  std::size_t held_bytes() const;

 private:
  friend class Graph;
  friend class graph::Runner;
  explicit Model(std::shared_ptr<graph::Runner> runner) : runner_(std::move(runner)) {}

  graph::Runner& runner() const;

  std::shared_ptr<graph::Runner> runner_;
};

using Integers = std::vector<Index>;
using Words = std::vector<std::string>;

/// A list of real numbers is given as a Tensor, and the body of an If or a Loop as a Model.
using Attribute = std::variant<Index, double, std::string, Integers, Tensor, Words, Model>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// A network that is being built. Each function throws ValueError, and changes nothing, if it
/// cannot take its arguments.
class Graph {
 public:
  Graph();
  ~Graph();

  /// A graph's values move with it. One that was moved from throws ValueError until it is assigned
  /// to.
  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;

  Value input(const std::string& name, ElementType type, const std::optional<Dims>& shape = {});
  Value input(const Port& port);

  /// Adds a constant, whose elements are copied.
  Value constant(const Tensor& tensor);

  /// Adds a constant without a copy. The tensor needs an owner, and its elements must never change.
  Value shared_constant(const Tensor& tensor);

  /// Adds a node with one result, or with `results`. Its name appears in errors and profiles.
  Value add(std::string_view op, const std::vector<Value>& operands, Attributes attributes = {},
            const std::string& name = "");
  std::vector<Value> add_many(std::string_view op, int results, const std::vector<Value>& operands,
                              Attributes attributes = {}, const std::string& name = "");

  void output(const std::string& name, Value value);
  void output(Value value, const Port& declared);

  /// Returns a model of the graph. The graph stays as it is, and the model does not need it.
  Model compile() const&;

  /// Uses the graph up, so that each weight that a pass replaces is freed at once.
  Model compile() &&;

  static std::vector<std::string_view> operators();

 private:
  graph::Network& network() const;
  void check(Value value, std::string_view role) const;

  std::unique_ptr<graph::Network> network_;
};

}  // namespace faltung
