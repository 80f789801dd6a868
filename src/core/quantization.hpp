// The output stage of an integer problem. Each sum is that of (input - input_zero) * weight, so
// padding stands for the zero point. What becomes of it depends on the output's type:
//
//     int32     activation(sum + bias + residual), where the activation is none or ReLU
//     float32   activation(real + residual), with real = float(sum + bias) * scale + shift
//     8 bits    q = round(real), and with a residual r of the output's type
//               round((q - zero) * own_scale + (r - residual_zero) * residual_scale)
//
// These are the steps of ONNX's QLinearConv, and of an Add between quantized tensors. Each
// operation rounds to float32 by itself, so every instruction set gives the same bits.
#pragma once

#include <cstdint>

namespace faltung {

/// Rounds to the nearest integer, with ties to the even one, adds `zero`, and keeps the result from
/// `low` to `high`.
struct Rounding {
  std::int32_t zero = 0;
  std::int32_t low = 0;
  std::int32_t high = 0;
};

/// The numbers of the stage besides the bias and the scale. Those two always have a value for each
/// output channel, of int32 and of float32.
struct Quantization {
  std::int32_t input_zero = 0;
  const float* shift = nullptr;  ///< Unless it is null, it has a value for each output channel.
  Rounding rounding{};

  // These count only for an 8-bit output with a residual.
  float own_scale = 1;
  float residual_scale = 1;
  std::int32_t residual_zero = 0;
  Rounding sum_rounding{};
};

inline constexpr Quantization no_quantization{};

}  // namespace faltung
