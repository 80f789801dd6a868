// trimmed: on an image that is smaller than the kernel's span, the outer taps only ever meet zeros.
// This solver reduces the problem to a convolution without those taps, which is planned anew.
#include "core/text.hpp"
#include "solvers/blocks.hpp"
#include "solvers/offers.hpp"
#include "solvers/shifted_plan.hpp"

namespace faltung {

Offer offer_trimmed(const ConvProblem& p, const BidRequest& request) {
  if (p.padding_mode != PaddingMode::zeros) return Refusal{"can pad only with zeros"};
  ConvProblem rest = p;
  Index first_tap = 0;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    Window& w = rest.axes[axis];
    const Range taps =
        steps_within(-w.pad, w.dilation, w.kernel, (1 - w.output) * w.stride, w.input);
    if (taps.size == 0) continue;
    w.kernel = taps.size;
    w.pad -= taps.first * w.dilation;
    first_tap += taps.first * p.weight.spatial[axis];
  }
  if (rest.taps() == p.taps()) return Refusal{"needs taps that meet nothing but padding"};
  const Bid part = request.parts.bid(rest, request.resources, request.to_beat);
  if (!part.build) return part;
  return Bid{part.cost, part.workspace_bytes, [=] {
               return std::make_shared<ShiftedPlan>(
                   part.build(), rest, first_tap,
                   concat(rest.taps(), " of the taps remain for ", part.algorithm, ": "));
             }};
}

}  // namespace faltung
