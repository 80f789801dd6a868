// swapped, for a weight gradient: it reduces the gradient to a forward convolution of the input,
// whose kernel is grad_output. Images and channels change places, and so do strides and dilations.
// That opens it to the FFT, which wins where the true kernel is large too.
#include <utility>

#include "solvers/offers.hpp"
#include "solvers/shifted_plan.hpp"
#include "solvers/transform/accuracy_check.hpp"

namespace faltung {

Offer offer_gradient_swapped(const ConvProblem& p, const BidRequest& request) {
  // With fewer taps, the convolution has too few outputs to fill a tile or to pay for a transform.
  constexpr Index fewest_taps = 64;
  if (p.taps() < fewest_taps) return Refusal{concat("needs at least ", fewest_taps, " taps")};
  if (p.groups > 1 && p.batch > 1) return Refusal{"needs one group or one image"};
  ConvProblem conv = p;
  conv.pass = Pass::forward;
  std::swap(conv.batch, conv.in_channels);
  conv.input.outer = p.input.channel;
  conv.input.channel = p.groups > 1 ? p.in_channels * p.input.channel : p.input.outer;
  conv.weight = {p.output.channel, p.output.outer, p.output.spatial};
  conv.weight_group = p.out_channels * p.output.channel;
  conv.output = {p.weight.channel, p.out_channels > 1 ? p.weight.outer : p.weight_group,
                 p.weight.spatial};
  for (int axis = 0; axis < spatial_axes; ++axis) {
    Window& w = conv.axes[axis];
    std::swap(w.kernel, w.output);
    std::swap(w.stride, w.dilation);
    conv.pool[axis] = {.input = w.output, .output = w.output};
  }
  const Bid part = request.parts.bid(conv, request.resources, request.to_beat);
  if (!part.build) return part;
  // Winograd's forward check bounds these sums poorly, and the gradient has a Winograd of its own.
  constexpr double check_penalty = 1.5;
  const bool poorly_checked = part.algorithm == "winograd" && is_checked(request.resources);
  return Bid{part.cost * (poorly_checked ? check_penalty : 1), part.workspace_bytes, [=] {
               return std::make_shared<ShiftedPlan>(
                   part.build(), conv, 0,
                   concat("grad_output is the kernel of ", part.algorithm, ": "));
             }};
}

}  // namespace faltung
