// For a solver that arranges all of the weights at each call: where they would exceed the workspace
// limit, it takes a slice of the groups or of the outputs at a time.
#pragma once

#include "core/solver.hpp"

namespace faltung {

/// The cheapest of `offer`'s bids for the whole problem and for slices of it.
Offer offer_in_slices(const ConvProblem& problem, const Tender& tender,
                      Offer (*offer)(const ConvProblem&, const Tender&));

}  // namespace faltung
