// The adapter for transposed convolutions without a stride. Such a one is an ordinary convolution
// with its kernel reversed, so every forward solver can take it, and with it the input gradient of
// most layers.
#include "solvers/adapters.hpp"
#include "solvers/shifted_plan.hpp"

namespace faltung {

Offer offer_flipped(const ConvProblem& p, const BidRequest& request,
                    OfferFunction<ConvProblem> offer) {
  ConvProblem conv = p;
  conv.pass = Pass::forward;
  std::swap(conv.weight.outer, conv.weight.channel);
  Index last_tap = 0;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    Window& w = conv.axes[axis];
    if (w.stride != 1) return Refusal{"needs a stride of 1 if the convolution is transposed"};
    w.pad = w.span() - 1 - w.pad;
    last_tap += (w.kernel - 1) * p.weight.spatial[axis];
    conv.weight.spatial[axis] *= -1;
  }
  conv = canonical(conv);
  Offer answer = offer(conv, request);
  if (Bid* bid = std::get_if<Bid>(&answer); bid != nullptr && bid->build) {
    bid->build = [=, build = bid->build] {
      return std::make_shared<ShiftedPlan>(build(), conv, last_tap,
                                           conv.taps() > 1 ? "the kernel is reversed; " : "");
    };
  }
  return answer;
}

}  // namespace faltung
