// Convolution in one to three dimensions, with the meaning of torch.nn.functional.
//
//   Array y = conv(x, w, {.bias = b, .stride = 2, .padding = 3, .activation = Activation::relu});
//
// The weight's rank gives the number of spatial axes. It is (out, in / groups, kernel...), or
// (in, out / groups, kernel...) when transposed. The input is (batch, channels, spatial...) or
// (channels, spatial...). A new result is channels-last when the input is.
#pragma once

#include <memory>
#include <optional>

#include "faltung/array.hpp"
#include "faltung/explain.hpp"
#include "faltung/fused.hpp"
#include "faltung/geometry.hpp"
#include "faltung/stream.hpp"

namespace faltung {

/// Everything about a convolution but its input and weight.
struct ConvParams {
  Bias bias{};
  PerAxis stride = 1;
  Padding padding{};
  PerAxis dilation = 1;
  Index groups = 1;
  PaddingMode padding_mode = PaddingMode::zeros;
  bool transposed = false;
  PerAxis output_padding = 0;  ///< Only a transposed convolution may have it.
  Activation activation{};
  std::optional<MaxPool> pool{};
  Scale scale{};
};

/// The arrays of one call besides its input.
struct ConvArrays {
  /// The residual is added before the activation. It broadcasts to the result's shape before
  /// pooling.
  std::optional<View> residual{};
  /// If this is given, the result is written here. It may overlap the other operands.
  std::optional<MutableView> out{};
  Blend blend{};
};

/// Returns the result, or an empty Array if it went to `arrays.out`.
Array conv(const View& input, const View& weight, const ConvParams& params = {},
           const ConvArrays& arrays = {});

/// Returns what conv() would do with these arguments. It reads no data and computes nothing.
Explanation explain_conv(const View& input, const View& weight, const ConvParams& params = {},
                         const ConvArrays& arrays = {});

/// A convolution with its own copy of the weight, bias and scale, packed once for the kernels. It
/// takes any batch and spatial size, from any number of threads at once. Copies share their state.
/// A layer that was moved from throws ValueError until another is assigned to it.
class Conv {
 public:
  explicit Conv(const View& weight, const ConvParams& params = {});

  /// Returns the result, or an empty Array if it went to `arrays.out`.
  Array operator()(const View& input, const ConvArrays& arrays = {}) const;
  Explanation explain(const View& input, const ConvArrays& arrays = {}) const;

  /// Returns a stream along one of the spatial axes, counted from the end. The layer must be on the
  /// CPU, and its padding must not be circular.
  Stream stream(int axis = -1) const;

  /// Returns the size of the layer's copies, and of the packed forms that calls have asked for. The
  /// layer keeps at most four packed forms.
  std::size_t held_bytes() const;

  /// These return the layer's own copies, which are dense, and valid while the layer lives.
  View weight() const;
  const ConvParams& params() const;

 private:
  struct State;
  State& state() const;

  std::shared_ptr<State> state_;
};

}  // namespace faltung
