// The entry point of each GPU solver, which returns a bid or a refusal. library.cpp names them.
#pragma once

#include "core/solver.hpp"

namespace faltung::cuda {

// These solvers run kernels of our own.
Offer offer_thin(const ConvProblem&, const BidRequest&);
Offer offer_depthwise(const ConvProblem&, const BidRequest&);
Offer offer_upsample(const ConvProblem&, const BidRequest&);
/// It takes only Pass::weight_gradient.
Offer offer_reduction(const ConvProblem&, const BidRequest&);

// These take every problem, and need no workspace.
Offer offer_reference(const ConvProblem&, const BidRequest&);
Offer offer_gradient_reference(const ConvProblem&, const BidRequest&);
Offer offer_reference_product(const MatmulProblem&, const BidRequest&);

/// Says which of a vendor's engines a solver stands for.
struct WantedEngine {
  /// If this is set, the engine applies the post-ops. Otherwise a kernel of ours does.
  bool fuses = false;
  /// The engine has this place, from 0, among those that are precompiled, are accurate enough and
  /// keep to the workspace limit.
  int place = 0;
  /// If this is set, the images are less aligned than the weight, and so must be copied.
  bool misaligned = false;
};

Offer offer_cudnn(const ConvProblem&, const BidRequest&, WantedEngine pick);
Offer offer_cublas(const MatmulProblem&, const BidRequest&, WantedEngine pick);
Offer offer_as_product(const ConvProblem&, const BidRequest&);
Offer offer_unfold(const ConvProblem&, const BidRequest&);
Offer offer_split(const ConvProblem&, const BidRequest&);

}  // namespace faltung::cuda
