// Asks the solvers for their bids. Each function takes a canonical ConvProblem or MatmulProblem.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/solver.hpp"

namespace faltung {

/// Returns the names of all solvers, including the GPU library's once that is loaded. The views
/// stay valid for ever.
std::vector<std::string_view> algorithm_names();

/// One solver's answer. A bid that exceeds the workspace limit has become a refusal.
struct Answer {
  std::string_view algorithm;
  Offer offer;

  const Bid* bid() const { return std::get_if<Bid>(&offer); }
  double cost() const { return bid() != nullptr ? bid()->cost : any_cost; }
};

/// Returns every solver's answer, the cheapest first and refusals last. The first is always a bid.
template <class Problem>
std::vector<Answer> rank(const Problem& problem, const Resources& resources);

/// Returns the bid that rank() would put first, with less work. It is empty unless it costs less
/// than `to_beat`.
template <class Problem>
Bid best_bid(const Problem& problem, const Resources& resources, double to_beat = any_cost);

/// Returns the named solver's answer, or nothing if no solver for this kind of problem has the
/// name.
template <class Problem>
std::optional<Answer> ask(std::string_view algorithm, const Problem& problem,
                          const Resources& resources);

}  // namespace faltung
