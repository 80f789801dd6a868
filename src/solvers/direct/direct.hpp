#pragma once

#include "core/solver.hpp"

namespace faltung {

/// A direct plan for what a transform got wrong. With Context::only_nan it computes just the boxes
/// of the output that hold a NaN, and those do not depend on the threads. It reads the weights as
/// they are. If no direct solver fits, it is the reference, which computes all anew.
Choice plan_repair(ConvProblem problem, const Resources& resources, const PartPlanner& parts);

}  // namespace faltung
