// Defines MatMul, Gemm and Linear. The first two become a Linear if their right factor is constant.
#include "api/matmul_problem.hpp"
#include "graph/operators/planned.hpp"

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
  });
  return operators;
}

}  // namespace faltung::graph
