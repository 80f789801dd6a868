// The element-wise operators of networks. Each has up to three operands, any of which may be
// broadcast along a row.
#pragma once

#include "kernels/operator_set.hpp"
#include "kernels/trigonometry.hpp"

namespace faltung::FALTUNG_ISA {

template <class T, class Function>
[[gnu::flatten, gnu::noinline]] void map_rows(const Mapping<T>& given, const Function& function) {
  using V = Vector<T>;
  const Mapping<T> m = given;
  const bool rectifies = is_rectifier(m.activation);
  const V high = splat<T>(m.activation.kind == Activation::relu6 ? 6 : Math<T>::infinity);
  for (Index row = 0; row < m.rows; ++row) {
    for_each_vector<T>(m.width, [&](Index at, auto part) {
      const auto operand = [&](int number) {
        const T* from = m.operands[number].data + row * m.operands[number].row;
        return m.operands[number].step != 0 ? part.load(from + at) : splat(*from);
      };
      V x;
      if constexpr (std::is_invocable_v<Function, V>) {
        x = function(operand(0));
      } else if constexpr (std::is_invocable_v<Function, V, V>) {
        x = function(operand(0), operand(1));
      } else {
        x = function(operand(0), operand(1), operand(2));
      }
      if (rectifies) x = at_most(at_least(x, V{}), high);
      part.store(m.to.data + row * m.to.stride + at, x);
    });
  }
  if (!fits_in_registers(m.activation)) activate<T>(m.activation, m.to, m.rows, m.width);
}

template <class T>
void map(const Mapping<T>& m) {
  using V = Vector<T>;
  using M = Math<T>;
  using G = Trigonometry<T>;
  constexpr auto truth = [](auto holds) { return holds ? splat(T{1}) : V{}; };
  const auto by = [&](const auto& function) { map_rows(m, function); };
  switch (m.function) {
    case Map::identity: return by([](V a) { return a; });
    case Map::abs: return by([](V a) { return M::abs(a); });
    case Map::negate: return by([](V a) { return -a; });
    case Map::sign: return by([=](V a) { return is_nan(a) ? a : truth(a > 0) - truth(a < 0); });
    case Map::floor: return by([](V a) { return M::floor(a); });
    case Map::ceil: return by([](V a) { return -M::floor(-a); });
    case Map::round: return by([](V a) { return M::round(a); });
    case Map::sqrt: return by([](V a) { return M::sqrt(a); });
    case Map::exp: return by([](V a) { return M::exp(a); });
    case Map::log: return by([](V a) { return M::log(a); });
    case Map::erf: return by([](V a) { return M::erf(a); });
    case Map::expm1: return by([](V a) { return M::expm1(a); });
    case Map::log1p: return by([](V a) { return M::log1p(a); });
    case Map::sin: return by([](V a) { return G::sin(a); });
    case Map::cos: return by([](V a) { return G::cos(a); });
    case Map::tan: return by([](V a) { return G::tan(a); });
    case Map::asin: return by([](V a) { return G::asin(a); });
    case Map::acos: return by([](V a) { return G::acos(a); });
    case Map::atan: return by([](V a) { return G::atan(a); });
    case Map::sinh: return by([](V a) { return G::sinh(a); });
    case Map::cosh: return by([](V a) { return G::cosh(a); });
    case Map::asinh: return by([](V a) { return G::asinh(a); });
    case Map::acosh: return by([](V a) { return G::acosh(a); });
    case Map::atanh: return by([](V a) { return G::atanh(a); });
    case Map::softplus: return by([](V a) { return M::softplus(a); });
    case Map::softsign: return by([](V a) { return a / (1 + M::abs(a)); });
    case Map::mish: return by([](V a) { return a * M::tanh(M::softplus(a)); });
    case Map::tanh_gelu: return by([](V a) { return M::tanh_gelu(a); });
    case Map::cube: return by([](V a) { return a * a * a; });
    case Map::add: return by([](V a, V b) { return a + b; });
    case Map::subtract: return by([](V a, V b) { return a - b; });
    case Map::multiply: return by([](V a, V b) { return a * b; });
    case Map::divide: return by([](V a, V b) { return a / b; });
    case Map::power: return by([](V a, V b) { return M::power(a, b); });
    case Map::least: return by([](V a, V b) { return M::least(a, b); });
    case Map::greatest: return by([](V a, V b) { return M::greatest(a, b); });
    case Map::prelu: return by([](V a, V b) { return a < 0 ? a * b : a; });
    case Map::threshold: return by([](V a, V b) { return a > b ? a : V{}; });
    case Map::equal: return by([=](V a, V b) { return truth(a == b); });
    case Map::unequal: return by([=](V a, V b) { return truth(a != b); });
    case Map::equal_size: return by([=](V a, V b) { return truth(M::abs(a) == b); });
    case Map::less: return by([=](V a, V b) { return truth(a < b); });
    case Map::less_equal: return by([=](V a, V b) { return truth(a <= b); });
    // The product is rounded, so that it overflows and cancels as that of a step of its own does.
    case Map::multiply_add: return by([](V a, V b, V c) { return a * b + c; });
    case Map::select: return by([](V a, V b, V c) { return a != 0 ? b : c; });
    case Map::clip: return by([](V a, V b, V c) { return at_most(at_least(a, b), c); });
    case Map::outside: return by([=](V a, V b, V c) { return truth((a <= b) | (a >= c)); });
    case Map::elu: return by([](V a, V b, V c) { return a < 0 ? b * M::expm1(a * c) : a; });
    case Map::hard_sigmoid:
      return by([](V a, V b, V c) { return at_most(at_least(fma(a, b, c), V{}), splat(T{1})); });
    case Map::modulo:
    case Map::remainder:
    case Map::bit_and:
    case Map::bit_or:
    case Map::bit_xor:
    case Map::shift_left:
    case Map::shift_right: __builtin_trap();
  }
}

template <class T>
[[gnu::flatten]] void rotate(const Rotation<T>& given) {
  const Rotation<T> r = given;
  for (Index row = 0; row < r.rows; ++row) {
    const auto start = [&](auto rows) { return rows.data + row * rows.stride; };
    const T *from = start(r.from), *cosines = start(r.cosines), *sines = start(r.sines);
    T* to = start(r.to);
    if (r.interleaved) {
      for (Index at = 0; at < r.pairs; ++at) {
        const T a = from[2 * at], b = from[2 * at + 1], cos = cosines[at], sin = sines[at];
        to[2 * at] = a * cos - b * sin;
        to[2 * at + 1] = b * cos + a * sin;
      }
      continue;
    }
    for_each_vector<T>(r.pairs, [&](Index at, auto part) {
      const Vector<T> a = part.load(from + at), b = part.load(from + r.pairs + at);
      const Vector<T> cos = part.load(cosines + at), sin = part.load(sines + at);
      part.store(to + at, a * cos - b * sin);
      part.store(to + r.pairs + at, b * cos + a * sin);
    });
  }
}

template <class Integer>
struct IntegerLanes {
  using Type [[gnu::vector_size(lanes<float> * sizeof(Integer))]] = Integer;
};

template <class To>
[[gnu::flatten]] void truncate(const float* from, void* to, Index count) {
  using Wide = typename IntegerLanes<std::conditional_t<sizeof(To) < 4, std::int32_t, To>>::Type;
  using Results = typename IntegerLanes<To>::Type;
  constexpr int digits = 8 * sizeof(To) - (std::is_signed_v<To> ? 1 : 0);
  constexpr float beyond = 2.0F * (std::uint64_t{1} << (digits - 1));
  constexpr auto largest = static_cast<To>(~std::uint64_t{0} >> (64 - digits));
  const Floats lowest = splat(std::is_signed_v<To> ? -beyond : 0.0F);
  const Floats highest = splat(beyond * (1 - 0x1p-24F));
  for_each_vector<float>(count, [&](Index at, auto part) {
    const Floats x = part.load(from + at);
    const Floats bounded = is_nan(x) ? Floats{} : at_most(at_least(x, lowest), highest);
    Results whole = __builtin_convertvector(__builtin_convertvector(bounded, Wide), Results);
    // A float has too few digits to get near the largest integer.
    if constexpr (digits > 24) whole |= __builtin_convertvector(x >= beyond, Results) & largest;
    if constexpr (std::is_same_v<decltype(part), AllLanes<float>>) {
      __builtin_memcpy(static_cast<To*>(to) + at, &whole, sizeof whole);
    } else {
      __builtin_memcpy(static_cast<To*>(to) + at, &whole, (count - at) * sizeof(To));
    }
  });
}

}  // namespace faltung::FALTUNG_ISA
