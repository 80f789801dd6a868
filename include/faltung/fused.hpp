// The output stage: the steps that run while a tile of the result is in registers or cache.
//
//   out = alpha * pool(activation(scale * sum + bias + residual)) + beta * out
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "faltung/array.hpp"
#include "faltung/geometry.hpp"

namespace faltung {

/// A bias is nothing, one number (`1.0`, not `1`), or an array with one value or with one for each
/// output channel.
using Bias = std::variant<std::monostate, double, View>;

/// A scale multiplies the sums, and has the same forms as a bias. Only the CPU takes one.
using Scale = Bias;

/// A blend combines a result with what `out` holds. If beta is 0, `out` is not read, and if alpha
/// is 0, no other array is. A GPU takes only the default.
struct Blend {
  double alpha = 1;
  double beta = 0;

  friend bool operator==(const Blend&, const Blend&) = default;
};

/// Every activation passes NaN on. `gelu` is the exact form, with erf.
struct Activation {
  enum Kind : std::uint8_t { none, relu, relu6, leaky_relu, gelu, silu, hardswish, sigmoid, tanh };

  Kind kind = none;
  double slope = 0;  ///< leaky_relu multiplies negative values by this.

  constexpr Activation() = default;
  constexpr Activation(Kind which, double negative_slope = 0.01)
      : kind(which), slope(which == leaky_relu ? negative_slope : 0) {}

  friend bool operator==(const Activation&, const Activation&) = default;
};

std::string_view name_of(Activation::Kind kind);

/// Max-pooling as in torch.nn.MaxPool2d, for any rank. A window that holds a NaN gives NaN.
struct MaxPool {
  PerAxis kernel_size = 2;
  std::optional<PerAxis> stride{};  ///< The default stride is the kernel size.
  PerAxis padding = 0;
  bool ceil_mode = false;
};

}  // namespace faltung
