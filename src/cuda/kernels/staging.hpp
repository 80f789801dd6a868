// Loads into shared memory and the arguments of a call, for the gather and depthwise kernels. Both
// work on float32 tiles there, whatever the type of the arrays.
#pragma once

#include <limits>

#include "core/plan.hpp"
#include "core/problem.hpp"
#include "cuda/kernels/element.hpp"

#ifdef __CUDACC__
#define FALTUNG_UNROLL_BY_4 _Pragma("unroll 4")
#else
#define FALTUNG_UNROLL_BY_4
#endif

namespace faltung::cuda {

/// Four floats, which one instruction reads from shared memory.
using Quad = Run<float, 4>;

/// Converts a size or a stride to int. The solver has checked that all of them fit.
constexpr int narrow(Index number) { return static_cast<int>(number); }

/// Returns whether 0 <= at < size.
FALTUNG_DEVICE bool within(int at, int size) {
  return static_cast<unsigned>(at) < static_cast<unsigned>(size);
}

/// An element of an array in global memory or, unless `inside`, a zero.
template <class T>
struct GlobalElement {
  const T* array = nullptr;
  int offset = 0;
  bool inside = true;

  FALTUNG_DEVICE float load() const { return widened(inside ? array[offset] : T{}); }
};

/// Starts a copy into shared memory. A float32 passes through no register, so that a thread can
/// have all of its copies in flight at once.
template <class T>
FALTUNG_DEVICE void fetch(float* to, const GlobalElement<T>& from) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    asm volatile(
        "{ .reg .pred outside; setp.eq.s32 outside, %2, 0;"
        "  cp.async.ca.shared.global [%0], [%1], 4, outside; }"
        :
        : "r"(static_cast<unsigned>(__cvta_generic_to_shared(to))), "l"(from.array + from.offset),
          "r"(int{from.inside}));
    return;
  }
#endif
  *to = from.load();
}

/// Fetches from(n) to to(n) for each n below `count`. The 16-bit types must pass through registers,
/// so `Batch` loads start before the first is waited for. A larger batch hides more latency, but
/// has more idle slots at the end.
template <int Batch, class From, class To>
FALTUNG_DEVICE void fetch_all(int count, const From& from, const To& to) {
  if constexpr (std::is_same_v<decltype(from(0)), GlobalElement<float>>) {
    // Reading shared memory stalls the copy after it, so four copies' reads come first.
    int first = 0;
    FALTUNG_NO_UNROLL
    for (; first + 4 <= count; first += 4) {
      const GlobalElement<float> wanted[] = {from(first), from(first + 1), from(first + 2),
                                             from(first + 3)};
      FALTUNG_UNROLL
      for (int at = 0; at < 4; ++at) fetch(to(first + at), wanted[at]);
    }
    FALTUNG_NO_UNROLL
    for (; first < count; ++first) fetch(to(first), from(first));
  } else {
    FALTUNG_NO_UNROLL
    for (int first = 0; first < count; first += Batch) {
      float values[Batch];
      FALTUNG_UNROLL
      for (int at = 0; at < Batch; ++at) {
        values[at] = first + at < count ? from(first + at).load() : 0;
      }
      FALTUNG_UNROLL
      for (int at = 0; at < Batch; ++at) {
        if (first + at < count) *to(first + at) = values[at];
      }
    }
  }
}

/// Waits for this thread's fetches. The other threads can read them in the next step.
FALTUNG_DEVICE void await_fetches() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// The arrays of a call, and its post-ops.
template <class T>
struct CallArguments {
  const T* input;
  const T* weight;
  const T* bias;
  const T* residual;  ///< It is null if the call has no residual.
  T* output;
  float number;
  int bias_stride;
  Activate activate;
  bool activation_is_max;  ///< The activation is larger(x, floor), which is one instruction.
  float floor;

  CallArguments(const ConvProblem& p, const Operands& operands)
      : input(static_cast<const T*>(operands.input)),
        weight(static_cast<const T*>(operands.weight)),
        bias(p.epilogue.bias == BiasKind::none ? nullptr : static_cast<const T*>(operands.bias)),
        residual(p.epilogue.residual ? static_cast<const T*>(operands.residual) : nullptr),
        output(static_cast<T*>(operands.output)),
        number(p.epilogue.bias == BiasKind::scalar ? operands.number : 0),
        bias_stride(p.epilogue.bias == BiasKind::vector ? 1 : 0),
        activate(p.epilogue.activation),
        activation_is_max(activate.kind == Activation::none || activate.kind == Activation::relu),
        floor(activate.kind == Activation::relu ? 0 : -std::numeric_limits<float>::infinity()) {}

  FALTUNG_DEVICE void fetch_bias(float* to, int channel) const {
    if (bias == nullptr) {
      *to = number;
    } else {
      fetch(to, GlobalElement<T>{bias, channel * bias_stride});
    }
  }
};

}  // namespace faltung::cuda
