// An operator: one function that checks a node's operands, names its results and emits its steps.
#pragma once

#include "core/function_ref.hpp"
#include "core/text.hpp"
#include "graph/network.hpp"
#include "graph/steps/emit.hpp"

namespace faltung::graph {

/// One node's turn. Whatever throws ValueError or TypeError meanwhile gets the node's name in
/// front.
class Call {
 public:
  /// Finds room for a tensor; the order is a wish.
  using Placer = FunctionRef<Slot(int value, DType, const Dims& shape, const Order&)>;

  /// `slots` has the operands, and gets the results.
  Call(const Network& network, const Node& its_node, Emitter& its_emitter, std::vector<Slot>& slots,
       Placer place)
      : node(its_node), emitter(its_emitter), network_(network), slots_(slots), place_(place) {}

  void run();

  int operands() const { return static_cast<int>(node.operands.size()); }
  bool has(int operand) const { return node.operand(operand) != absent; }
  const Slot& operator[](int operand) const;

  /// An operand that must be of float32 or float64, with at least so many axes.
  const Slot& reals(int operand, int least_rank = 0) const;

  /// Throws TypeError unless the operands from `first` to before `end` have one type.
  void check_same_type(int first, int end) const;

  /// Null unless the operand is constant, as those that the operator lists as `known` are.
  const Tensor* constant(int operand) const { return network_.constant(node.operand(operand)); }
  const Tensor& known(int operand) const;
  double known_number(int operand) const;

  /// From the operand or, as in earlier versions of ONNX, from the attribute.
  std::optional<Integers> list(int operand, std::string_view attribute = "") const;

  bool wants(int result) const { return result < static_cast<int>(node.results.size()); }
  Slot result(DType type, const Dims& shape, const Order& order, int number = 0);
  Slot result_like(const Slot& slot) { return result(slot.type, slot.shape, slot.order()); }

  /// Makes a view the result.
  void alias(const Slot& view, int number = 0);

  const Node& node;
  Emitter& emitter;

 private:
  const Network& network_;
  std::vector<Slot>& slots_;
  Placer place_;
};

/// From one that may count from the end. Throws ValueError if it is out of range.
int to_axis(Index axis, int rank);

/// Likewise, and none may repeat.
std::vector<int> to_axes(const Integers& axes, int rank);

/// Throws ValueError if it is below `least`, or so large that sums and products could overflow.
Index bounded(Index value, std::string_view what, Index least);

/// Of a floating-point type. It is beyond all integers, so it converts to the largest of
/// those.
double largest_finite(DType type);

inline constexpr int any_number = 1 << 20;

struct Operator {
  std::string_view name;
  void (*lower)(Call&);
  int least_operands = 1;
  int most_operands = 1;
  /// Words such as `axis`, or `mode=DCR|CRD` where only some values will do.
  std::string_view attributes{};
  unsigned known = 0;  ///< A bit for each operand whose elements decide a shape.
  int most_results = 1;

  bool needs_known(int operand) const { return operand < 8 && (known >> operand & 1) != 0; }
  bool reads_elements_of(int operand) const {
    return !(name == "Shape" || name == "Size" || (name == "CastLike" && operand == 1));
  }
};

using Operators = std::span<const Operator>;

/// Returns the operators of all files that table.cpp lists.
std::span<const Operator* const> all_operators();

/// Null if there is none.
const Operator* find_operator(std::string_view name);

/// No graph can name this operator. It gives the gain and the shift of a batch norm whose work a
/// convolution's output stage has taken over.
extern const Operator batch_norm_coefficients_operator;

/// What the node does, if that is one of the activations that convolutions and products fuse.
std::optional<Activation> activation_of(const Network& network, const Node& node);

/// The pooling of a MaxPool node, if a convolution with that many spatial axes can fuse it.
std::optional<MaxPool> fusable_pool(const Node& node, int rank);

/// Before and after each axis, for a Pad node whose operands are known.
std::pair<Dims, Dims> pads_of(const Network& network, const Node& node, int rank);

/// All that keeps such a node from being added, as in "Resize's mode=area". Empty if nothing does.
std::vector<std::string> missing(std::string_view op, int results, const Attributes& attributes);

}  // namespace faltung::graph
