// Checks the operands of a layer on integers, and brings them into the form that plans read.
#include "graph/operators/integer_layer.hpp"

namespace faltung::graph {

Slot centred_weight(Emitter& emitter, const Node& node, const Slot& weight, const Slot& zero) {
  if (zero.type != weight.type) {
    fail<TypeError>("its weight is ", name_of(weight.type), " but the weight's zero point ",
                    name_of(zero.type));
  }
  Slot spread = zero.count() == 1 ? zero.split({}) : zero;
  if (spread.rank() == 1 && !node.is("MatMulInteger") && weight.rank() > 2) {
    const int axis = node.is("ConvInteger") ? 0 : 1;
    spread = zero.split(spliced(ones(weight.rank()), axis, axis + 1, zero.shape));
  }
  const Slot centred = emitter.temporary(DType::int16, weight.shape, weight.order());
  copy(emitter, centred, weight);
  map(emitter, centred, Map::subtract, {centred, cast_to(emitter, spread, DType::int16)});
  return centred;
}

IntegerLayer::IntegerLayer(Call& call) : call_(call), weight_(call[1]) {
  // Only a layer's weight of 16 bits has had its range checked.
  if (!is_byte(call[0].type) ||
      !(is_byte(weight_.type) || (weight_.type == DType::int16 && call.node.layer))) {
    fail<TypeError>("it takes uint8 or int8, not ", name_of(call[0].type), " and ",
                    name_of(weight_.type));
  }
  if (call.has(input_zero_operand)) {
    const Slot& zero = call[input_zero_operand];
    if (zero.type != call[0].type || zero.count() != 1)
      fail("its input's zero point must be one number of ", name_of(call[0].type));
  }
  if (call.has(integer_bias_operand) && call[integer_bias_operand].type != DType::int32)
    fail<TypeError>("its bias must be int32, not ", name_of(call[integer_bias_operand].type));
  if (call.has(weight_zero_operand)) {
    weight_ = centred_weight(call.emitter, call.node, weight_, call[weight_zero_operand]);
  } else if (weight_.type == DType::uint8) {
    weight_ = arranged(call.emitter, weight_, DType::int16, weight_.order());
  }
  const Fused& fused = call.node.fused;
  types_ = {weight_.type, fused.integers ? fused.integers->result : DType::int32, fused.activation};
}

std::optional<View> IntegerLayer::plain_residual() const {
  if (!call_.has(integer_residual_operand)) return std::nullopt;
  const Slot& residual = call_[integer_residual_operand];
  return View(nullptr, DType::int32, residual.shape, residual.strides);
}

Bias IntegerLayer::plain_bias(Index outputs) const {
  if (!call_.has(integer_bias_operand) && types_.result == DType::int32) return {};
  return View(nullptr, DType::int32, {outputs}, {1});
}

StepInputs IntegerLayer::inputs(Index outputs, double largest) const {
  Emitter& emitter = call_.emitter;
  const auto filled = [&]<class T>(T value) {
    return emitter.table(type_of<T>(), {outputs},
                         [&](void* data) { std::fill_n(static_cast<T*>(data), outputs, value); });
  };
  const auto vector = [&](int operand) {
    if (!call_.has(operand)) return Slot{};
    const Slot& given = call_[operand];
    return arranged(emitter, given.split({given.count()}).broadcast({outputs}), given.type, {0});
  };
  const auto place = [&](int operand) {
    return call_.has(operand) ? call_[operand].place : Place{};
  };
  Slot bias = vector(integer_bias_operand);
  Slot scale = vector(integer_scale_operand);
  Slot shift = vector(integer_shift_operand);
  const bool is_real = types_.result != DType::int32;
  if (is_real && scale.place.buffer < 0) scale = filled(1.F);

  if (const Tensor* given = call_.constant(integer_bias_operand)) {
    const View values(given->data, given->type, given->shape, given->strides);
    if (!is_real) check_sums(largest, values);
    // A quantizer gives a channel of tiny weights a huge bias, which must wait until the sum is
    // real.
    if (largest + largest_size(values) > INT32_MAX) {
      const Slot term = mapped(emitter, Map::multiply, {scale, std::exchange(bias, {})});
      shift = shift.place.buffer < 0 ? term : mapped(emitter, Map::add, {shift, term});
    }
  } else if (call_.has(integer_bias_operand)) {
    bias = checked_bias(emitter, bias, largest);
  }
  if (is_real && bias.place.buffer < 0) bias = filled(std::int32_t{0});
  return {call_[0].place,
          weight_.place,
          bias.place,
          place(integer_residual_operand),
          scale.place,
          shift.place,
          place(input_zero_operand)};
}

}  // namespace faltung::graph
