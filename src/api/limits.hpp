// Limits the size of a call. Broadcast operands, padding and explanations need no memory, so memory
// does not bound a problem. These limits do, and solvers multiply its sizes without checks.
#pragma once

#include "core/problem.hpp"

namespace faltung {

/// Throws a ValueError that names the limit, if the problem is past one. docs/limits.md states
/// them.
void check_limits(const ConvProblem& problem);
void check_limits(const MatmulProblem& problem);

}  // namespace faltung
