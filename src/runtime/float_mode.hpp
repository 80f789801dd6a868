// A thread's floating-point control register: MXCSR on x86-64, FPCR on AArch64.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace faltung {

struct FloatMode {
  std::uint64_t bits = 0;

  static FloatMode current();
  void apply() const;

  /// Returns this mode with rounding to nearest and no traps, so that a result is the same on any
  /// thread.
  FloatMode for_kernels(bool flush_subnormals) const;
};

#if defined(__x86_64__)

inline FloatMode FloatMode::current() { return {_mm_getcsr()}; }
inline void FloatMode::apply() const { _mm_setcsr(static_cast<unsigned>(bits)); }

inline FloatMode FloatMode::for_kernels(bool flush_subnormals) const {
  // The flags that are raised stay so, since raising one anew stalls the core.
  constexpr std::uint64_t raised_flags = 0x003f;
  constexpr std::uint64_t no_traps = 0x1f80;
  constexpr std::uint64_t flush_results_and_operands = 0x8040;
  return {(bits & raised_flags) | no_traps | (flush_subnormals ? flush_results_and_operands : 0)};
}

#elif defined(__aarch64__)

inline FloatMode FloatMode::current() {
  FloatMode mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode.bits));
  return mode;
}

inline void FloatMode::apply() const { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }

inline FloatMode FloatMode::for_kernels(bool flush_subnormals) const {
  constexpr std::uint64_t flush_to_zero = std::uint64_t{1} << 24;
  return {flush_subnormals ? flush_to_zero : 0};
}

#else

inline FloatMode FloatMode::current() { return {}; }
inline void FloatMode::apply() const {}
inline FloatMode FloatMode::for_kernels(bool /*flush_subnormals*/) const { return {}; }

#endif

/// Saves the thread's floating-point mode, and restores it at the end of the scope.
class FloatModeScope {
 public:
  FloatModeScope() = default;
  ~FloatModeScope() { outer_.apply(); }
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

  FloatMode outer() const { return outer_; }

 private:
  FloatMode outer_ = FloatMode::current();
};

}  // namespace faltung
