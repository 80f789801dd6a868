// Reading and writing elements of any stored type as values of the type of its sums.
#pragma once

#include "kernels/simd.hpp"

namespace faltung::FALTUNG_ISA {

/// The type of the sums for elements of type `Stored`.
template <class Stored>
using SumType = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

inline Floats widen(Float16 /*type*/, Halves x) { return from_float16(x); }
inline Floats widen(BFloat16 /*type*/, Halves x) {
  return __builtin_bit_cast(Floats, extend(x) << 16);
}

// Both conversions round to the nearest, and ties to even.
inline Halves narrow(Float16 /*type*/, Floats x) { return to_float16(x); }
inline Halves narrow(BFloat16 /*type*/, Floats x) {
  const auto bits = __builtin_bit_cast(Words, x);
  const Words rounded = bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector((is_nan(x) ? bits | 0x400000 : rounded) >> 16, Halves);
}

/// Loads a vector, and converts it to the type of the sums. `part` is AllLanes or FirstLanes.
template <class Stored, class Part>
FALTUNG_INLINE Vector<SumType<Stored>> load(const Stored* from, Part part) {
  if constexpr (sizeof(Stored) == 2) {
    return widen(Stored{}, part.load_halves(from));
  } else {
    return part.load(from);
  }
}

template <class Stored, class Part>
FALTUNG_INLINE void store(Stored* to, Vector<SumType<Stored>> x, Part part) {
  if constexpr (sizeof(Stored) == 2) {
    part.store_halves(to, narrow(Stored{}, x));
  } else {
    part.store(to, x);
  }
}

template <class Stored>
FALTUNG_INLINE SumType<Stored> load_one(const Stored* from) {
  if constexpr (sizeof(Stored) == 2) {
    return widen(Stored{}, Halves{from->bits})[0];
  } else {
    return *from;
  }
}

template <class Stored>
FALTUNG_INLINE void store_one(Stored* to, SumType<Stored> x) {
  if constexpr (sizeof(Stored) == 2) {
    to->bits = narrow(Stored{}, splat(x))[0];
  } else {
    *to = x;
  }
}

/// Returns alpha * x + beta * (what the output holds). It does not read the output if beta is 0.
template <class T>
class Blender {
 public:
  explicit Blender(const Blend& blend)
      : alpha_(static_cast<T>(blend.alpha)), beta_(static_cast<T>(blend.beta)) {}

  template <class Stored, class Part>
  FALTUNG_INLINE Vector<T> operator()(Vector<T> x, const Stored* output, Part part) const {
    return beta_ == 0 ? x * alpha_ : fma(load(output, part), splat(beta_), x * alpha_);
  }

 private:
  T alpha_;
  T beta_;
};

}  // namespace faltung::FALTUNG_ISA
