// Defines the operators that draw random numbers. All start from uniform ones.
#include <numbers>

#include "graph/operators/operator.hpp"

namespace faltung::graph {
namespace {

Slot uniform_draws(Call& call, DType like, const Dims& shape) {
  return draw_uniform(call.emitter, like == DType::float64 ? like : DType::float32, shape,
                      call.node.random);
}

/// Returns the result of an operator that has its shape from an attribute or from its operand.
Slot random_result(Call& call) {
  const std::optional<Integers> given = call.node.integers("shape");
  if (!call.has(0) && !given) fail("shape is missing");
  const Dims shape = given ? Dims(*given) : call[0].shape;
  const DType type = call.type_in("dtype", call.has(0) ? call[0].type : DType::float32);
  if (!is_float(type)) fail<TypeError>("it draws floating-point numbers, not ", name_of(type));
  count_bytes(type, shape);
  return call.result(type, shape, plain_order(shape.size()));
}

void random_uniform(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot to = random_result(call);
  const Slot u = uniform_draws(call, to.type, to.shape);
  const double low = call.node.real("low", 0);
  map(emitter, to, Map::multiply_add,
      {u, emitter.scalar(call.node.real("high", 1) - low, u.type), emitter.scalar(low, u.type)});
}

/// This is the method of Box and Muller.
void random_normal(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot to = random_result(call);
  const Slot radius = uniform_draws(call, to.type, to.shape);
  const Slot angle = uniform_draws(call, to.type, to.shape);
  const auto number = [&](double value) { return emitter.scalar(value, radius.type); };
  map(emitter, radius, Map::subtract, {number(1), radius});
  map(emitter, radius, Map::log, {radius});
  map(emitter, radius, Map::multiply, {radius, number(-2)});
  map(emitter, radius, Map::sqrt, {radius});
  map(emitter, angle, Map::multiply, {angle, number(2 * std::numbers::pi)});
  map(emitter, angle, Map::cos, {angle});
  map(emitter, angle, Map::multiply, {angle, radius});
  map(emitter, to, Map::multiply_add,
      {angle, number(call.node.real("scale", 1)), number(call.node.real("mean", 0))});
}

void bernoulli(Call& call) {
  const Slot& chances = call.reals(0);
  map(call.emitter,
      call.result(call.type_in("dtype", chances.type), chances.shape, plain_order(chances.rank())),
      Map::less, {uniform_draws(call, chances.type, chances.shape), chances});
}

/// A draw picks the first class whose cumulative chance exceeds it, which a bisection finds.
void multinomial(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot logits = cast_to(emitter, call.of_rank(0, 2), DType::float64);
  const Index classes = bounded(logits.shape[1], "the number of classes", 1);
  const Dims shape = {logits.shape[0],
                      bounded(call.node.integer("sample_size", 1), "sample_size", 0)};
  const Slot bounds = emitter.temporary(logits.type, logits.shape);
  cumulate(emitter, bounds, Cumulation::sum, expand(emitter, "Softmax", {logits}), 1);
  const Slot draws =
      mapped(emitter, Map::multiply,
             {uniform_draws(call, logits.type, shape), bounds.sliced(1, classes - 1, 1)});
  Slot passed =
      emitter.integer(0).broadcast(shape);  // So many classes are known to lie below the draw.
  for (Index left = classes; left > 1; left -= left / 2) {
    const Slot bound = emitter.temporary(logits.type, shape);
    gather_elements(emitter, bound, bounds, 1,
                    mapped(emitter, Map::add, {passed, emitter.integer(left / 2 - 1)}));
    passed = mapped(emitter, Map::select,
                    {compared(emitter, Map::less_equal, bound, draws),
                     mapped(emitter, Map::add, {passed, emitter.integer(left / 2)}), passed});
  }
  copy(emitter, call.result(call.type_in("dtype", DType::int32), shape, {0, 1}), passed);
}

constexpr Operator varying(std::string_view name, void (*lower)(Call&), int operands,
                           std::string_view attributes) {
  return {name, lower, operands, operands, attributes, 0, 1, true};
}

}  // namespace

Operators random_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      varying("RandomUniform", random_uniform, 0, "dtype high low seed shape"),
      varying("RandomUniformLike", random_uniform, 1, "dtype high low seed"),
      varying("RandomNormal", random_normal, 0, "dtype mean scale seed shape"),
      varying("RandomNormalLike", random_normal, 1, "dtype mean scale seed"),
      varying("Bernoulli", bernoulli, 1, "dtype seed"),
      varying("Multinomial", multinomial, 1, "dtype=6|7 sample_size seed"),
  });
  return operators;
}

}  // namespace faltung::graph
