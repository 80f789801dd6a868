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

#include "faltung/tensor.hpp"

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

using Integers = std::vector<Index>;
using Attribute = std::variant<Index, double, std::string, Integers, Tensor>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// The description of one of a model's inputs.
struct Port {
  std::string name;
  ElementType type = ElementType::float32;
  std::optional<Dims> shape;  ///< The shape is absent if even the rank is free.
};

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

  std::vector<Port> inputs() const;
  std::vector<std::string> outputs() const;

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

  /// Adds a constant, whose elements are copied.
  Value constant(const Tensor& tensor);

  /// Adds a node with one result, or with `results`. Its name appears in errors and profiles.
  Value add(std::string_view op, const std::vector<Value>& operands, Attributes attributes = {},
            const std::string& name = "");
  std::vector<Value> add_many(std::string_view op, int results, const std::vector<Value>& operands,
                              Attributes attributes = {}, const std::string& name = "");

  void output(const std::string& name, Value value);

  /// Returns a model of the graph. The graph stays as it is, and the model does not need it.
  Model compile() const;

  static std::vector<std::string_view> operators();

 private:
  graph::Network& network() const;
  void check(Value value, std::string_view role) const;

  std::unique_ptr<graph::Network> network_;
};

}  // namespace faltung
