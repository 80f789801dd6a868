// pointwise: reduces a 1x1 convolution to a matrix product, with the CPU's solver of that name.
#include "cuda/solvers/offers.hpp"
#include "solvers/offers.hpp"

namespace faltung::cuda {

Offer offer_as_product(const ConvProblem& p, const BidRequest& request) {
  if (p.pass != Pass::forward) return Refusal{"cannot do a transposed convolution"};
  return offer_pointwise(p, request);
}

}  // namespace faltung::cuda
