// A solver is one algorithm, which bids for a problem or says why it cannot. A bid is only an
// estimate, so that the planner pays for building one plan rather than all.
#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <variant>

#include "core/plan.hpp"
#include "core/problem.hpp"
#include "faltung/options.hpp"

namespace faltung {

struct Gpu;
struct KernelSet;
struct Rates;

/// What the network around a layer means for its plan.
struct Surroundings {
  /// The weights come from main memory, since other layers have used the caches since the last
  /// call.
  bool cold_weights = false;

  /// A byte that the layer keeps beside its weight must save each call so many multiply-adds.
  float kept_byte_price = 0;

  friend bool operator==(const Surroundings&, const Surroundings&) = default;
};

/// The hardware, memory and accuracy that a plan may use.
struct Resources {
  const KernelSet* kernels = nullptr;
  int threads = 1;
  std::size_t workspace_limit = 0;
  Accuracy accuracy = Accuracy::standard;
  const Rates* rates = nullptr;  ///< If it is set, the cost model takes these rates.
  int micro_kernel = 0;  ///< The solver is to bid with this entry of KernelSet::micro_kernels.

  Surroundings network{};

  /// The input is likely to be mostly zeros, as a rectified map is.
  bool sparse_input = false;

  /// A problem on a GPU runs on this one. All of its operands but the bias are aligned to
  /// `alignment` bytes, which is either `vector_bytes` or the size of an element.
  const Gpu* gpu = nullptr;
  int alignment = 0;
  static constexpr int vector_bytes = 16;
  bool tf32 = false;  ///< A GPU may round float32 operands for its tensor cores.

  /// Returns the resources that remain for the parts of a plan that holds `bytes` of workspace
  /// itself.
  Resources without(std::size_t bytes) const {
    Resources rest = *this;
    rest.workspace_limit -= bytes < workspace_limit ? bytes : workspace_limit;
    return rest;
  }

  friend bool operator==(const Resources&, const Resources&) = default;
};

/// A plan, with the algorithm's name and the cost from its bid.
struct Choice {
  PlanPtr plan;
  std::string_view algorithm;
  double cost = 0;

  const Plan::Summary& summary() const { return plan->summary(); }

  /// Returns whether a run is worth cancelling. One of under a millisecond or so is spared the
  /// readings of the clock that this takes.
  bool is_long() const { return cost > 2e6; }

  /// Returns the text by which another plan describes this one as its part.
  std::string describe() const { return std::string(algorithm) + ": " + plan->describe(); }
};

inline constexpr double any_cost = std::numeric_limits<double>::infinity();

/// A solver's estimate for a problem, and the means to build its plan. Neither number depends on
/// the threads, and so neither does the choice of an algorithm. A bid without `build` is empty.
struct Bid {
  double cost = any_cost;  ///< The estimated cycles on one core, or nanoseconds on a GPU.

  /// One thread needs so much workspace. The plan takes more for further threads only within the
  /// limit.
  std::size_t workspace_bytes = 0;

  std::function<PlanPtr()> build{};
  std::string_view algorithm{};  ///< The planner fills in the solver's name.

  Choice accept() const { return {build(), algorithm, cost}; }

  /// Returns whether this bid is cheaper than `other`. But a bid that keeps to the workspace limit
  /// beats any that does not, and any bid beats an empty one.
  bool beats(const Bid& other, std::size_t limit) const {
    if (!build || !other.build) return static_cast<bool>(build);
    const bool fits = workspace_bytes <= limit;
    return fits == (other.workspace_bytes <= limit) ? cost < other.cost : fits;
  }
};

/// Plans the parts (FFTW's child problems) into which a solver has rewritten its problem. A part is
/// made canonical first, and gets its cheapest plan whichever algorithm was forced on the whole.
/// The PartPlanner outlives all bids.
class PartPlanner {
 public:
  virtual ~PartPlanner() = default;

  /// Returns the cheapest bid for the part, or an empty one if none costs less than `to_beat`.
  virtual Bid bid(const ConvProblem& part, const Resources& resources, double to_beat) const = 0;
  virtual Bid bid(const MatmulProblem& part, const Resources& resources, double to_beat) const = 0;

  /// Returns the best plan through the plan cache, which pays for parts that recur.
  virtual Choice plan(const ConvProblem& part, const Resources& resources) const = 0;
  virtual Choice plan(const MatmulProblem& part, const Resources& resources) const = 0;
};

/// What the planner gives a solver besides the problem.
struct BidRequest {
  const Resources& resources;
  const PartPlanner& parts;
  /// A solver that is sure to cost at least this may save its search, and make an empty bid.
  double to_beat = any_cost;
};

/// A solver's reason for not bidding. It follows the algorithm's name in a sentence, as in "needs a
/// 1x1 kernel". Most solvers refuse most problems, and nobody reads why, so a literal is not
/// copied.
class Refusal {
 public:
  Refusal(const char* literal) : literal_(literal) {}
  Refusal(std::string text) : text_(std::move(text)) {}

  std::string reason() const { return literal_ + text_; }

 private:
  const char* literal_ = "";
  std::string text_;
};

using Offer = std::variant<Bid, Refusal>;

template <class Problem>
struct Solver {
  std::string_view name;  ///< It is unique in its table. A gradient's solver may share it.
  Offer (*offer)(const Problem& problem, const BidRequest& request);
  unsigned traits = 0;  ///< These are the flags of solvers/adapters.hpp.
};

}  // namespace faltung
