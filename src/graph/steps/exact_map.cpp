// Runs the element-wise steps that need no rounding: those on integers and bool, comparisons,
// selections and remainders. They are plain loops, which the compiler vectorises.
#include <cmath>
#include <cstring>

#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

/// A bool is read as a byte, of which any but 0 is true.
template <class T>
using Stored = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;

/// The operands of one run of a row, each of which is contiguous.
struct ExactRun {
  void* to;
  std::array<const void*, 3> operands;
  Index count;

  template <class T>
  const Stored<T>* operand(int number) const {
    return static_cast<const Stored<T>*>(operands[number]);
  }

  /// Applies a function of two elements of the type T.
  template <class T, class Result = T, class Function>
  void apply(const Function& function) const {
    std::transform(operand<T>(0), operand<T>(0) + count, operand<T>(1), static_cast<Result*>(to),
                   [&](T a, T b) { return static_cast<Result>(function(a, b)); });
  }

  /// Applies a function of three, the first of which has the type A.
  template <class T, class A = T, class Function>
  void apply_to_three(const Function& function) const {
    const auto* a = operand<A>(0);
    const auto* b = operand<T>(1);
    const auto* c = operand<T>(2);
    auto* results = static_cast<T*>(to);
    for (Index at = 0, end = count; at < end; ++at)
      results[at] = static_cast<T>(function(a[at], b[at], c[at]));
  }
};

template <class T>
std::uint64_t integer_power(T base, T exponent) {
  if (std::cmp_less(exponent, 0) && base != 1 && !std::cmp_equal(base, -1)) return 0;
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
  const auto by = [&](const auto& each) { run.apply<T>(each); };
  static constexpr auto negative = [](T a) { return std::cmp_less(a, 0); };
  static constexpr auto traps = [](T b) { return b == 0 || std::cmp_equal(b, -1); };
  static constexpr auto shifts_all = [](T b) { return static_cast<Bits>(b) >= 8 * sizeof(T); };
  if (function == Map::abs) return by([](T a, T) { return negative(a) ? -Bits(a) : Bits(a); });
  if (function == Map::negate) return by([](Bits a, T) { return -a; });
  if (function == Map::sign) return by([](T a, T) { return negative(a) ? -1 : a != 0; });
  if (function == Map::cube) return by([](Bits a, T) { return a * a * a; });
  if (function == Map::add) return by([](Bits a, Bits b) { return a + b; });
  if (function == Map::subtract) return by([](Bits a, Bits b) { return a - b; });
  if (function == Map::multiply) return by([](Bits a, Bits b) { return a * b; });
  if (function == Map::divide)
    return by([](T a, T b) { return traps(b) ? Bits(a) * Bits(b) : Bits(a / b); });
  if (function == Map::power) return by([](T a, T b) { return integer_power(a, b); });
  if (function == Map::least) return by([](T a, T b) { return std::min(a, b); });
  if (function == Map::greatest) return by([](T a, T b) { return std::max(a, b); });
  if (function == Map::prelu)
    return by([](T a, Bits b) { return negative(a) ? Bits(a) * b : Bits(a); });
  if (function == Map::remainder) return by([](T a, T b) { return traps(b) ? 0 : a % b; });
  if (function == Map::bit_and) return by([](T a, T b) { return a & b; });
  if (function == Map::bit_or) return by([](T a, T b) { return a | b; });
  if (function == Map::bit_xor) return by([](T a, T b) { return a ^ b; });
  if (function == Map::shift_left)
    return by([](Bits a, T b) { return (a << b % (8 * sizeof(T))) * Bits(!shifts_all(b)); });
  if (function == Map::shift_right)
    return by([](T a, T b) { return shifts_all(b) ? T(negative(a) ? -1 : 0) : a >> b; });
  if (function == Map::modulo) {
    return by([](T a, T b) {
      const T rest = traps(b) ? 0 : a % b;
      return rest != 0 && negative(a) != negative(b) ? rest + b : rest;
    });
  }
  if (function == Map::multiply_add)
    return run.apply_to_three<T>([](Bits a, Bits b, Bits c) { return a * b + c; });
  if (function == Map::clip)
    return run.apply_to_three<T>([](T a, T b, T c) { return std::min(std::max(a, b), c); });
  by([](T a, T) { return a; });  // The functions that round leave an integer as it is.
}

