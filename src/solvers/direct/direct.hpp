// What the direct solvers offer to Winograd's and the FFT's, which recompute the outputs that fail
// their accuracy check.
#pragma once

#include "core/solver.hpp"

namespace faltung {

/// Returns a direct plan for the outputs that a transform has marked with NaN. If it runs with
/// Context::only_nan, it computes just the boxes that hold a NaN, and those boxes do not depend on
/// the threads. It needs no prepared weights. If no direct solver fits the workspace, the plan is
/// the reference, which computes everything anew.
Choice plan_repair(ConvProblem problem, const Resources& resources, const PartPlanner& parts);

}  // namespace faltung
