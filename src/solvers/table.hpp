// The tables of the CPU's solvers, one for each kind of problem. The planner asks them in order.
#pragma once

#include <span>

#include "core/solver.hpp"

namespace faltung {

std::span<const Solver<ConvProblem>> cpu_conv_solvers();
std::span<const Solver<ConvProblem>> cpu_weight_gradient_solvers();
std::span<const Solver<MatmulProblem>> cpu_matmul_solvers();
std::span<const Solver<ConvProblem>> cpu_integer_conv_solvers();
std::span<const Solver<MatmulProblem>> cpu_integer_matmul_solvers();

}  // namespace faltung
