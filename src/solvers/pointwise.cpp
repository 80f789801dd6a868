// pointwise: it reduces a 1x1 convolution to the matrix product of its pixels and its weights, both
// of which are read where they lie.
#include <algorithm>

#include "solvers/offers.hpp"

namespace faltung {
namespace {

/// Returns the product whose rows are the pixels along the innermost axis. Its batch axes are the
/// groups, the images and the other spatial axes.
MatmulProblem as_product(const ConvProblem& p) {
  constexpr int x = spatial_axes - 1;
  MatmulProblem product;
  product.device = p.device;
  product.types = p.types;
  product.prepared = p.prepared ? Factor::b : Factor::neither;
  product.epilogue = p.epilogue;
  product.m = p.axes[x].output;
  product.k = p.in_channels;
  product.n = p.out_channels;
  product.a = {p.input.spatial[x], p.input.channel};
  product.b = {p.weight.channel, p.weight.outer};
  product.bias = {0, 1};
  product.residual = {p.residual.spatial[x], p.residual.channel};
  product.c = {p.output.spatial[x], p.output.channel};

  const auto add = [&](const BatchAxis& axis) { product.batch[product.batch_rank++] = axis; };
  add({p.groups, p.in_channels * p.input.channel, p.weight_group, p.out_channels,
       p.out_channels * p.residual.channel, p.out_channels * p.output.channel});
  add({p.batch, p.input.outer, 0, 0, p.residual.outer, p.output.outer});
  for (int at = 0; at < x; ++at) {
    add({p.axes[at].output, p.input.spatial[at], 0, 0, p.residual.spatial[at],
         p.output.spatial[at]});
  }
  return product;
}

}  // namespace

Offer offer_pointwise(const ConvProblem& p, const BidRequest& request) {
  if (!std::all_of(p.axes.begin(), p.axes.end(), [](const Window& w) { return w.is_identity(); })) {
    return Refusal{"needs a kernel of size 1 and no padding"};
  }
  if (p.pooled()) return Refusal{"cannot pool"};
  return request.parts.bid(as_product(p), request.resources, request.to_beat);
}

}  // namespace faltung
