// Adapters let a solver take problems that it does not handle itself. Its line in table.cpp says
// which of them it needs.
#pragma once

#include "core/function_ref.hpp"
#include "core/solver.hpp"

namespace faltung {

/// The flags of Solver::traits.
enum SolverTrait : std::uint8_t {
  /// The solver takes no transposed convolutions. Those without a stride reach it as ordinary ones
  /// with a reversed kernel.
  forward_only = 1,

  /// The solver multiplies with Machine::micro_kernel(), and so is asked once for each
  /// micro-kernel.
  uses_micro_kernel = 2,

  /// The solver lacks this step of the output stage. For a problem that has the step, it forms
  /// plain sums in the workspace, and the stage is applied to those.
  cannot_scale = 4,
  cannot_blend = 8,

  /// The solver forms a sum anew for each box whose pooling windows hold it. If those overlap, it
  /// also bids for pooling in a pass of its own.
  may_pool_apart = 16,
};

/// Asks a solver for its offer, through the adapters that it needs for this problem.
template <class Problem>
Offer offer_adapted(const Solver<Problem>& solver, const Problem& problem,
                    const BidRequest& request);

template <class Problem>
using OfferFunction = FunctionRef<Offer(const Problem&, const BidRequest&)>;

/// Returns what `offer` makes of a transposed convolution that is rewritten as an ordinary one.
Offer offer_flipped(const ConvProblem&, const BidRequest&, OfferFunction<ConvProblem> offer);

/// Returns whether the pool's windows overlap, and the sums of one image would stay in L3.
bool gains_from_pooling_apart(const ConvProblem&, const Resources&);

/// Returns what `offer` makes of the plain sums, followed by a pass for the output stage.
Offer offer_buffered(const ConvProblem&, const BidRequest&, OfferFunction<ConvProblem> offer);
Offer offer_buffered(const MatmulProblem&, const BidRequest&, OfferFunction<MatmulProblem> offer);

}  // namespace faltung
