// cuda-thin: convolutions with very few input channels, whose time goes into writing the result. It
// reduces them to the gather kernel, an implicit GEMM. The post-ops and the pooling then happen in
// registers, and the result is written once, in whole sectors whatever the length of its rows.
//
// Pooling in registers forms a sum anew for each window that holds it. Where windows overlap and
// the sums are long, it is cheaper to pool in a second pass.
#include <cstdlib>
#include <memory>
#include <utility>

#include "core/text.hpp"
#include "cuda/kernels/image.hpp"
#include "cuda/solvers/cost.hpp"
#include "cuda/solvers/gather.hpp"
#include "cuda/solvers/offers.hpp"

namespace faltung::cuda {
namespace {

/// Runs the convolution into the workspace, and pools from there. The first pass applies the
/// post-ops, so that each number is still rounded only once.
class PoolAfter final : public Plan {
 public:
  PoolAfter(const ConvProblem& problem, const ImageStrides& between, std::size_t bytes,
            PlanPtr first)
      : pooling_(problem), between_(between), first_(std::move(first)) {
    pooling_.epilogue = {};
    include(first_->summary(), bytes);
  }

  std::string describe() const override { return first_->describe() + ", then pooled"; }

  void run(const Operands& operands, const Context& context) const override {
    Operands unpooled = operands;
    unpooled.output = context.workspace.data();
    first_->run(unpooled, context);
    launch_finish(pooling_, {.data = unpooled.output, .strides = between_},
                  {.output = operands.output}, context.stream);
  }

 private:
  ConvProblem pooling_;
  ImageStrides between_;
  PlanPtr first_;
};

/// Returns the problem without its pooling. Its result is a dense array in the output's layout.
ConvProblem unpooled(ConvProblem p) {
  const bool channels_last = std::abs(p.output.channel) == 1;
  const Index channels = p.groups * p.out_channels;
  Index stride = channels_last ? channels : 1;
  for (int at = spatial_axes - 1; at >= 0; --at) {
    const Index size = p.axes[at].output;
    p.pool[at] = {.input = size, .output = size};
    p.output.spatial[at] = std::exchange(stride, stride * size);
  }
  p.output.channel = channels_last ? 1 : stride;
  p.output.outer = p.pixels() * channels;
  return p;
}

/// Returns the bid for pooling in a second pass. It is empty if the sums do not fit the workspace.
Bid bid_pool_after(const ConvProblem& p, Resources resources) {
  const Work work(p);
  if (work.sums > static_cast<double>(resources.workspace_limit)) return {};
  const ConvProblem part = unpooled(p);
  resources.alignment = Resources::vector_bytes;  // Only the output's alignment matters.
  const Offer offer = offer_gather(part, resources);
  const Bid* first = std::get_if<Bid>(&offer);
  if (first == nullptr) return {};
  const auto bytes = static_cast<std::size_t>(work.sums);
  return {.cost = first->cost + kernel_cost(*resources.gpu, work.sums + work.output),
          .workspace_bytes = bytes,
          .build = [p, between = part.output, bytes, build = first->build] {
            return std::make_shared<PoolAfter>(p, between, bytes, build());
          }};
}

}  // namespace

Offer offer_thin(const ConvProblem& p, const BidRequest& request) {
  constexpr Index most_channels = 4;  // With more, a vendor's engines fill their tiles.
  if (p.pass != Pass::forward) return Refusal{"cannot do a transposed convolution"};
  if (p.in_channels < 1 || p.in_channels > most_channels) {
    return Refusal{concat("needs 1 to ", most_channels, " input channels a group")};
  }
  Offer offer = offer_gather(p, request.resources);
  if (const Bid* fused = std::get_if<Bid>(&offer); fused != nullptr && p.pooled()) {
    Bid apart = bid_pool_after(p, request.resources);
    if (apart.cost < fused->cost) return apart;
  }
  return offer;
}

}  // namespace faltung::cuda
