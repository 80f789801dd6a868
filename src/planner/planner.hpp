// Asks every solver about a problem, takes the cheapest plan, and remembers it.
#pragma once

#include <string_view>
#include <vector>

#include "core/solver.hpp"
#include "faltung/explain.hpp"

namespace faltung {

/// What a call asks of the planner besides its problem.
struct Request {
  Resources resources;
  /// Empty, or one of algorithm_names(). The name of a convolution's algorithm leaves a product's
  /// choice free, and the other way round, so that a whole network can run under it.
  std::string_view algorithm;

  friend bool operator==(const Request&, const Request&) = default;
};

struct Decision {
  PlanPtr plan;
  std::string_view algorithm;
};

/// The names of all solvers. The views stay valid for ever.
std::vector<std::string_view> algorithm_names();

// Both take a canonical ConvProblem or MatmulProblem, and throw ValueError if the algorithm that is
// asked for refuses it.
template <class Problem>
Decision decide(const Problem& problem, const Request& request);

template <class Problem>
Explanation explain_decision(const Problem& problem, const Request& request);

}  // namespace faltung
