// Emits the steps that apply a function element by element, and runs those that go to the kernels.
// exact_map.cpp runs the others.
#include "core/text.hpp"
#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

bool takes_integers(Map function) {
  const bool real = (function >= Map::sqrt && function <= Map::tanh_gelu) || function == Map::elu ||
                    function == Map::hard_sigmoid || function == Map::threshold ||
                    function == Map::equal_size;
  return !real;
}

/// Returns the type in which the operands are combined. That is their own if they agree on one that
/// has the function, and otherwise one that holds them all.
DType computing_type(Map function, std::span<const Slot> operands, DType result) {
  const auto any = [&](auto test) { return std::ranges::any_of(operands, test, &Slot::type); };
  if (any([](DType type) { return type == DType::float64; })) return DType::float64;
  if (any(is_float)) return DType::float32;
  const DType own = operands[0].type;
  const bool is_logic = compares(function) || function == Map::select ||
                        (function >= Map::bit_and && function <= Map::bit_xor);
  if (!any([&](DType type) { return type != own; }) && (own == result || compares(function)) &&
      (own != DType::boolean || is_logic)) {
    return own;
  }
  return any([](DType type) { return type == DType::uint64; }) ? DType::uint64 : DType::int64;
}

}  // namespace

void map(Emitter& emitter, const Slot& to, Map function, const std::vector<Slot>& operands,
         Activation activation) {
  const bool selects = function == Map::select;
  DType type = computing_type(function, std::span(operands).subspan(selects ? 1 : 0), to.type);
  if (!is_float(type) && (!takes_integers(function) || activation.kind != Activation::none))
    fail<TypeError>("it takes floating-point numbers, not ", name_of(operands[0].type));
  if (is_float(type) && function >= Map::bit_and)
    fail<TypeError>("it takes integers, not ", name_of(type));
  constexpr Index few = 16;  // So few elements may be sizes, which a last bit would change.
  const bool exact_power = function == Map::power && (!is_float(to.type) || to.count() <= few);
  if (exact_power && is_float(type)) type = DType::float64;
  const bool exact = !is_float(type) || exact_power || function >= Map::modulo ||
                     (compares(function) && to.type == DType::boolean) ||
                     (selects && operands[0].type == DType::boolean);

  const int inner = to.innermost();
  std::array<Slot, 3> from;
  for (std::size_t at = 0; at < operands.size(); ++at) {
    const DType needed = exact && selects && at == 0 ? DType::boolean : type;
    from[at] = operands[at].broadcast(to.shape);
    const Index step = inner < 0 ? 0 : from[at].strides[inner];
    if (from[at].type == needed && (step == 0 || step == 1)) continue;
    Dims own = ones(to.rank() - operands[at].rank());
    for (const Index size : operands[at].shape) own.push_back(size);
    from[at] = arranged(emitter, operands[at].split(own), needed, to.order()).broadcast(to.shape);
  }
  if (emitter.skips(to)) return;
  for (std::size_t at = operands.size(); at < from.size(); ++at) from[at] = from[0];

  const DType given = exact && compares(function) ? DType::boolean : type;
  const bool direct = to.type == given && (inner < 0 || to.strides[inner] == 1);
  const Slot result = direct ? to : emitter.temporary(given, to.shape, to.order());
  Nest nest(to.shape, {&result.strides, &from[0].strides, &from[1].strides, &from[2].strides});
  const bool heavy = !takes_integers(function) || activation.kind > Activation::leaky_relu;
  nest.cut(heavy ? Nest::heavy_weight : 1);
  emitter.emit({result.place,
                {from[0].place, from[1].place, from[2].place},
                exact ? Operation(ExactMapStep{std::move(nest), type, function})
                      : Operation(MapStep{std::move(nest), type, function, activation})});
  copy(emitter, to, result);
}

void run(const MapStep& step, const StepCall& call) {
  with_real(step.type, [&]<class T>(T) {
    call.for_each_plane(step.nest, [&](const auto& offsets, const auto& rows, const auto& columns) {
      const auto operand = [&](int at) -> typename Mapping<T>::Operand {
        return {call.input<T>(at - 1) + offsets[at], rows.strides[at], columns.strides[at]};
      };
      call.operators<T>().map({step.function,
                               step.activation,
                               {operand(1), operand(2), operand(3)},
                               {static_cast<T*>(call.output) + offsets[0], rows.strides[0]},
                               rows.size,
                               columns.size});
    });
  });
}

Slot mapped(Emitter& emitter, Map function, const std::vector<Slot>& operands) {
  Dims shape;
  for (const Slot& operand : operands) shape = broadcast_shape(shape, operand.shape);
  const Slot& first = operands[function == Map::select ? 1 : 0];
  const Slot result =
      first.shape == shape ? emitter.temporary_like(first) : emitter.temporary(first.type, shape);
  map(emitter, result, function, operands);
  return result;
}

}  // namespace faltung::graph
