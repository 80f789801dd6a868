// The kernels that run before and after an engine that only sums: padding, post-ops and pooling.
#pragma once

#include "core/plan.hpp"
#include "core/problem.hpp"

namespace faltung::cuda {

/// Copies the input, with its padding in any mode, into an image that has
/// axes[i].reach(axes[i].output) positions along each axis. The convolution must not be transposed.
void launch_pad(const ConvProblem& problem, const void* input, const ImageStrides& to_strides,
                void* to, GpuStream stream);

/// The sums of a convolution before any post-op, stored in the type of its elements.
struct Sums {
  void* data = nullptr;
  ImageStrides strides;
  /// Set this if a Winograd or FFT engine may have spread a NaN or an infinity. Each sum that is
  /// not finite is then recomputed in place from the definition. That takes one more pass over the
  /// sums.
  bool needs_repair = false;
};

/// Applies the problem's bias, residual, activation and pooling. Without pooling, the sums may be
/// the output itself. It does not take Pass::weight_gradient.
void launch_finish(const ConvProblem& problem, const Sums& sums, const Operands& operands,
                   GpuStream stream);

}  // namespace faltung::cuda
