// An eager operator computes its results at once, from its operands' elements. That suits those
// whose shapes depend on the elements, those that run bodies or handle sequences, and rare ones
// that are not worth a step. Each of them ends a stage.
#pragma once

#include "graph/item.hpp"
#include "graph/operators/operator.hpp"

namespace faltung::graph {

/// A dense tensor whose elements can be reached.
template <class T>
struct Elements {
  Tensor tensor;
  std::span<T> values;

  T& operator[](Index at) const { return values[at]; }
  Index size() const { return std::ssize(values); }
  Index size(int axis) const { return tensor.shape[axis]; }
};

/// What an eager operator's function sees of one node.
class EagerCall {
 public:
  EagerCall(const Node& its_node, std::vector<Item> its_operands, const Run& its_run)
      : node(its_node), operands(std::move(its_operands)), run(its_run) {}

  /// Calls the operator's function, and returns at least as many results as the node has. A
  /// ValueError or TypeError gets the node's name in front.
  std::vector<Item> compute() &&;

  bool has(int operand) const {
    return operand < std::ssize(operands) &&
           !std::holds_alternative<std::monostate>(operands[operand]);
  }
  const Tensor& operator[](int operand) const;
  Sequence& sequence(int operand);

  /// These return an operand that is one number.
  double real(int operand) const;
  Index integer(int operand) const;

  /// Returns the elements of a tensor in the type T, and copies them only if it must.
  template <class T>
  Elements<const T> read(const Tensor& tensor) const {
    const Tensor dense = as_dense(tensor, type_of<T>());
    return {dense, {static_cast<const T*>(dense.data), spanned_bytes(dense) / sizeof(T)}};
  }

  /// Does the same for an operand, which must have so many axes.
  template <class T>
  Elements<const T> read(int operand, int rank) const {
    if ((*this)[operand].shape.size() != rank) fail("operand ", operand, " needs ", rank, " axes");
    return read<T>((*this)[operand]);
  }

  /// Returns a new tensor of zeros.
  template <class T>
  Elements<T> make(const Dims& shape) const {
    const Tensor made = zeros(type_of<T>(), shape);
    return {made, {static_cast<T*>(const_cast<void*>(made.data)), spanned_bytes(made) / sizeof(T)}};
  }

  /// Returns the tensor itself if it is dense and of this type, and otherwise a copy that is.
  Tensor as_dense(const Tensor& tensor, DType type) const;

  /// Returns the result of an operator that is not eager.
  Tensor apply(std::string_view op, const std::vector<Tensor>& tensors,
               Attributes attributes = {}) const;

  /// A long loop calls this now and then, with the multiply-adds or the like that it is about to
  /// do. Throws Interrupted if the host asks for that.
  void pace(Index work = 0);

  const Node& node;
  std::vector<Item> operands;
  std::vector<Item> results;
  const Run& run;

 private:
  Tensor zeros(DType type, const Dims& shape) const;

  std::optional<Cancellation> cancellation_;
};

constexpr Operator eager(std::string_view name, void (*compute)(EagerCall&), int least_operands,
                         int most_operands, std::string_view attributes = "",
                         int most_results = 1) {
  return {name, nullptr,      least_operands, most_operands, attributes,
          0,    most_results, false,          compute};
}

}  // namespace faltung::graph
