// Defines QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear. Bytes with one scale have a
// step of their own. All other forms run as the specification defines them.
#include "graph/operators/operator.hpp"
#include "solvers/blocks.hpp"

namespace faltung::graph {
namespace {

/// Returns whether one float32 scale and one zero point serve the whole tensor.
bool has_one_scale(const Call& call) {
  return call[1].type == DType::float32 && call[1].count() == 1 &&
         (!call.has(2) || call[2].count() == 1);
}

/// Takes a tensor's scale and zero point from this operand and the next.
Quantized coded(const Call& call, const Slot& values, int scale) {
  return {values, call[scale].place, call.has(scale + 1) ? call[scale + 1].place : Place{}};
}

/// Returns the scale or the zero point in a shape that broadcasts to the input's.
Slot spread(Call& call, int operand) {
  const Slot& x = call[0];
  const Slot& given = call[operand];
  if (given.count() == 1) return given.split({});
  const int axis = to_axis(call.node.integer("axis", 1), x.rank());
  const Index block = bounded(call.node.integer("block_size", 0), "block_size", 0);
  const Dims wanted = block == 0
                          ? Dims{x.shape[axis]}
                          : spliced(x.shape, axis, axis + 1, {ceil_div(x.shape[axis], block)});
  if (given.shape != wanted)
    fail("operand ", operand, " has the shape ", given.shape, "; it must be one number or ",
         wanted);
  if (block == 0) return given.split(spliced(ones(x.rank()), axis, axis + 1, wanted));
  const Slot blocks = mapped(call.emitter, Map::divide,
                             {positions(call.emitter, x.shape[axis]), call.emitter.integer(block)});
  return expand(call.emitter, "Gather", {given, blocks}, {{"axis", Index{axis}}});
}

DType named_type(const Call& call, DType otherwise) {
  return call.node.integer("output_dtype", 0) == 0 ? otherwise
                                                   : call.type_in("output_dtype", otherwise);
}

void check_integers(DType type) {
  if (is_float(type) || type == DType::boolean || size_of(type) > 4)
    fail<TypeError>("quantized numbers are integers of 8 to 32 bits, not ", name_of(type));
}

void quantize(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  const DType type = named_type(call, call.has(2) ? call[2].type : DType::uint8);
  check_integers(type);
  if (call.has(2) && call[2].type != type)
    fail<TypeError>("its zero point is ", name_of(call[2].type), ", and not ", name_of(type));
  const Slot to = call.result(type, x.shape, x.order());
  if (is_byte(type) && x.type == DType::float32 && has_one_scale(call))
    return requantize(emitter, coded(call, to, 1), Map::identity, {{x}});
  const DType real_type = x.type == DType::float64 ? x.type : DType::float32;
  Slot steps = mapped(
      emitter, Map::round,
      {mapped(emitter, Map::divide,
              {cast_to(emitter, x, real_type), cast_to(emitter, spread(call, 1), real_type)})});
  if (call.has(2)) steps = mapped(emitter, Map::add, {steps, spread(call, 2)});
  copy(emitter, to, steps);  // The conversion saturates.
}

void dequantize(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  check_integers(x.type);
  const DType type = named_type(call, call[1].type);
  if (!is_float(type)) fail<TypeError>("its scale must be floating-point, not ", name_of(type));
  if (call.has(2) && call[2].type != x.type)
    fail<TypeError>("its zero point is ", name_of(call[2].type), ", and not ", name_of(x.type));
  const Slot to = call.result(type, x.shape, x.order());
  if (is_byte(x.type) && type == DType::float32 && has_one_scale(call))
    return requantize(emitter, {to}, Map::identity, {coded(call, x, 1)});
  // float32 holds the difference of two numbers of 16 bits, but not of 32.
  const DType exact = size_of(x.type) > 2 && call.has(2) ? DType::float64 : DType::float32;
  Slot centred = cast_to(emitter, x, exact);
  if (call.has(2)) centred = mapped(emitter, Map::subtract, {centred, spread(call, 2)});
  map(emitter, to, Map::multiply, {cast_to(emitter, centred, DType::float32), spread(call, 1)});
}

void quantize_dynamically(Call& call) {
  const Slot& x = call[0];
  if (x.type != DType::float32) fail<TypeError>("it takes float32, not ", name_of(x.type));
  const auto [scale, zero] = fit_range(call.emitter, x);
  requantize(call.emitter, {call.result(DType::uint8, x.shape, x.order()), scale.place, zero.place},
             Map::identity, {{x}});
  if (call.wants(1)) call.alias(scale, 1);
  if (call.wants(2)) call.alias(zero, 2);
}

/// The operands are two tensors of bytes, each with its scale and zero point, and then the result's
/// scale and zero point.
void combine_bytes(Call& call) {
  const Slot& a = call[0];
  const Slot& b = call[3];
  const Dims shape = broadcast_shape(a.shape, b.shape);
  const Order order = a.shape == shape   ? a.order()
                      : b.shape == shape ? b.order()
                                         : plain_order(shape.size());
  requantize(call.emitter, coded(call, call.result(call.type_in("to", a.type), shape, order), 6),
             static_cast<Map>(call.node.integer("function", 0)),
             {coded(call, a, 1), coded(call, b, 4)}, call.node.fused.activation);
}

}  // namespace

const Operator combined_bytes_operator = {"CombinedBytes", combine_bytes};

Operators quantizing_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"QuantizeLinear", quantize, 2, 3, "axis block_size output_dtype precision saturate"},
      {"DequantizeLinear", dequantize, 2, 3, "axis block_size output_dtype"},
      {"DynamicQuantizeLinear", quantize_dynamically, 1, 1, "", 0, 3},
  });
  return operators;
}

}  // namespace faltung::graph
