// Elements in memory, and the float32 arithmetic on them that all kernels share.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/types.hpp"
#include "cuda/kernels/launch.hpp"
#include "faltung/fused.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace faltung::cuda {

/// Calls visit(T{}), where T is the C++ type of `dtype`. The type must not be float64.
template <class Visit>
void with_element(DType dtype, const Visit& visit) {
  with_float_type(dtype, [&]<class T>(T element) {
    if constexpr (!std::same_as<T, double>) visit(element);
  });
}

FALTUNG_DEVICE float widened(float value) { return value; }
FALTUNG_DEVICE void round_to(float& to, float value) { to = value; }

#ifdef __CUDACC__

FALTUNG_DEVICE float widened(Float16 value) { return __half2float(__ushort_as_half(value.bits)); }
FALTUNG_DEVICE float widened(BFloat16 value) { return __uint_as_float(unsigned{value.bits} << 16); }
FALTUNG_DEVICE void round_to(Float16& to, float value) {
  to.bits = __half_as_ushort(__float2half_rn(value));
}
FALTUNG_DEVICE void round_to(BFloat16& to, float value) {
  to.bits = __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

#else

inline float widened(Float16 value) {
  const std::uint32_t size = value.bits & 0x7fffU;
  const float scaled =
      std::bit_cast<float>(size << 13 | (size >= 0x7c00 ? 0x7f800000 : 0)) * 0x1p112F;
  return size == value.bits ? scaled : -scaled;
}

inline float widened(BFloat16 value) {
  return std::bit_cast<float>(std::uint32_t{value.bits} << 16);
}

inline void round_to(Float16& to, float value) {
  const float size = std::abs(value);
  const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
  const int bits =
      std::isnan(value) ? 0x7e00
      : exponent > 15
          ? 0x7c00
          : ((exponent + 14) << 10) + static_cast<int>(std::rint(std::ldexp(size, 10 - exponent)));
  to.bits = static_cast<std::uint16_t>(std::signbit(value) ? bits | 0x8000 : bits);
}

inline void round_to(BFloat16& to, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  to.bits = std::isnan(value)
                ? 0x7fc0
                : static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#endif

/// Adjacent elements that one instruction loads or stores.
template <class T, int Count>
struct alignas(sizeof(T) * Count) Run {
  T values[Count];
};

/// Returns the maximum, or NaN if either argument is NaN.
FALTUNG_DEVICE float larger(float a, float b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
#else
  return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
#endif
}

FALTUNG_DEVICE bool is_finite(float value) { return fabsf(value) < HUGE_VALF; }

/// Kahan's compensated sum, whose error does not grow with the number of terms.
class LongSum {
 public:
  FALTUNG_DEVICE void add(float term) {
    const float corrected = term - excess_;
    const float next = sum_ + corrected;
    excess_ = is_finite(next) ? (next - sum_) - corrected : 0;  // An infinity must not become NaN.
    sum_ = next;
  }

  FALTUNG_DEVICE float value() const { return sum_; }

 private:
  float sum_ = 0;
  float excess_ = 0;
};

/// An Activation with its slope as a float, since doubles are slow on most GPUs. It passes NaN on.
struct Activate {
  Activation::Kind kind = Activation::none;
  float slope = 0;

  Activate() = default;
  explicit Activate(const Activation& given)
      : kind(given.kind), slope(static_cast<float>(given.slope)) {}

  FALTUNG_DEVICE float operator()(float x) const {
    switch (kind) {
      case Activation::none: return x;
      case Activation::relu: return larger(x, 0);
      case Activation::relu6: return x > 6 ? 6 : larger(x, 0);
      case Activation::leaky_relu: return x < 0 ? x * slope : x;
      case Activation::gelu: return x * erfcf(x * -0.70710678F) * 0.5F;
      case Activation::silu: return x / (1 + expf(-x));
      case Activation::hardswish: return x * fminf(fmaxf(x + 3, 0), 6) * (1.F / 6);
      case Activation::sigmoid: return 1 / (1 + expf(-x));
      case Activation::tanh: return tanhf(x);
    }
    return x;
  }
};

/// Divides integers below 2^31 with a multiplication and a shift. A GPU's own division takes some
/// twenty instructions.
class Divisor {
 public:
  Divisor() = default;

  /// The divisor must be from 1 to 2^31 - 1.
  explicit Divisor(Index divisor)
      : value_(static_cast<unsigned>(divisor)),
        shift_(static_cast<unsigned>(std::bit_width(value_ - 1))) {
    magic_ = static_cast<unsigned>((((std::uint64_t{1} << shift_) - value_) << 32) / value_ + 1);
  }

  FALTUNG_DEVICE int value() const { return static_cast<int>(value_); }

  /// Leaves the quotient in `number`, and returns the remainder.
  FALTUNG_DEVICE int divmod(unsigned& number) const {
    const unsigned whole = number;
    number = (static_cast<unsigned>(std::uint64_t{whole} * magic_ >> 32) + whole) >> shift_;
    return static_cast<int>(whole - number * value_);
  }

 private:
  unsigned value_ = 1;
  unsigned shift_ = 0;
  unsigned magic_ = 1;
};

}  // namespace faltung::cuda