template <class T>
void map_reals(Map function, const ExactRun& run) {
  if (function == Map::power) return run.apply<T>([](T a, T b) { return std::pow(a, b); });
  if (function == Map::remainder) return run.apply<T>([](T a, T b) { return std::fmod(a, b); });
  run.apply<T>([](T a, T b) {
    const T rest = std::fmod(a, b);
    return rest == 0 ? std::copysign(T{0}, b) : (rest < 0) != (b < 0) ? rest + b : rest;
  });
}

void map_truths(Map function, const ExactRun& run) {
  if (function == Map::bit_and) return run.apply<bool>([](bool a, bool b) { return a && b; });
  if (function == Map::bit_or) return run.apply<bool>([](bool a, bool b) { return a || b; });
  run.apply<bool>([](bool a, bool b) { return a != b; });
}

/// SSE2 compares at most 32 bits of integers.
template <class T>
bool are_equal(T a, T b) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    const auto differences = static_cast<std::uint64_t>(a ^ b);
    return (static_cast<std::uint32_t>(differences) |
            static_cast<std::uint32_t>(differences >> 32)) == 0;
  } else {
    return a == b;
  }
}

template <class T>
void map_run(Map function, const ExactRun& run) {
  if (function == Map::equal) return run.apply<T, bool>([](T a, T b) { return are_equal(a, b); });
  if (function == Map::unequal) return run.apply<T, bool>([](T a, T b) { return a != b; });
  if constexpr (std::is_floating_point_v<T>) {
    if (function == Map::equal_size)
      return run.apply<T, bool>([](T a, T b) { return std::abs(a) == b; });
  }
  if (function == Map::less) return run.apply<T, bool>([](T a, T b) { return a < b; });
  if (function == Map::less_equal) return run.apply<T, bool>([](T a, T b) { return a <= b; });
  if (function == Map::select)
    return run.apply_to_three<T, bool>([](std::uint8_t a, T b, T c) { return a != 0 ? b : c; });
  if constexpr (std::same_as<T, bool>) {
    map_truths(function, run);
  } else if constexpr (std::is_integral_v<T>) {
    map_integers<T>(function, run);
  } else {
    map_reals<T>(function, run);
  }
}

/// Copies of an operand that is repeated along a row, so that one loop serves every broadcast.
class Repeated {
 public:
  static constexpr Index length = 512;

  const void* fill(const std::byte* element, Index bytes, Index count) {
    if (element == source_) return copies_.data();
    source_ = element;
    std::uint64_t pattern = 0;
    std::memcpy(&pattern, element, bytes);
    for (Index filled = bytes; filled < 8; filled *= 2) pattern |= pattern << 8 * filled;
    for (Index at = 0; at < count * bytes; at += 8) std::memcpy(&copies_[at], &pattern, 8);
    return copies_.data();
  }

 private:
  const std::byte* source_ = nullptr;
  alignas(64) std::array<std::byte, length * 8> copies_;
};

}  // namespace

void run(const ExactMapStep& step, const StepCall& call) {
  const auto loop = with_type(step.type, []<class T>(T) -> void (*)(Map, const ExactRun&) {
    if constexpr (std::is_arithmetic_v<T>) return map_run<T>;
    throw std::logic_error("a step of 16 bits has reached a loop that cannot widen them");
  });
  const Index size = size_of(step.type);
  const std::array bytes = {compares(step.function) ? 1 : size,
                            step.function == Map::select ? 1 : size, size, size};
  call.for_each_plane(step.nest, [&](Nest::Offsets at, const auto& rows, const auto& columns) {
    std::array<Repeated, 3> repeated;
    const bool repeats = std::ranges::count(columns.strides, 0) > 0;
    const Index longest = repeats ? std::min(Repeated::length, columns.size) : columns.size;
    for (Index row = 0; row < rows.size; ++row, Nest::advance(at, rows, 1)) {
      for (Index first = 0; first < columns.size; first += longest) {
        ExactRun part = {static_cast<std::byte*>(call.output) + (at[0] + first) * bytes[0],
                         {},
                         std::min(longest, columns.size - first)};
        for (int k = 0; k < 3; ++k) {
          const std::byte* from = call.input<std::byte>(k) + at[k + 1] * bytes[k + 1];
          part.operands[k] = columns.strides[k + 1] != 0
                                 ? from + first * bytes[k + 1]
                                 : repeated[k].fill(from, bytes[k + 1], longest);
        }
        loop(step.function, part);
      }
    }
  });
}

}  // namespace faltung::graph
