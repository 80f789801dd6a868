// What the bids of Winograd's algorithm and the FFT share.
#pragma once

#include <optional>

#include "solvers/machine.hpp"
#include "solvers/slices.hpp"

namespace faltung {

inline std::optional<Refusal> refuse_transform(const ConvProblem& p, const Resources& resources) {
  if (resources.accuracy == Accuracy::strict)
    return Refusal{"is not a plain sum, as 'strict' asks"};
  if (p.taps() == 1 || p.in_channels == 0) return Refusal{"needs a kernel of more than one tap"};
  return std::nullopt;
}

/// Returns the offer for the problem, which is cut into slices if need be. Where a network puts a
/// price on memory, a layer may do better to transform its weights anew in each call.
inline Offer offer_transform(const ConvProblem& p, const BidRequest& request,
                             Offer (*unsliced)(const ConvProblem&, const BidRequest&)) {
  Offer kept = offer_in_slices(p, request, unsliced);
  const Bid* bid = std::get_if<Bid>(&kept);
  if (!p.prepared || bid == nullptr) return kept;
  // Below this share of the cost, the price of the weights is not worth a second search.
  constexpr double least_share = 0.01;
  const double to_beat = std::min(request.to_beat, bid->cost);
  const double weights = real(p.weight_count());
  if (Machine(request.resources, p).keeping_cycles(weights) < least_share * to_beat) return kept;
  ConvProblem unprepared = p;
  unprepared.prepared = false;
  Offer anew = offer_in_slices(unprepared, {request.resources, request.parts, to_beat}, unsliced);
  const Bid* other = std::get_if<Bid>(&anew);
  return other != nullptr && other->beats(*bid, request.resources.workspace_limit) ? anew : kept;
}

}  // namespace faltung
