// Slicing helps a solver that rearranges all of the weights at each call. Where that copy would
// exceed the workspace limit, the solver runs on a slice of the groups or of the output channels at
// a time.
#pragma once

#include "core/solver.hpp"

namespace faltung {

/// Returns the cheapest of `offer`'s bids for the whole problem and for slices of it. The last
/// slice overlaps the one before, so the problem must not blend.
Offer offer_in_slices(const ConvProblem& problem, const BidRequest& request,
                      Offer (*offer)(const ConvProblem&, const BidRequest&));

}  // namespace faltung
