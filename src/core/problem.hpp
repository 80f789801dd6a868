// Problems: everything about a call that its plan may depend on, as plain values.
//
// A solver sees only canonical problems, whose result is not empty. Strides count elements. In
// canonical form the stride of an axis of size 1 is 0, so that it cannot tell two problems apart.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "core/types.hpp"
#include "faltung/fused.hpp"
#include "faltung/geometry.hpp"

namespace faltung {

/// The three bilinear maps of a convolution. A transposed convolution is the input gradient of the
/// convolution with the same weight.
enum class Pass : std::uint8_t { forward, input_gradient, weight_gradient };

/// A bias is contiguous by the time that a plan sees it. On the CPU it has the type of the sums,
/// and on a GPU that of the output.
enum class BiasKind : std::uint8_t { none, scalar, vector };

/// The steps of the output stage that a problem has; see faltung/fused.hpp. The pool is not among
/// them, but in ConvProblem::pool.
struct Epilogue {
  BiasKind bias = BiasKind::none;
  bool residual = false;
  Activation activation{};
  bool scales = false;  ///< A scale always comes with a bias of the same kind, zero if need be.
  bool blends = false;  ///< The call's alpha is not 1, or its beta is not 0.

  friend bool operator==(const Epilogue&, const Epilogue&) = default;
};

inline constexpr int spatial_axes = 3;

/// One number for each spatial axis, the outermost first.
using Extent = std::array<Index, spatial_axes>;

/// The strides of an image or, with `outer` and `channel` for its first two axes, of a weight.
struct ImageStrides {
  Index outer = 0;
  Index channel = 0;
  Extent spatial{};

  friend bool operator==(const ImageStrides&, const ImageStrides&) = default;
};

/// A window that slides along one axis: position o of the result covers the positions
/// o * stride + tap * dilation - pad of its source. The padding at the far end is whatever
/// `output` implies. The default is an axis that is not there.
struct Window {
  Index input = 1;
  Index output = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index pad = 0;  ///< A negative pad crops. Only the parts of a rewritten problem have one.

  /// Returns the number of positions from the first tap to the last, both included.
  Index span() const { return (kernel - 1) * dilation + 1; }

  /// Returns how many positions of the source `count` neighbouring windows cover.
  Index reach(Index count) const { return (count - 1) * stride + span(); }

  /// Returns whether each position of the result reads only the same position of the source.
  bool is_identity() const { return kernel == 1 && stride == 1 && pad == 0 && input == output; }

  friend bool operator==(const Window&, const Window&) = default;
};

using Windows = std::array<Window, spatial_axes>;

/// `input` always names the operand that is read and `output` the one that is written. So in
/// Pass::input_gradient it is the input's position i that touches the output's positions
/// i * stride + tap * dilation - pad, and the weight is (in, out / groups, kernel...).
/// A flipped kernel is a weight with negative strides.
///
/// The exception is Pass::weight_gradient, whose fields all describe the forward convolution. It
/// has no output stage but the blend. Its Operands are that convolution's input, then the gradient
/// of its output, and last the weight's gradient, which is written.
struct ConvProblem {
  Device device = Device::cpu;
  Pass pass = Pass::forward;
  Types types;
  PaddingMode padding_mode = PaddingMode::zeros;
  bool prepared = false;  ///< The weights are a layer's, and so can be packed ahead.
  Epilogue epilogue;

  Index batch = 1;
  Index groups = 1;
  Index in_channels = 1;   ///< Each group has so many input channels, which may be 0.
  Index out_channels = 1;  ///< Each group has so many output channels.
  Windows axes{};          ///< With fewer than three spatial axes, the first ones are absent.

  /// The result is max-pooled with these windows, so pool[i].input is axes[i].output. On an axis
  /// that is not pooled, the kernel and the stride are 1. Padding is never taken as the maximum.
  Windows pool{};

  ImageStrides input{};
  ImageStrides weight{};    ///< These strides apply within one group.
  Index weight_group = 0;   ///< The stride from one group's weights to the next's.
  ImageStrides residual{};  ///< The residual has the result's shape before pooling.
  ImageStrides output{};    ///< The output has the result's shape after pooling.

  bool pooled() const {
    for (const Window& window : pool) {
      if (window.kernel != 1 || window.stride != 1) return true;
    }
    return false;
  }

  Index taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  Index weight_count() const { return groups * out_channels * in_channels * taps(); }

  /// Returns the number of pixels in one image of the result, before pooling.
  Index pixels() const { return axes[0].output * axes[1].output * axes[2].output; }

  friend bool operator==(const ConvProblem&, const ConvProblem&) = default;
};

struct MatrixStrides {
  Index row = 0;
  Index column = 0;

  friend bool operator==(const MatrixStrides&, const MatrixStrides&) = default;
};

/// An axis along which products repeat, and how far each operand moves along it.
struct BatchAxis {
  Index size = 1;
  Index a = 0;
  Index b = 0;
  Index bias = 0;
  Index residual = 0;
  Index c = 0;

  friend bool operator==(const BatchAxis&, const BatchAxis&) = default;
};

/// Names the factor of a product that is a layer's weight, and so can be packed ahead.
enum class Factor : std::uint8_t { neither, a, b };

/// c (m x n) = a (m x k) times b (k x n), for each position of the batch axes.
struct MatmulProblem {
  Device device = Device::cpu;
  Types types;
  Factor prepared = Factor::neither;
  Epilogue epilogue;

  Index m = 1;
  Index k = 1;  ///< The sum may have no terms.
  Index n = 1;
  MatrixStrides a;
  MatrixStrides b;

  /// The bias's strides are {0, 1} if it has a value for each column, {1, 0} if it has one for each
  /// row, and otherwise {0, 0}.
  MatrixStrides bias;

  MatrixStrides residual;
  MatrixStrides c;

  int batch_rank = 0;

  /// The outermost axis comes first. Unused axes keep their default values.
  std::array<BatchAxis, max_rank - 2> batch;

  Index batch_size() const {
    Index size = 1;
    for (int axis = 0; axis < batch_rank; ++axis) size *= batch[axis].size;
    return size;
  }

  friend bool operator==(const MatmulProblem&, const MatmulProblem&) = default;
};

/// Returns the problem that takes the gradient of a convolution's output to that of its input, with
/// the same weight. The convolution must pad with zeros, and have no output stage.
ConvProblem adjoint(ConvProblem problem);

/// Returns the product c^T = b^T a^T, which is the same computation with the factors' pointers
/// exchanged.
MatmulProblem transposed(MatmulProblem problem);

/// Returns the same computation on the same pointers, in the one form that solvers see: axes of
/// size 1 are dropped, axes are merged where they can be, and a field that has no effect has its
/// default value.
ConvProblem canonical(ConvProblem problem);
MatmulProblem canonical(MatmulProblem problem);

std::size_t hash_of(const ConvProblem& problem);
std::size_t hash_of(const MatmulProblem& problem);

/// Returns the problem line, the text that names a problem in logs, tests and the tuning file.
std::string to_string(const ConvProblem& problem);
std::string to_string(const MatmulProblem& problem);

}  // namespace faltung
