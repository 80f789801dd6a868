// Defines the activations, and the arithmetic and comparisons that broadcast.
#include <limits>

#include "graph/operators/operator.hpp"

namespace faltung::graph {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Emits the node's last step. The result gets the layout of the first operand that has its whole
/// shape.
void finish(Call& call, Map function, const std::vector<Slot>& operands, DType type,
            Activation activation) {
  Dims shape;
  for (const Slot& operand : operands) shape = broadcast_shape(shape, operand.shape);
  const auto guide = std::ranges::find(operands, shape, &Slot::shape);
  const Order order = guide != operands.end() ? guide->order() : plain_order(shape.size());
  map(call.emitter, call.result(type, shape, order), function, operands, activation);
}

void finish(Call& call, Map function, const std::vector<Slot>& operands) {
  finish(call, function, operands, call[0].type, call.node.fused.activation);
}

template <Map Function>
void plain(Call& call) {
  call.check_same_type(0, call.operands());
  std::vector<Slot> operands(call.operands());
  for (int at = 0; at < call.operands(); ++at) operands[at] = call[at];
  finish(call, Function, operands);
}

/// Combines all operands but the last with `function`.
Slot all_but_last(Call& call, Map function) {
  call.check_same_type(0, call.operands());
  Slot so_far = call[0];
  for (int at = 1; at + 1 < call.operands(); ++at)
    so_far = mapped(call.emitter, function, {so_far, call[at]});
  return so_far;
}

template <Map Function>
void variadic(Call& call) {
  if (call.operands() == 1) return call.alias(call[0]);
  finish(call, Function, {all_but_last(call, Function), call[call.operands() - 1]});
}

Slot number(Call& call, double value) { return call.emitter.scalar(value, call[0].type); }

void mean_of_operands(Call& call) {
  if (call.operands() == 1) return call.alias(call[0]);
  const Slot sum =
      mapped(call.emitter, Map::add, {all_but_last(call, Map::add), call[call.operands() - 1]});
  finish(call, Map::divide, {sum, number(call, call.operands())});
}

template <Map Function, bool Exchanged = false>
void test(Call& call) {
  call.check_same_type(0, 2);
  finish(call, Function, {call[Exchanged ? 1 : 0], call[Exchanged ? 0 : 1]}, DType::boolean, {});
}

template <Map Function>
void logical(Call& call) {
  if (call[0].type != DType::boolean) fail<TypeError>("it takes bool, not ", name_of(call[0].type));
  test<Function>(call);
}

void logical_not(Call& call) { finish(call, Map::equal, {call[0], number(call, 0)}); }

void where(Call& call) {
  call.check_same_type(1, 3);
  finish(call, Map::select, {call[0], call[1], call[2]}, call[1].type, {});
}

void power(Call& call) {
  const bool is_number =
      call.constant(1) != nullptr && call[1].count() == 1 && call[1].rank() <= call[0].rank();
  if (is_number && call.known_number(1) == 2)
    return finish(call, Map::multiply, {call[0], call[0]});
  if (is_number && call.known_number(1) == 3) return finish(call, Map::cube, {call[0]});
  if (is_number && call.known_number(1) == 0.5 && is_float(call[0].type)) {
    // Unlike the square root, this power of minus infinity is infinite.
    const Slot is_lowest = mapped(call.emitter, Map::equal, {call[0], number(call, -infinity)});
    return finish(
        call, Map::sqrt,
        {mapped(call.emitter, Map::select, {is_lowest, number(call, infinity), call[0]})});
  }
  finish(call, Map::power, {call[0], call[1]});
}

void mod(Call& call) {
  call.node.integer("fmod", 0) != 0 ? plain<Map::remainder>(call) : plain<Map::modulo>(call);
}

/// A bound that is left out is the type's largest or lowest finite number.
void clip(Call& call) {
  call.check_same_type(0, 3);
  const auto bound = [&](int operand, double otherwise) {
    return call.has(operand) ? call[operand].split({}) : number(call, otherwise);
  };
  const double most = largest_finite(call[0].type);
  finish(call, Map::clip, {call[0], bound(1, -most), bound(2, most)});
}

template <Activation::Kind Kind>
void activation(Call& call) {
  if (Kind == Activation::relu && !is_float(call[0].type))
    return finish(call, Map::greatest, {call[0], number(call, 0)});
  finish(call, Map::identity, {call[0]}, call[0].type, {Kind, call.node.real("alpha", 0.01)});
}

void gelu(Call& call) {
  call.node.word("approximate", "none") == "tanh" ? plain<Map::tanh_gelu>(call)
                                                  : activation<Activation::gelu>(call);
}

void swish(Call& call) {
  const double alpha = call.node.real("alpha", 1);
  if (alpha == 1) return activation<Activation::silu>(call);
  const Slot gate = call.emitter.temporary_like(call[0]);
  map(call.emitter, gate, Map::multiply, {call[0], number(call, alpha)}, Activation::sigmoid);
  finish(call, Map::multiply, {call[0], gate});
}

void elu(Call& call) {
  const double alpha = call.node.real("alpha", 1);
  finish(call, Map::elu,
         {call[0], number(call, alpha), number(call, call.node.is("Celu") ? 1 / alpha : 1)});
}

void selu(Call& call) {
  const Slot alpha = number(call, call.node.real("alpha", 1.6732632423543772));
  finish(call, Map::multiply,
         {mapped(call.emitter, Map::elu, {call[0], alpha, number(call, 1)}),
          number(call, call.node.real("gamma", 1.0507009873554805))});
}

void hard_sigmoid(Call& call) {
  finish(call, Map::hard_sigmoid,
         {call[0], number(call, call.node.real("alpha", 0.2)),
          number(call, call.node.real("beta", 0.5))});
}

void thresholded_relu(Call& call) {
  finish(call, Map::threshold, {call[0], number(call, call.node.real("alpha", 1))});
}

void is_nan(Call& call) { finish(call, Map::unequal, {call[0], call[0]}, DType::boolean, {}); }

void is_infinite(Call& call) {
  const bool low = call.node.integer("detect_negative", 1) != 0;
  const bool high = call.node.integer("detect_positive", 1) != 0;
  const double sought = high  ? infinity
                        : low ? -infinity
                              : std::numeric_limits<double>::quiet_NaN();
  finish(call, low && high ? Map::equal_size : Map::equal,
         {call[0], call.emitter.scalar(sought, DType::float32)}, DType::boolean, {});
}

void bitwise_not(Call& call) {
  const Slot all_bits = call.emitter.constant(converted(Tensor::of({-1}), call[0].type)).split({});
  finish(call, Map::bit_xor, {call[0], all_bits});
}

void bit_shift(Call& call) {
  const std::string_view direction = call.node.word("direction", "");
  if (direction.empty()) fail("direction is missing");
  direction == "LEFT" ? plain<Map::shift_left>(call) : plain<Map::shift_right>(call);
}

void shrink(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot x = is_float(call[0].type) ? call[0] : cast_to(emitter, call[0], DType::float64);
  const auto given = [&](std::string_view key, double otherwise, double sign) {
    return emitter.scalar(sign * call.node.real(key, otherwise), x.type);
  };
  const Slot above =
      mapped(emitter, Map::select,
             {mapped(emitter, Map::less, {given("lambd", 0.5, 1), x}),
              mapped(emitter, Map::subtract, {x, given("bias", 0, 1)}), emitter.scalar(0, x.type)});
  finish(call, Map::select,
         {mapped(emitter, Map::less, {x, given("lambd", 0.5, -1)}),
          mapped(emitter, Map::add, {x, given("bias", 0, 1)}), above});
}

/// Multiplies the second operand by an activation of the first.
void gated_unit(Call& call) {
  call.check_same_type(0, 2);
  if (call[0].shape != call[1].shape) fail("its operands must have one shape");
  const Slot gate = expand(call.emitter, call.node.is("GeGLU") ? "Gelu" : "Swish", {call[0]},
                           *call.node.attributes);
  finish(call, Map::multiply, {gate, call[1]});
}

void reciprocal(Call& call) { finish(call, Map::divide, {number(call, 1), call[0]}); }

}  // namespace

