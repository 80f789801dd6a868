// A strip is what a thread of a streaming kernel works on: evenly spaced elements that fill 16
// bytes. Where they are adjacent and aligned, one instruction moves them all.
#pragma once

#include <cstdint>

#include "core/plan.hpp"
#include "core/problem.hpp"
#include "cuda/kernels/element.hpp"

namespace faltung::cuda {

inline constexpr int strip_bytes = 16;

template <class T>
inline constexpr int strip_length = strip_bytes / sizeof(T);

/// Returns by how many elements data[at] lies past the alignment of a strip.
template <class T>
FALTUNG_DEVICE int misalignment(const T* data, Index at) {
  return static_cast<int>((reinterpret_cast<std::uintptr_t>(data) / sizeof(T) + at) %
                          strip_length<T>);
}

/// Element i of a strip is at `offset + i * stride`, and exists if `first <= i < end`.
struct StripPlace {
  Index offset = 0;
  Index stride = 0;
  int first = 0;
  int end = 0;

  FALTUNG_DEVICE bool has(int element) const { return element >= first && element < end; }

  template <class T>
  FALTUNG_DEVICE bool is_packed(const T* data) const {
    return stride == 1 && end - first == strip_length<T> && misalignment(data, offset) == 0;
  }
};

/// Returns how many elements of a strip exist, if `left` remain before the end of its axis.
template <class T>
FALTUNG_DEVICE int strip_end(Index left) {
  return left < strip_length<T> ? static_cast<int>(left) : strip_length<T>;
}

/// A strip in its stored type. A thread waits for a load only when it uses the elements, so it
/// leaves them unconverted until it has started all of its loads.
template <class T>
class Strip {
 public:
  static constexpr int length = strip_length<T>;
  using Values = float[length];

  /// Elements that do not exist are loaded as 0.
  FALTUNG_DEVICE void load(const T* data, const StripPlace& place) {
    if (place.is_packed(data)) {
      words_ = *reinterpret_cast<const Words*>(data + place.offset);
      return;
    }
    words_ = {};
    FALTUNG_UNROLL
    for (int at = 0; at < length; ++at) {
      if (place.has(at)) put(at, data[place.offset + at * place.stride]);
    }
  }

  FALTUNG_DEVICE float operator[](int at) const { return widened(get(at)); }

  FALTUNG_DEVICE void store(T* data, const StripPlace& place) const {
    if (place.is_packed(data)) {
      *reinterpret_cast<Words*>(data + place.offset) = words_;
      return;
    }
    FALTUNG_UNROLL
    for (int at = 0; at < length; ++at) {
      if (place.has(at)) data[place.offset + at * place.stride] = get(at);
    }
  }

  FALTUNG_DEVICE static Strip rounded(const Values& values) {
    Strip strip;
    FALTUNG_UNROLL
    for (int at = 0; at < length; ++at) {
      T element;
      round_to(element, values[at]);
      strip.put(at, element);
    }
    return strip;
  }

 private:
  /// The strip is held in 32-bit words, because nvcc would unpack an array of 16-bit elements as
  /// soon as it is loaded.
  struct alignas(strip_bytes) Words {
    std::conditional_t<std::is_same_v<T, float>, float, std::uint32_t> at[4];
  } __attribute__((may_alias));

  FALTUNG_DEVICE T get(int at) const {
    if constexpr (std::is_same_v<T, float>) {
      return words_.at[at];
    } else {
      return {static_cast<std::uint16_t>(words_.at[at / 2] >> at % 2 * 16)};
    }
  }

  /// Sets an element, which must hold 0 beforehand.
  FALTUNG_DEVICE void put(int at, T element) {
    if constexpr (std::is_same_v<T, float>) {
      words_.at[at] = element;
    } else {
      words_.at[at / 2] |= std::uint32_t{element.bits} << at % 2 * 16;
    }
  }

  Words words_{};
};

/// The bias, residual and activation of a call. The first two may be null.
template <class T>
struct GpuPostOps {
  const T* bias = nullptr;
  const T* residual = nullptr;
  float number = -0.F;  ///< This stands in for a null bias. Adding -0 keeps the sign of every zero.
  Activate activate;

  GpuPostOps() = default;
  GpuPostOps(const Epilogue& epilogue, const Operands& operands) : activate(epilogue.activation) {
    if (epilogue.bias != BiasKind::none) {
      bias = static_cast<const T*>(operands.bias);
      number = operands.number;
    }
    if (epilogue.residual) residual = static_cast<const T*>(operands.residual);
  }

  FALTUNG_DEVICE float operator()(float sum, Index bias_at, Index residual_at) const {
    sum += bias != nullptr ? widened(bias[bias_at]) : number;
    if (residual != nullptr) sum += widened(residual[residual_at]);
    return activate(sum);
  }

  FALTUNG_DEVICE void operator()(typename Strip<T>::Values& sums, const StripPlace& bias_place,
                                 const Strip<T>& residuals) const {
    if (bias != nullptr && bias_place.stride != 0) {
      Strip<T> biases;
      biases.load(bias, bias_place);
      each(sums, [&](float sum, int at) { return sum + biases[at]; });
    } else {
      const float one = bias != nullptr ? widened(bias[bias_place.offset]) : number;
      each(sums, [&](float sum, int) { return sum + one; });
    }
    if (residual != nullptr) each(sums, [&](float sum, int at) { return sum + residuals[at]; });
    // The two usual activations, none and ReLU, avoid a switch for each element.
    if (activate.kind == Activation::relu) {
      each(sums, [](float sum, int) { return larger(sum, 0); });
    } else if (activate.kind != Activation::none) {
      each(sums, [&](float sum, int) { return activate(sum); });
    }
  }

 private:
  template <class Change>
  FALTUNG_DEVICE static void each(typename Strip<T>::Values& sums, const Change& change) {
    FALTUNG_UNROLL
    for (int at = 0; at < strip_length<T>; ++at) sums[at] = change(sums[at], at);
  }
};

}  // namespace faltung::cuda
