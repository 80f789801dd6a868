// The gradients of a convolution, given the gradient of its result.
//
//   const ConvParams params = {.stride = 2, .padding = 1};
//   Array dx = conv_grad_input(dy, w, x.shape(), params);
//   Array dw = conv_grad_weight(dy, x, w.shape(), params);
//   Array db = conv_grad_bias(dy);
//
// `params` describes the forward convolution, which may be transposed. Its bias is not used, and it
// may have no scale, activation or pool. Each function returns the gradient, or an empty Array if
// that went to `target.out`.
#pragma once

#include <optional>

#include "faltung/conv.hpp"

namespace faltung {

struct GradientTarget {
  /// If this is given, the gradient is written here. It may overlap the other operands.
  std::optional<MutableView> out{};
  /// This adds the gradient to `out`, as a beta of 1 does, on any device.
  bool accumulate = false;
  Blend blend{};
};

/// A new result is channels-last when `grad_output` is.
Array conv_grad_input(const View& grad_output, const View& weight, const Dims& input_shape,
                      const ConvParams& params = {}, const GradientTarget& target = {});

Array conv_grad_weight(const View& grad_output, const View& input, const Dims& weight_shape,
                       const ConvParams& params = {}, const GradientTarget& target = {});

/// Sums `grad_output` over all axes but that of the channels, which is 1, or 0 without a batch.
Array conv_grad_bias(const View& grad_output, int channel_axis = 1,
                     const GradientTarget& target = {});

// These return what the functions above would do. They read no data and compute nothing.

Explanation explain_conv_grad_input(const View& grad_output, const View& weight,
                                    const Dims& input_shape, const ConvParams& params = {},
                                    const GradientTarget& target = {});
Explanation explain_conv_grad_weight(const View& grad_output, const View& input,
                                     const Dims& weight_shape, const ConvParams& params = {},
                                     const GradientTarget& target = {});
Explanation explain_conv_grad_bias(const View& grad_output, int channel_axis = 1,
                                   const GradientTarget& target = {});

}  // namespace faltung