std::optional<Activation> activation_of(const Network& network, const Node& node) {
  if (node.is("Relu")) return Activation::relu;
  if (node.is("Sigmoid")) return Activation::sigmoid;
  if (node.is("Tanh")) return Activation::tanh;
  if (node.is("HardSwish")) return Activation::hardswish;
  if (node.is("LeakyRelu")) return Activation(Activation::leaky_relu, node.real("alpha", 0.01));
  if (node.is("Swish") && node.real("alpha", 1) == 1) return Activation::silu;
  if (node.is("Gelu") && node.word("approximate", "none") == "none") return Activation::gelu;
  if (node.is("Clip") && network.scalar(node.operand(1)) == 0) {
    if (network.scalar(node.operand(2)) == infinity) return Activation::relu;
    if (network.scalar(node.operand(2)) == 6) return Activation::relu6;
  }
  return std::nullopt;
}

Operators elementwise_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"Relu", activation<Activation::relu>},
      {"LeakyRelu", activation<Activation::leaky_relu>, 1, 1, "alpha"},
      {"Sigmoid", activation<Activation::sigmoid>},
      {"Tanh", activation<Activation::tanh>},
      {"HardSwish", activation<Activation::hardswish>},
      {"Gelu", gelu, 1, 1, "approximate=none|tanh"},
      {"Swish", swish, 1, 1, "alpha"},
      {"Elu", elu, 1, 1, "alpha"},
      {"Celu", elu, 1, 1, "alpha"},
      {"Selu", selu, 1, 1, "alpha gamma"},
      {"HardSigmoid", hard_sigmoid, 1, 1, "alpha beta"},
      {"ThresholdedRelu", thresholded_relu, 1, 1, "alpha"},
      {"Softplus", plain<Map::softplus>},
      {"Softsign", plain<Map::softsign>},
      {"Mish", plain<Map::mish>},
      {"Shrink", shrink, 1, 1, "bias lambd"},
      {"GeGLU", gated_unit, 2, 2, "approximate=none|tanh"},
      {"SwiGLU", gated_unit, 2, 2, "alpha"},
      {"PRelu", plain<Map::prelu>, 2, 2},
      {"Clip", clip, 1, 3},
      {"Abs", plain<Map::abs>},
      {"Neg", plain<Map::negate>},
      {"Sign", plain<Map::sign>},
      {"Floor", plain<Map::floor>},
      {"Ceil", plain<Map::ceil>},
      {"Round", plain<Map::round>},
      {"Sqrt", plain<Map::sqrt>},
      {"Exp", plain<Map::exp>},
      {"Log", plain<Map::log>},
      {"Erf", plain<Map::erf>},
      {"Expm1", plain<Map::expm1>},
      {"Log1p", plain<Map::log1p>},
      {"Sin", plain<Map::sin>},
      {"Cos", plain<Map::cos>},
      {"Tan", plain<Map::tan>},
      {"Asin", plain<Map::asin>},
      {"Acos", plain<Map::acos>},
      {"Atan", plain<Map::atan>},
      {"Sinh", plain<Map::sinh>},
      {"Cosh", plain<Map::cosh>},
      {"Asinh", plain<Map::asinh>},
      {"Acosh", plain<Map::acosh>},
      {"Atanh", plain<Map::atanh>},
      {"Reciprocal", reciprocal},
      {"Add", plain<Map::add>, 2, 2},
      {"Sub", plain<Map::subtract>, 2, 2},
      {"Mul", plain<Map::multiply>, 2, 2},
      {"Div", plain<Map::divide>, 2, 2},
      {"MulAdd", plain<Map::multiply_add>, 3, 3},
      {"Pow", power, 2, 2},
      {"Mod", mod, 2, 2, "fmod"},
      {"Sum", variadic<Map::add>, 1, any_number},
      {"Min", variadic<Map::least>, 1, any_number},
      {"Max", variadic<Map::greatest>, 1, any_number},
      {"Mean", mean_of_operands, 1, any_number},
      {"Equal", test<Map::equal>, 2, 2},
      {"Less", test<Map::less>, 2, 2},
      {"LessOrEqual", test<Map::less_equal>, 2, 2},
      {"Greater", test<Map::less, true>, 2, 2},
      {"GreaterOrEqual", test<Map::less_equal, true>, 2, 2},
      {"And", logical<Map::bit_and>, 2, 2},
      {"Or", logical<Map::bit_or>, 2, 2},
      {"Xor", logical<Map::bit_xor>, 2, 2},
      {"Not", logical_not},
      {"IsNaN", is_nan},
      {"IsInf", is_infinite, 1, 1, "detect_negative detect_positive"},
      {"BitwiseAnd", plain<Map::bit_and>, 2, 2},
      {"BitwiseOr", plain<Map::bit_or>, 2, 2},
      {"BitwiseXor", plain<Map::bit_xor>, 2, 2},
      {"BitwiseNot", bitwise_not},
      {"BitShift", bit_shift, 2, 2, "direction=LEFT|RIGHT"},
      {"Where", where, 3, 3},
  });
  return operators;
}

}  // namespace faltung::graph
