// cuda-upsample: transposed convolutions with a large stride. Each phase of the stride has its own
// few taps, and all phases read the same inputs. So the layer reduces to one launch of the gather
// kernel, whose filters are the phases of every output channel. No zero between the inputs is ever
// multiplied.
#include <algorithm>

#include "cuda/solvers/gather.hpp"
#include "cuda/solvers/offers.hpp"

namespace faltung::cuda {

Offer offer_upsample(const ConvProblem& p, const BidRequest& request) {
  const auto any_axis = [&](auto test) { return std::ranges::any_of(p.axes, test); };
  if (p.pass != Pass::input_gradient || !any_axis([](const Window& w) { return w.stride > 1; })) {
    return Refusal{"needs a transposed convolution with a stride"};
  }
  if (p.in_channels == 0) return Refusal{"needs at least one input channel"};
  if (p.pooled()) return Refusal{"cannot pool"};
  if (any_axis([](const Window& w) { return w.kernel > 1 && w.dilation > 1; })) {
    return Refusal{"cannot dilate"};
  }
  // Otherwise some phases would be padded with taps of 0, which would spread a NaN.
  if (any_axis([](const Window& w) { return w.kernel % w.stride != 0; })) {
    return Refusal{"needs a kernel that is a multiple of the stride"};
  }
  return offer_gather(p, request.resources);
}

}  // namespace faltung::cuda
