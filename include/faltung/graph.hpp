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

/// In an input's shape, a size that each call chooses. A call must keep to all other sizes.
inline constexpr Index any_size = -1;

/// No tensor of a network may be larger.
inline constexpr std::size_t max_tensor_bytes = std::size_t{16} << 30;

/// A tensor of one graph. The default stands for an optional operand that is left out.
struct Value {
  int number = -1;
  std::uint64_t owner = 0;  ///< Tells one graph's from another's.
};

using Integers = std::vector<Index>;
using Attribute = std::variant<Index, double, std::string, Integers, Tensor>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Port {
  std::string name;
  ElementType type = ElementType::float32;
  std::optional<Dims> shape;  ///< None if even its rank is free.
};

/// What a run spent on one node, and on those that were fused into it.
struct StepProfile {
  std::string name;
  std::string operators;  ///< As in "Conv+Add+Relu".
  std::string algorithm;  ///< Of a convolution or product, as is
  std::string problem;    ///< its line. Both are empty for other steps.
  Dims shape;             ///< Of its result.
  double flops = 0;       ///< By the definition of a convolution or product.
  double start = 0;       ///< In seconds since the run began.
  double seconds = 0;
};

struct Profile {
  std::vector<StepProfile> steps;
  std::size_t arena_bytes = 0;  ///< That hold all tensors between the inputs and the outputs.
};

/// Any number of threads may call it. Copies share their state. Once it is moved from, its
/// functions throw ValueError.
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

/// Each function throws ValueError, and changes nothing, if it cannot take its arguments.
class Graph {
 public:
  Graph();
  ~Graph();

  /// Its values move with it. What is left throws ValueError until it is assigned to.
  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;

  Value input(const std::string& name, ElementType type, const std::optional<Dims>& shape = {});

  /// Copies the elements.
  Value constant(const Tensor& tensor);

  /// Adds a node with one result, or with `results`. Its name appears in errors and profiles.
  Value add(std::string_view op, const std::vector<Value>& operands, Attributes attributes = {},
            const std::string& name = "");
  std::vector<Value> add_many(std::string_view op, int results, const std::vector<Value>& operands,
                              Attributes attributes = {}, const std::string& name = "");

  void output(const std::string& name, Value value);

  /// The graph stays as it is, and the model does not need it.
  Model compile() const;

  static std::vector<std::string_view> operators();

 private:
  graph::Network& network() const;
  void check(Value value, std::string_view role) const;

  std::unique_ptr<graph::Network> network_;
};

}  // namespace faltung
