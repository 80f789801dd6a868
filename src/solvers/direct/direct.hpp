#pragma once

#include "core/solver.hpp"

namespace faltung {

/// A direct plan that computes anew just those boxes of the output that hold a NaN. A transform
/// spreads a NaN or an infinity over its whole tile; this brings it back into its windows. It reads
/// the weights as they are. If no direct solver fits, it is the reference, which computes all anew.
PlanPtr plan_repair(ConvProblem problem, const Resources& resources, const PartPlanner& parts);

}  // namespace faltung
