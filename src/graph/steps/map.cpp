// Emits and runs the steps that apply a function element by element. Floating-point numbers go to
// the kernels. Integers, which are mostly sizes, are computed here one by one.
#include <cmath>

#include "core/text.hpp"
#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

using Bits = std::uint64_t;  ///< Integers are computed unsigned, where overflow is defined.

bool takes_integers(Map function) {
  const bool real = (function >= Map::sqrt && function <= Map::tanh_gelu) || function == Map::elu ||
                    function == Map::hard_sigmoid;
  return !real;
}

template <class T>
Bits integer_power(T base, T exponent) {
  if (std::cmp_less(exponent, 0) && base != 1 && !std::cmp_equal(base, -1)) return 0;
  Bits result = 1;
  auto factor = static_cast<Bits>(base);
  for (auto left = static_cast<Bits>(exponent); left != 0; left >>= 1, factor *= factor) {
    if ((left & 1) != 0) result *= factor;
  }
  return result;
}

/// A division by 0 gives 0.
template <std::integral T>
T apply(Map function, T a, T b, T c) {
  const auto x = static_cast<Bits>(a);
  const auto y = static_cast<Bits>(b);
  const bool negative = std::cmp_less(a, 0);
  const bool traps = b == 0 || std::cmp_equal(b, -1);
  const T rest = traps ? 0 : a % b;
  switch (function) {
    case Map::abs: return static_cast<T>(negative ? -x : x);
    case Map::negate: return static_cast<T>(-x);
    case Map::sign: return static_cast<T>(negative ? -1 : a != 0);
    case Map::add: return static_cast<T>(x + y);
    case Map::subtract: return static_cast<T>(x - y);
    case Map::multiply: return static_cast<T>(x * y);
    case Map::divide: return traps ? static_cast<T>(x * y) : a / b;
    case Map::power: return static_cast<T>(integer_power(a, b));
    case Map::least: return std::min(a, b);
    case Map::greatest: return std::max(a, b);
    case Map::prelu: return static_cast<T>(negative ? x * y : x);
    case Map::equal: return a == b;
    case Map::less: return a < b;
    case Map::less_equal: return a <= b;
    case Map::multiply_add: return static_cast<T>(x * y + static_cast<Bits>(c));
    case Map::select: return a != 0 ? b : c;
    case Map::clip: return std::min(std::max(a, b), c);
    case Map::modulo: return rest != 0 && negative != std::cmp_less(b, 0) ? rest + b : rest;
    case Map::remainder: return rest;
    case Map::identity:
    case Map::floor:
    case Map::ceil:
    case Map::round:
    // map() has refused the rest for integers.
    case Map::sqrt:
    case Map::exp:
    case Map::log:
    case Map::erf:
    case Map::softplus:
    case Map::softsign:
    case Map::mish:
    case Map::tanh_gelu:
    case Map::elu:
    case Map::hard_sigmoid: break;
  }
  return a;
}

/// Computes the functions that must be exact: remainders, and the powers of integers.
double apply(Map function, double a, double b, double /*c*/) {
  if (function == Map::power) return std::pow(a, b);
  const double rest = std::fmod(a, b);
  if (function == Map::remainder) return rest;
  return rest == 0 ? std::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
void map_one_by_one(const Mapping<T>& m) {
  for (Index row = 0; row < m.rows; ++row) {
    for (Index at = 0; at < m.width; ++at) {
      const auto operand = [&](int number) {
        return m.operands[number].data[row * m.operands[number].row + at * m.operands[number].step];
      };
      m.to.data[row * m.to.stride + at] = apply(m.function, operand(0), operand(1), operand(2));
    }
  }
}

template <class T>
void map_planes(const MapStep& step, const StepCall& call, void (*kernel)(const Mapping<T>&)) {
  call.for_each_plane(step.nest, [&](const auto& offsets, const auto& rows, const auto& columns) {
    const auto operand = [&](int at) -> typename Mapping<T>::Operand {
      return {static_cast<const T*>(call.inputs[at - 1]) + offsets[at], rows.strides[at],
              columns.strides[at]};
    };
    kernel({step.function,
            step.activation,
            {operand(1), operand(2), operand(3)},
            {static_cast<T*>(call.output) + offsets[0], rows.strides[0]},
            rows.size,
            columns.size});
  });
}

DType computing_type(const std::vector<Slot>& operands) {
  const auto any = [&](auto test) { return std::ranges::any_of(operands, test, &Slot::type); };
  if (any([](DType type) { return type == DType::float64; })) return DType::float64;
  if (any(is_float)) return DType::float32;
  return any([](DType type) { return type == DType::uint64; }) ? DType::uint64 : DType::int64;
}

}  // namespace

void map(Emitter& emitter, const Slot& to, Map function, const std::vector<Slot>& operands,
         Activation activation) {
  DType type = computing_type(operands);
  if (!is_float(type) && (!takes_integers(function) || activation.kind != Activation::none))
    fail<TypeError>("it takes floating-point numbers, not ", name_of(operands[0].type));
  constexpr Index few = 16;  // So few elements may be sizes, which a last bit would change.
  const bool exact = function >= Map::modulo ||
                     (function == Map::power && (!is_float(to.type) || to.count() <= few));
  if (exact && is_float(type)) type = DType::float64;

  const int inner = to.innermost();
  std::array<Slot, 3> from;
  for (std::size_t at = 0; at < operands.size(); ++at) {
    from[at] = operands[at].broadcast(to.shape);
    const Index step = inner < 0 ? 0 : from[at].strides[inner];
    if (from[at].type == type && (step == 0 || step == 1)) continue;
    Dims own = ones(to.rank() - operands[at].rank());
    for (const Index size : operands[at].shape) own.push_back(size);
    from[at] = arranged(emitter, operands[at].split(own), type, to.order()).broadcast(to.shape);
  }
  if (emitter.skips(to)) return;
  for (std::size_t at = operands.size(); at < from.size(); ++at) from[at] = from[0];

  const bool direct = to.type == type && (inner < 0 || to.strides[inner] == 1);
  const Slot result = direct ? to : emitter.temporary(type, to.shape, to.order());
  Nest nest(to.shape, {&result.strides, &from[0].strides, &from[1].strides, &from[2].strides});
  const bool heavy = !takes_integers(function) || activation.kind > Activation::leaky_relu;
  nest.cut(heavy ? Nest::heavy_weight : 1);
  emitter.emit({result.place,
                {from[0].place, from[1].place, from[2].place},
                MapStep{std::move(nest), type, function, activation, is_float(type) && !exact}});
  copy(emitter, to, result);
}

void run(const MapStep& step, const StepCall& call) {
  if (step.in_vectors)
    return with_real(step.type,
                     [&]<class T>(T) { map_planes(step, call, call.operators<T>().map); });
  with_type(step.type, [&]<class T>(T) {
    if constexpr (sizeof(T) == 8) return map_planes<T>(step, call, map_one_by_one<T>);
    throw std::logic_error("an exact function is computed in 64 bits");
  });
}

Slot mapped(Emitter& emitter, Map function, const std::vector<Slot>& operands) {
  Dims shape;
  for (const Slot& operand : operands) shape = broadcast_shape(shape, operand.shape);
  const Slot& first = operands[0];
  const Slot result =
      first.shape == shape ? emitter.temporary_like(first) : emitter.temporary(first.type, shape);
  map(emitter, result, function, operands);
  return result;
}

}  // namespace faltung::graph
