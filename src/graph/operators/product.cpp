// Defines MatMul, Gemm, Linear and MatMulInteger. The first two become a Linear if their right
// factor is constant.
#include "api/matmul_problem.hpp"
#include "graph/operators/integer_layer.hpp"

namespace faltung::graph {
namespace {

/// Emits the product into the slot that place(shape) gives, and returns that slot.
template <class Placer>
Slot multiply(Call& call, const Slot& a, const Slot& b, const Slot& bias, const Placer& place) {
  call.check_same_type(0, call.operands());
  MatmulParams params = {.activation = call.node.fused.activation};
  if (bias.place.buffer >= 0) params.bias = bias.view();
  MatmulArrays arrays;
  if (call.has(residual_operand)) arrays.residual = call[residual_operand].view();
  const auto describe = [&](bool prepared) {
    return MatmulDescription(a.view(), b.view(), params, arrays, prepared);
  };
  const Slot to = place(describe(false).shape);
  const Place residual = arrays.residual ? call[residual_operand].place : Place{};
  emit_planned(call, to, {a.place, b.place, bias.place, residual},
               [&](bool prepared) { return describe(prepared).problem(to.strides); });
  return to;
}

void multiply(Call& call, const Slot& b, const Slot& bias) {
  multiply(call, call.reals(0), b, bias, [&](const Dims& shape) {
    return call.result(b.type, shape, plain_order(shape.size()));
  });
}

Slot matrix(const Call& call, int operand, bool transposed) {
  const Slot& slot = call.reals(operand);
  if (slot.rank() != 2) fail("operand ", operand, " must be a matrix");
  return transposed ? slot.permuted({1, 0}) : slot;
}

void gemm(Call& call) {
  Emitter& emitter = call.emitter;
  Slot a = call.reals(0);
  if (call.node.integer("transA", 0) != 0 && a.rank() > 1)
    a = a.permuted(with_innermost(plain_order(a.rank()), a.rank() - 2));
  const Slot product =
      multiply(call, a, matrix(call, 1, call.node.integer("transB", 0) != 0), {},
               [&](const Dims& shape) { return emitter.temporary(a.type, shape); });
  const Slot alpha = emitter.scalar(call.node.real("alpha", 1), product.type);
  const double beta = call.node.real("beta", 1);
  const Slot addend =
      call.has(2) && beta != 0
          ? mapped(emitter, Map::multiply, {call[2], emitter.scalar(beta, product.type)})
          : emitter.scalar(0, product.type);
  map(emitter, call.result_like(product), Map::multiply_add, {product, alpha, addend});
}

/// The output stage takes one zero point of the input, and one bias for each column. Anything more
/// is added to the plain sums.
void multiply_integers_apart(Call& call) {
  Emitter& emitter = call.emitter;
  const auto given = [&](int at) { return call.has(at) ? Operand(call[at]) : Operand(); };
  const auto product = [&](const Slot& a, const Operand& zero) {
    return expand(emitter, "MatMulInteger", {a, call[1], zero, given(weight_zero_operand)}, {},
                  call.node.layer);
  };
  const Slot& a = call[0];
  const bool by_row = call.has(input_zero_operand) && call[input_zero_operand].count() != 1;
  const Slot sums = product(a, by_row ? Operand() : given(input_zero_operand));
  // The product has judged its sums without the terms that are added here.
  MatmulProblem whole;
  whole.k = a.shape[a.rank() - 1];
  whole.types.input = a.type;
  whole.types.weight = call.has(weight_zero_operand) ? DType::int16 : call[1].type;
  const double largest = largest_sum(whole, call.has(input_zero_operand));
  check_sums(largest);
  if (by_row) {
    Slot zero = call[input_zero_operand];
    if (zero.rank() == 1) zero = zero.split({zero.count(), 1});
    if (zero.type != a.type || zero.shape[zero.rank() - 1] != 1 || call[1].rank() < 2)
      fail("its input's zero points must be of ", name_of(a.type), ", one for each row");
    const Slot column_sums =
        product(emitter.scalar(1, a.type).broadcast({1, a.shape[a.rank() - 1]}), {});
    map(emitter, sums, Map::subtract,
        {sums,
         mapped(emitter, Map::multiply, {cast_to(emitter, zero, DType::int32), column_sums})});
  }
  if (call.has(integer_bias_operand)) {
    if (call[integer_bias_operand].type != DType::int32) fail<TypeError>("its bias must be int32");
    map(emitter, sums, Map::add,
        {sums, checked_bias(emitter, call[integer_bias_operand], largest)});
  }
  call.alias(sums);
}

void multiply_integers(Call& call) {
  const Slot& b = call[1];
  const Index columns = b.rank() > 1 ? b.shape[b.rank() - 1] : 1;
  if ((call.has(input_zero_operand) && call[input_zero_operand].count() != 1) ||
      (call.has(integer_bias_operand) && call[integer_bias_operand].shape != Dims{columns})) {
    return multiply_integers_apart(call);
  }
  IntegerLayer layer(call);
  const auto describe = [&](bool prepared) {
    return MatmulDescription(call[0].view(), layer.plain_weight(),
                             {.bias = layer.plain_bias(columns)}, {layer.plain_residual()},
                             prepared);
  };
  const Dims shape = describe(false).shape;
  const Slot to = call.result(layer.result_type(), shape, plain_order(shape.size()));
  layer.emit(to, columns, [&](bool prepared) { return describe(prepared).problem(to.strides); });
}

}  // namespace

Operators product_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"MatMul", [](Call& call) { multiply(call, call.reals(1), {}); }, 2, 2},
      {"Linear",
       [](Call& call) {
         multiply(call, matrix(call, 1, true), per_channel_operand(call, bias_operand));
       },
       2, 3},
      {"Gemm", gemm, 2, 3, "alpha beta transA transB"},
      {"MatMulInteger", multiply_integers, 2, 5},
  });
  return operators;
}

}  // namespace faltung::graph
