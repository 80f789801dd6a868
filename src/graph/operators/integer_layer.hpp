// What ConvInteger, ConvTransposeInteger and MatMulInteger share: their operands, and the output
// stage that fuse_quantized() has given them.
#pragma once

#include "api/integers.hpp"
#include "graph/operators/planned.hpp"

namespace faltung::graph {

/// The operands after the input and the weight. No graph can give those after the bias.
enum IntegerOperand : std::uint8_t {
  input_zero_operand = 2,
  weight_zero_operand,
  integer_bias_operand,
  integer_residual_operand,
  integer_scale_operand,
  integer_shift_operand,
};

inline bool is_integer_layer(const Node& node) {
  return node.is("ConvInteger") || node.is("ConvTransposeInteger") || node.is("MatMulInteger");
}

/// Returns the node's weight less its zero point, as int16.
Slot centred_weight(Emitter& emitter, const Node& node, const Slot& weight, const Slot& zero);

class IntegerLayer {
 public:
  explicit IntegerLayer(Call& call);

  DType result_type() const { return types_.result; }

  /// These return what a plain call with the same layout would be given. Only the bias's presence
  /// counts.
  View plain_weight() const { return {nullptr, DType::int8, weight_.shape, weight_.strides}; }
  std::optional<View> plain_residual() const;
  Bias plain_bias(Index outputs) const;

  /// describe(prepared) gives the canonical problem of the plain call.
  template <class Describe>
  void emit(const Slot& to, Index outputs, const Describe& describe) {
    if (call_.has(integer_bias_operand) && call_[integer_bias_operand].shape != Dims{outputs})
      fail("its bias has the shape ", call_[integer_bias_operand].shape, ", and not ",
           Dims{outputs});
    const double largest = largest_sum(types_.of(describe(false)), call_.has(input_zero_operand));
    check_sums(largest);
    if (call_.emitter.skips(to)) return;
    emit_planned(call_, to, inputs(outputs, largest),
                 [&](bool prepared) { return types_.of(describe(prepared)); });
  }

 private:
  StepInputs inputs(Index outputs, double largest) const;

  Call& call_;
  Slot weight_;
  IntegerTypes types_;
};

}  // namespace faltung::graph
