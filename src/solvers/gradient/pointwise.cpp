// pointwise, for a weight gradient: with a 1x1 kernel, the gradient is one matrix product for each
// group, [input channels x pixels] times [pixels x output channels], on the caller's arrays.
#include <algorithm>

#include "solvers/offers.hpp"

namespace faltung {

Offer offer_gradient_pointwise(const ConvProblem& p, const BidRequest& request) {
  if (!std::all_of(p.axes.begin(), p.axes.end(), [](const Window& w) { return w.is_identity(); }))
    return Refusal{"needs a kernel of size 1 and no padding"};
  const Index pixels = p.axes[2].output;
  const Index in_step = pixels > 1 ? p.input.spatial[2] : p.input.outer;
  const Index out_step = pixels > 1 ? p.output.spatial[2] : p.output.outer;
  if (pixels != p.pixels() ||
      (p.batch > 1 && (p.input.outer != pixels * in_step || p.output.outer != pixels * out_step))) {
    return Refusal{"needs the pixels of all images evenly spaced"};
  }
  // A product divides its result among the threads, and the direct solvers divide the pixels. So
  // those do better with a small result and many pixels.
  constexpr Index thin = 32;
  if (std::min(p.in_channels, p.out_channels) <= thin && p.batch * pixels > 32 * thin &&
      p.in_channels * p.out_channels < 16 * thin * thin)
    return Refusal{"needs more channels for so many pixels"};
  MatmulProblem product;
  product.device = p.device;
  product.types = p.types;
  product.epilogue = p.epilogue;
  product.m = p.in_channels;
  product.k = p.batch * pixels;
  product.n = p.out_channels;
  product.a = {p.input.channel, in_step};
  product.b = {out_step, p.output.channel};
  product.c = {p.weight.channel, p.weight.outer};
  product.batch[product.batch_rank++] = {.size = p.groups,
                                         .a = p.in_channels * p.input.channel,
                                         .b = p.out_channels * p.output.channel,
                                         .c = p.weight_group};
  return request.parts.bid(product, request.resources, request.to_beat);
}

}  // namespace faltung
