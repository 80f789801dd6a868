// The choice of the adapters through which a solver is asked for its offer.
#include "solvers/adapters.hpp"

#include "kernels/select.hpp"

namespace faltung {
namespace {

void keep_better(Offer& best, Offer offer, const Resources& resources) {
  const Bid* bid = std::get_if<Bid>(&offer);
  const Bid* leader = std::get_if<Bid>(&best);
  if (bid != nullptr && (leader == nullptr || bid->beats(*leader, resources.workspace_limit)))
    best = std::move(offer);
}

/// Asks the solver once for each micro-kernel that has the problem's types, and keeps the best bid.
template <class Problem>
Offer offer_with_best_micro_kernel(const Solver<Problem>& solver, const Problem& problem,
                                   const BidRequest& request) {
  Resources resources = request.resources;
  resources.micro_kernel = 0;
  Offer best = solver.offer(problem, {resources, request.parts, request.to_beat});
  const MicroKernelFamily* const* families = resources.kernels->micro_kernels;
  while (const MicroKernelFamily* family = families[++resources.micro_kernel]) {
    if (shape_for(*family, problem.types).name == nullptr) continue;
    keep_better(best, solver.offer(problem, {resources, request.parts, request.to_beat}),
                resources);
  }
  return best;
}

}  // namespace

template <class Problem>
Offer offer_adapted(const Solver<Problem>& solver, const Problem& problem,
                    const BidRequest& request) {
  const auto has = [&](SolverTrait trait) { return (solver.traits & trait) != 0; };
  const auto rewritten = [&](const Problem& simpler, const BidRequest& same) {
    return offer_adapted(solver, simpler, same);
  };
  if constexpr (std::same_as<Problem, ConvProblem>) {
    if (has(forward_only) && problem.pass != Pass::forward)
      return offer_flipped(problem, request, rewritten);
  }
  if ((has(cannot_scale) && problem.epilogue.scales) ||
      (has(cannot_blend) && problem.epilogue.blends)) {
    return offer_buffered(problem, request, rewritten);
  }
  Offer offer = has(uses_micro_kernel) ? offer_with_best_micro_kernel(solver, problem, request)
                                       : solver.offer(problem, request);
  if constexpr (std::same_as<Problem, ConvProblem>) {
    if (has(may_pool_apart) && gains_from_pooling_apart(problem, request.resources))
      keep_better(offer, offer_buffered(problem, request, rewritten), request.resources);
  }
  return offer;
}

template Offer offer_adapted(const Solver<ConvProblem>&, const ConvProblem&, const BidRequest&);
template Offer offer_adapted(const Solver<MatmulProblem>&, const MatmulProblem&, const BidRequest&);

}  // namespace faltung
