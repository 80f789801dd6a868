// The element-wise functions that need no rounding. They are plain loops, which the compiler
// vectorises.
#include "kernels/exact_maps.hpp"

#include "kernels/simd.hpp"

namespace faltung::FALTUNG_ISA {
namespace {

/// A bool is read as a byte, of which any but 0 is true.
using Truth = std::uint8_t;

/// Applies a function of two elements of the type T.
template <class T, class Result = T, class Function>
void apply(const ExactRun& run, const Function& function) {
  const auto* a = static_cast<const T*>(run.operands[0]);
  const auto* b = static_cast<const T*>(run.operands[1]);
  auto* results = static_cast<Result*>(run.to);
  for (Index at = 0, end = run.count; at < end; ++at)
    results[at] = static_cast<Result>(function(a[at], b[at]));
}

/// Applies a function of three, the first of which has the type A.
template <class T, class A = T, class Function>
void apply_to_three(const ExactRun& run, const Function& function) {
  const auto* a = static_cast<const A*>(run.operands[0]);
  const auto* b = static_cast<const T*>(run.operands[1]);
  const auto* c = static_cast<const T*>(run.operands[2]);
  auto* results = static_cast<T*>(run.to);
  for (Index at = 0, end = run.count; at < end; ++at)
    results[at] = static_cast<T>(function(a[at], b[at], c[at]));
}

template <class T>
bool is_negative(T a) {
  if constexpr (std::is_signed_v<T>) return a < 0;
  return false;
}

template <class T>
bool is_minus_one(T a) {
  return std::is_signed_v<T> && a == static_cast<T>(-1);
}

template <class T>
std::uint64_t integer_power(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && !is_minus_one(base)) return 0;
  std::uint64_t result = 1;
  auto factor = static_cast<std::uint64_t>(+base);
  for (auto left = static_cast<std::uint64_t>(+exponent); left != 0; left >>= 1, factor *= factor) {
    if ((left & 1) != 0) result *= factor;
  }
  return result;
}

/// A division by 0 gives 0, and a shift by too much leaves only the sign.
template <class T>
void map_integers(Map function, const ExactRun& run) {
  // Integers are computed unsigned, where overflow is defined.
  using Bits = std::make_unsigned_t<std::common_type_t<T, int>>;
  const auto by = [&](const auto& each) { apply<T>(run, each); };
  static constexpr auto traps = [](T b) { return b == 0 || is_minus_one(b); };
  static constexpr Bits width = 8 * sizeof(T);
  if (function == Map::abs) return by([](T a, T) { return is_negative(a) ? -Bits(a) : Bits(a); });
  if (function == Map::negate) return by([](Bits a, T) { return -a; });
  if (function == Map::sign) return by([](T a, T) { return is_negative(a) ? -1 : a != 0; });
  if (function == Map::cube) return by([](Bits a, T) { return a * a * a; });
  if (function == Map::add) return by([](Bits a, Bits b) { return a + b; });
  if (function == Map::subtract) return by([](Bits a, Bits b) { return a - b; });
  if (function == Map::multiply) return by([](Bits a, Bits b) { return a * b; });
  if (function == Map::divide)
    return by([](T a, T b) { return traps(b) ? Bits(a) * Bits(b) : Bits(a / b); });
  if (function == Map::power) return by([](T a, T b) { return integer_power(a, b); });
  if (function == Map::least) return by([](T a, T b) { return b < a ? b : a; });
  if (function == Map::greatest) return by([](T a, T b) { return a < b ? b : a; });
  if (function == Map::prelu)
    return by([](T a, Bits b) { return is_negative(a) ? Bits(a) * b : Bits(a); });
  if (function == Map::remainder) return by([](T a, T b) { return traps(b) ? 0 : a % b; });
  if (function == Map::bit_and) return by([](T a, T b) { return a & b; });
  if (function == Map::bit_or) return by([](T a, T b) { return a | b; });
  if (function == Map::bit_xor) return by([](T a, T b) { return a ^ b; });
  if (function == Map::shift_left)
    return by([](Bits a, Bits b) { return (a << b % width) & -Bits(b < width); });
  if (function == Map::shift_right)
    return by([](T a, Bits b) { return b < width ? a >> b : T(is_negative(a) ? -1 : 0); });
  if (function == Map::modulo) {
    return by([](T a, T b) {
      const T rest = traps(b) ? 0 : a % b;
      return rest != 0 && is_negative(a) != is_negative(b) ? rest + b : rest;
    });
  }
  if (function == Map::multiply_add)
    return apply_to_three<T>(run, [](Bits a, Bits b, Bits c) { return a * b + c; });
  if (function == Map::clip) {
    return apply_to_three<T>(run, [](T a, T low, T high) {
      const T raised = a < low ? low : a;
      return high < raised ? high : raised;
    });
  }
  by([](T a, T) { return a; });  // The functions that round leave an integer as it is.
}

template <class T>
void map_reals(Map function, const ExactRun& run) {
  if (function == Map::equal_size)
    return apply<T, bool>(run, [](T a, T b) { return static_cast<T>(__builtin_fabs(a)) == b; });
  if (function == Map::power) return apply<T>(run, [](T a, T b) { return __builtin_pow(a, b); });
  static constexpr auto remainder = [](T a, T b) -> T {
    if constexpr (std::is_same_v<T, float>) return __builtin_fmodf(a, b);
    return static_cast<T>(__builtin_fmod(a, b));
  };
  if (function == Map::remainder) return apply<T>(run, remainder);
  apply<T>(run, [](T a, T b) {
    const T rest = remainder(a, b);
    return rest == 0 ? __builtin_copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
  });
}

/// `Value` is the type that elements of the type T stand for.
template <class T, class Value = T>
void map_run(Map function, const ExactRun& run) {
  const auto test = [&](const auto& holds) { apply<T, bool>(run, holds); };
  if (function == Map::equal) return test([](Value a, Value b) { return a == b; });
  if (function == Map::unequal) return test([](Value a, Value b) { return a != b; });
  if (function == Map::less) return test([](Value a, Value b) { return a < b; });
  if (function == Map::less_equal) return test([](Value a, Value b) { return a <= b; });
  if (function == Map::select)
    return apply_to_three<T, Truth>(run, [](Truth a, Value b, Value c) { return a != 0 ? b : c; });
  if constexpr (std::is_same_v<Value, bool>) {
    if (function == Map::bit_and) return test([](bool a, bool b) { return a && b; });
    if (function == Map::bit_or) return test([](T a, T b) { return (a | b) != 0; });
    test([](bool a, bool b) { return a != b; });
  } else if constexpr (std::is_integral_v<T>) {
    map_integers<T>(function, run);
  } else {
    map_reals<T>(function, run);
  }
}

}  // namespace

void map_exactly(Map function, DType type, const ExactRun& run) {
  switch (type) {
    case DType::float32: return map_run<float>(function, run);
    case DType::float64: return map_run<double>(function, run);
    case DType::int8: return map_run<std::int8_t>(function, run);
    case DType::int16: return map_run<std::int16_t>(function, run);
    case DType::int32: return map_run<std::int32_t>(function, run);
    case DType::int64: return map_run<std::int64_t>(function, run);
    case DType::uint8: return map_run<std::uint8_t>(function, run);
    case DType::uint16: return map_run<std::uint16_t>(function, run);
    case DType::uint32: return map_run<std::uint32_t>(function, run);
    case DType::uint64: return map_run<std::uint64_t>(function, run);
    case DType::boolean: return map_run<Truth, bool>(function, run);
    case DType::float16:
    case DType::bfloat16: __builtin_trap();
  }
}

}  // namespace faltung::FALTUNG_ISA
