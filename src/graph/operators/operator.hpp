// An operator is one function that checks a node's operands, shapes its results and emits its
// steps.
#pragma once

#include "core/function_ref.hpp"
#include "core/text.hpp"
#include "graph/network.hpp"
#include "graph/steps/emit.hpp"

namespace faltung::graph {

/// An operand that decides a shape may have so many elements.
inline constexpr Index most_known_elements = 1 << 20;

/// What an operator's function sees of one node: its operands, its results and the emitter.
class Call {
 public:
  /// Finds memory for a tensor. It may choose another order than the one that is asked for.
  using Placer = FunctionRef<Slot(int value, DType, const Dims& shape, const Order&)>;

  /// `slots` holds the operands, and receives the results. Both are indexed by their values.
  Call(const Network& network, const Node& its_node, Emitter& its_emitter, std::vector<Slot>& slots,
       Placer place)
      : node(its_node), emitter(its_emitter), network_(network), slots_(slots), place_(place) {}

  /// Calls the operator's function. A ValueError or TypeError gets the node's name in front.
  void run();

  int operands() const { return static_cast<int>(node.operands.size()); }
  bool has(int operand) const { return node.operand(operand) != absent; }
  const Slot& operator[](int operand) const;

  /// Returns an operand that must be of float32 or float64, with at least so many axes.
  const Slot& reals(int operand, int least_rank = 0) const;

  /// Returns an operand that must hold integers.
  const Slot& indices(int operand) const;

  /// Returns an operand that must have exactly so many axes.
  const Slot& of_rank(int operand, int rank) const;

  /// Returns the type whose ONNX number is in the attribute.
  DType type_in(std::string_view attribute, DType otherwise) const;

  /// Throws TypeError unless the operands from `first` to before `end` have one type.
  void check_same_type(int first, int end) const;

  /// Returns the operand's tensor, or null unless it is constant. The operands that the operator
  /// lists as `known` always are.
  const Tensor* constant(int operand) const { return network_.constant(node.operand(operand)); }
  /// These return the elements of an operand that decides a shape. They throw ValueError unless it
  /// is a small constant.
  const Tensor& known(int operand) const;
  double known_number(int operand) const;
  Index known_integer(int operand) const;

  /// Returns the integers of the operand or, as earlier versions of ONNX have it, of the attribute.
  std::optional<Integers> list(int operand, std::string_view attribute = "") const;

  bool wants(int result) const { return result < static_cast<int>(node.results.size()); }
  Slot result(DType type, const Dims& shape, const Order& order, int number = 0);
  Slot result_like(const Slot& slot) { return result(slot.type, slot.shape, slot.order()); }

  /// Makes a temporary or a view the result, in this type.
  void give(const Slot& slot, DType type, int number = 0) {
    alias(cast_to(emitter, slot, type), number);
  }

  /// Makes a view the result.
  void alias(const Slot& view, int number = 0);

  const Node& node;
  Emitter& emitter;

 private:
  const Network& network_;
  std::vector<Slot>& slots_;
  Placer place_;
};

/// An operand of expand(): a slot, a constant, or nothing if it is left out.
using Operand = std::variant<std::monostate, Slot, Tensor>;

/// Emits the steps of another operator, and returns its result, which is a temporary or a view. So
/// an operator can be written as the specification defines it, in terms of others.
Slot expand(Emitter& emitter, std::string_view op, const std::vector<Operand>& operands,
            Attributes attributes = {}, std::shared_ptr<Prepared> layer = nullptr);

/// Returns a tensor of bool that tells where a comparison holds.
Slot compared(Emitter& emitter, Map comparison, const Slot& a, const Slot& b);

/// Returns the slot as float32 if it has one of the halves, which only some steps take.
Slot without_halves(Emitter& emitter, const Slot& slot);

/// Returns the shape with the axes from `first` to before `end` replaced by `sizes`.
Dims spliced(const Dims& shape, int first, int end, const Dims& sizes);

/// Returns the product of the sizes from `first` to before `end`.
Index size_of_axes(const Dims& shape, int first, int end);

/// Returns the numbers from 0 to before `count`, as int64 along `axis` of `rank`.
Slot positions(Emitter& emitter, Index count, int axis = 0, int rank = 1);

/// Returns a view of this shape if the strides allow one, and otherwise a copy.
Slot reshaped(Emitter& emitter, const Slot& slot, const Dims& shape);

/// Returns the number of an axis that may be counted from the end. Throws ValueError if it is out
/// of range.
int to_axis(Index axis, int rank);

/// Applies to_axis() to each axis. Throws ValueError if one repeats.
std::vector<int> to_axes(const Integers& axes, int rank);

/// Returns the value. Throws ValueError if it is below `least`, or so large that sums and products
/// could overflow.
Index bounded(Index value, std::string_view what, Index least);

/// Returns the largest finite number of a floating-point type. For an integer type it returns a
/// number beyond all integers, which converts to the type's largest.
double largest_finite(DType type);

inline constexpr int any_number = 1 << 20;

class EagerCall;

struct Operator {
  std::string_view name;
  void (*lower)(Call&);  ///< It is null for an eager operator.
  int least_operands = 1;
  int most_operands = 1;
  /// The attributes are listed as words such as `axis`, or `mode=DCR|CRD` where only some values
  /// will do.
  std::string_view attributes{};
  unsigned known = 0;  ///< It has a bit for each operand whose elements decide a shape.
  int most_results = 1;
  bool varies = false;  ///< Each run draws other numbers, so the results are never constant.

  /// An eager operator computes its results from its operands' elements; see eager.hpp.
  void (*compute)(EagerCall&) = nullptr;

  bool is_eager() const { return compute != nullptr; }
  bool needs_known(int operand) const { return operand < 8 && (known >> operand & 1) != 0; }
  bool reads_elements_of(int operand) const {
    if (name == "CastLike") return operand == 0;
    return name != "Shape" && name != "Size" && !name.ends_with("Like");
  }
};

using Operators = std::span<const Operator>;

/// Returns the operators of all files that table.cpp lists.
std::span<const Operator* const> all_operators();

/// Returns the operator with this name, or null if there is none.
const Operator* find_operator(std::string_view name);

/// No graph can name this operator. It gives the gain and the shift of a batch norm whose work a
/// convolution's output stage has taken over.
extern const Operator batch_norm_coefficients_operator;

/// Nor can a graph name these, which find_attention(), find_norms() and fuse_quantized() put in the
/// place of several nodes.
extern const Operator fused_attention_operator;
extern const Operator fused_norm_operator;
extern const Operator combined_bytes_operator;

/// Returns the node's activation, if it is one that convolutions and products can fuse.
std::optional<Activation> activation_of(const Network& network, const Node& node);

/// Returns the pool of a MaxPool node, if a convolution with that many spatial axes can fuse it.
std::optional<MaxPool> fusable_pool(const Node& node, int rank);

/// Returns the padding before and after each axis, for a Pad node whose operands are known.
std::pair<Dims, Dims> pads_of(const Network& network, const Node& node, int rank);

/// Lists all that keeps such a node from being added, as in "Resize's mode=area". The list is empty
/// if nothing does.
std::vector<std::string> missing(std::string_view op, int results, const Attributes& attributes);

}  // namespace faltung::graph
