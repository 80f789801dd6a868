// A solver: one algorithm, which offers a plan for a problem or says why it cannot.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <variant>

#include "core/plan.hpp"
#include "core/problem.hpp"
#include "faltung/options.hpp"

namespace faltung {

struct KernelSet;

/// What a plan may use.
struct Resources {
  const KernelSet* kernels = nullptr;
  int threads = 1;
  std::size_t workspace_limit = 0;
  Accuracy accuracy = Accuracy::standard;

  friend bool operator==(const Resources&, const Resources&) = default;
};

/// Plans the parts into which a solver has rewritten its problem. A part is made canonical first,
/// and gets its cheapest plan whichever algorithm was forced on the whole. There always is one.
class PartPlanner {
 public:
  virtual ~PartPlanner() = default;
  virtual PlanPtr plan(const ConvProblem& part, const Resources& resources) const = 0;
  virtual PlanPtr plan(const MatmulProblem& part, const Resources& resources) const = 0;
};

struct Refusal {
  std::string reason;  ///< Follows the algorithm's name in a sentence: "needs a 1x1 kernel".
};

using Offer = std::variant<PlanPtr, Refusal>;

template <class Problem>
struct Solver {
  std::string_view name;  ///< Unique among the solvers of both kinds of problem.
  Device device;
  Offer (*offer)(const Problem& problem, const Resources& resources, const PartPlanner& parts);
};

}  // namespace faltung
