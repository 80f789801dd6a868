// The reference kernels, which follow the definitions in float32 with compensated sums. They take
// every problem.
#pragma once

#include "core/plan.hpp"
#include "core/problem.hpp"

namespace faltung::cuda {

/// Runs one thread for each element of the output. It does not take Pass::weight_gradient.
void launch_reference(const ConvProblem& problem, const Operands& operands, GpuStream stream);

/// A block of the weight gradient's kernel has so many threads.
inline constexpr int most_lanes = 256;

/// Computes a weight gradient. The sum for each weight is shared by `lanes` threads, which must be
/// a power of two.
void launch_gradient_reference(const ConvProblem& problem, int lanes, const Operands& operands,
                               GpuStream stream);

/// A block of the product's kernel computes a square tile of this side.
inline constexpr int product_tile = 32;

void launch_reference_product(const MatmulProblem& problem, const Operands& operands,
                              GpuStream stream);

}  // namespace faltung::cuda
