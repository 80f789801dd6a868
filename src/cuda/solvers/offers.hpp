// What each GPU solver offers. library.cpp gives them their names.
#pragma once

#include "core/solver.hpp"

namespace faltung::cuda {

// Our own kernels.
Offer offer_thin(const ConvProblem&, const BidRequest&);
Offer offer_depthwise(const ConvProblem&, const BidRequest&);
Offer offer_upsample(const ConvProblem&, const BidRequest&);
Offer offer_reduction(const ConvProblem&, const BidRequest&);  ///< For Pass::weight_gradient.

// These take every problem, and need no workspace.
Offer offer_reference(const ConvProblem&, const BidRequest&);
Offer offer_gradient_reference(const ConvProblem&, const BidRequest&);
Offer offer_reference_product(const MatmulProblem&, const BidRequest&);

/// Which of a vendor's engines a solver stands for.
struct Pick {
  bool fuses = false;  ///< Whether it applies the steps, or leaves them to a kernel of ours.
  int place =
      0;  ///< Among those that are precompiled, accurate enough and keep to the workspace limit.
  bool misaligned = false;  ///< Whether the images lack the alignment that the weight has.
};

Offer offer_cudnn(const ConvProblem&, const BidRequest&, Pick pick);
Offer offer_cublas(const MatmulProblem&, const BidRequest&, Pick pick);
Offer offer_as_product(const ConvProblem&, const BidRequest&);
Offer offer_unfold(const ConvProblem&, const BidRequest&);
Offer offer_split(const ConvProblem&, const BidRequest&);

}  // namespace faltung::cuda
