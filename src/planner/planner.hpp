// Decides on a problem's plan, and remembers it. A forced algorithm comes first, then a tuning
// result, and then the cost model. Each function takes a canonical ConvProblem or MatmulProblem.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "core/solver.hpp"
#include "faltung/explain.hpp"
#include "faltung/tuning.hpp"

namespace faltung {

class Tunings;

/// What a call asks of the planner besides its problem.
struct Request {
  Resources resources{};
  /// The algorithm to force, which is one of algorithm_names(), or empty for none. The name of a
  /// convolution's algorithm leaves a product's choice free, and the other way round, so that a
  /// whole network can run under it.
  std::string_view algorithm{};
  Tunings* tunings = nullptr;  ///< Null leaves the choice to the cost model.
  bool tune = false;           ///< A problem that has no tuning result yet is timed.
  double tune_seconds = 1;     ///< The timing of one problem takes about so long at most.
  bool (*interrupt_check)() = nullptr;

  friend bool operator==(const Request&, const Request&) = default;
};

/// Returns the name of the kernels' instruction set, or of the GPU's architecture.
std::string isa_of(const Resources& resources);

struct Decision : Choice {
  const char* basis = "model";  ///< This says what chose the plan, as in Explanation::basis.
  bool provisional = false;     ///< The timing was put off, so the decision is not cached.
};

/// Returns the plan for a problem, from the cache if it is there. Throws ValueError if a forced
/// algorithm refuses the problem.
template <class Problem>
Decision decide(const Problem& problem, const Request& request);

/// Returns what decide() would do if it timed nothing.
template <class Problem>
Explanation explain_decision(const Problem& problem, Request request);

/// Times the candidates and stores the winner. If a stored result matches, it does so only if
/// `again` is set.
template <class Problem>
Tuning tune_problem(const Problem& problem, const Request& request, bool again);

/// The smallest allocations that have failed during a call.
struct Shortage {
  std::size_t workspace_bytes = std::numeric_limits<std::size_t>::max();
  std::size_t packed_bytes = std::numeric_limits<std::size_t>::max();
};

/// Returns the best plan that needs less memory than what has failed. It is not cached, since the
/// next call may find the memory.
template <class Problem>
Decision decide_within(const Problem& problem, const Request& request, const Shortage& shortage);

}  // namespace faltung
