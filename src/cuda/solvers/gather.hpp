// The bid of the gather kernel, an implicit GEMM, for the solvers that reduce a problem to it.
#pragma once

#include "core/solver.hpp"

namespace faltung::cuda {

/// The problem must have input channels. If it is transposed, it must have no dilation or pooling,
/// and each stride must divide its kernel size.
Offer offer_gather(const ConvProblem& problem, const Resources& resources);

}  // namespace faltung::cuda
