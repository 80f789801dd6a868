// cublas-unfold: im2col. It copies each window into a row of a matrix, which reduces the problem to
// a 1x1 convolution and so to a product. The copy is large, but cuBLASLt does true float32 well on
// shapes for which cuDNN has only its fallbacks.
#include <algorithm>
#include <utility>

#include "cuda/kernels/image.hpp"
#include "cuda/solvers/offers.hpp"
#include "cuda/solvers/staging.hpp"

namespace faltung::cuda {
namespace {

/// The copy moves runs as short as a window's width, so it reaches about half the usual bandwidth.
constexpr double copy_slowdown = 2;

/// Returns whether each filter's weights are contiguous, in any order of their axes.
bool has_dense_filters(const ConvProblem& p) {
  std::array<std::pair<Index, Index>, spatial_axes + 1> axes = {
      {{p.weight.channel, p.in_channels}}};
  for (int at = 0; at < spatial_axes; ++at)
    axes[at + 1] = {p.weight.spatial[at], p.axes[at].kernel};
  std::ranges::sort(axes);
  Index filled = 1;
  for (const auto& [stride, size] : axes) {
    if (size > 1 && stride != filled) return false;
    filled *= size;
  }
  return true;
}

struct Unfolding {
  ConvProblem whole;
  /// The channels of this 1x1 convolution are the terms of a sum, in the order of the weights.
  ConvProblem part;
  StagingArea stages;
  StagingBuffer padded, rows;
  ImageStrides source;  ///< These are the strides of the input, or of its padded copy.
  Map map;              ///< This map copies the windows into the rows of the matrix.

  explicit Unfolding(const ConvProblem& p)
      : whole(p), part(p), source(p.input), map{.dtype = p.types.input} {
    const bool channels_last = p.output.channel == 1;
    const auto reads_padding = [](const Window& w) {
      return w.pad != 0 || w.reach(w.output) > w.input;
    };
    if (std::ranges::any_of(p.axes, reads_padding)) {
      Extent reach;
      std::ranges::transform(p.axes, reach.begin(),
                             [](const Window& w) { return w.reach(w.output); });
      source = dense_image(p.groups * p.in_channels, reach, channels_last);
      padded =
          stages.add(static_cast<std::size_t>(p.batch * source.outer * size_of(p.types.input)));
    }

    part.in_channels = p.in_channels * p.taps();
    part.padding_mode = PaddingMode::zeros;
    part.axes = p.pool;  // As there is no pooling, these leave each position as it is.
    part.weight = {p.weight.outer, 1, {}};
    part.input =
        dense_image(p.groups * part.in_channels, extent_of(p.axes, &Window::output), channels_last);
    const Index term = part.input.channel;
    const auto add = [&](Index size, Index from, Index to) {
      map.add({.size = size, .input = from, .output = to});
    };
    add(p.batch, source.outer, part.input.outer);
    add(p.groups, p.in_channels * source.channel, part.in_channels * term);
    add(p.in_channels, source.channel, p.weight.channel * term);
    for (int at = 0; at < spatial_axes; ++at) {
      const Window& w = p.axes[at];
      add(w.kernel, w.dilation * source.spatial[at], p.weight.spatial[at] * term);
      add(w.output, w.stride * source.spatial[at], part.input.spatial[at]);
    }
    rows = stages.add(bytes_of(map));
  }
};

class UnfoldPlan final : public Plan {
 public:
  UnfoldPlan(const Unfolding& unfolding, Choice product)
      : u_(unfolding), product_(std::move(product)) {
    include(product_.summary(), u_.stages.bytes());
  }

  std::string describe() const override { return product_.describe(); }

  void run(const Operands& given, const Context& context) const override {
    if (u_.padded)
      launch_pad(u_.whole, given.input, u_.source, u_.padded.address(context), context.stream);
    Operands operands = given;
    operands.input =
        u_.rows.copy_in(u_.map, u_.padded ? u_.padded.address(context) : given.input, context);
    product_.plan->run(operands, {.workspace = context.workspace.subspan(u_.stages.bytes()),
                                  .stream = context.stream});
  }

 private:
  Unfolding u_;
  Choice product_;
};

}  // namespace

Offer offer_unfold(const ConvProblem& p, const BidRequest& request) {
  if (p.pass != Pass::forward) return Refusal{"cannot do a transposed convolution"};
  if (p.pooled()) return Refusal{"cannot pool"};
  if (p.taps() == 1 || p.in_channels == 0) return Refusal{"has nothing to unfold"};
  if (!has_dense_filters(p)) return Refusal{"needs filters without gaps"};
  const Resources& resources = request.resources;
  const double bytes = Work(p).multiply_adds / static_cast<double>(p.out_channels) *
                       static_cast<double>(size_of(p.types.input));
  if (bytes > static_cast<double>(resources.gpu->memory_bytes))
    return Refusal{"needs more workspace than the GPU has"};

  const Unfolding unfolding(p);
  const std::size_t held = unfolding.stages.bytes();
  const double own = kernel_cost(*resources.gpu, copy_slowdown * static_cast<double>(held)) +
                     (unfolding.padded ? launch_cost : 0);
  if (held > resources.workspace_limit) return Bid{own, held};
  const Resources rest = resources.without(held);
  const Offer offer =
      offer_as_product(unfolding.part, {rest, request.parts, request.to_beat - own});
  const Bid& product = std::get<Bid>(offer);
  if (!product.build) return Bid{};
  return Bid{own + product.cost, held + product.workspace_bytes,
             [=] { return std::make_shared<UnfoldPlan>(unfolding, product.accept()); }};
}

}  // namespace faltung::cuda
