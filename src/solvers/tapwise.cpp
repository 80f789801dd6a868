// tapwise: it reduces a convolution to one 1x1 convolution for each tap, over just the outputs at
// which that tap meets the input. They add up in the output itself. It wins where most taps meet
// only padding for most outputs, as under a wide dilation.
#include <vector>

#include "core/text.hpp"
#include "solvers/machine.hpp"
#include "solvers/offers.hpp"
#include "solvers/operands.hpp"

namespace faltung {
namespace {

/// The taps are limited because each takes a plan of its own, and a pass over the output.
constexpr Index most_separate_taps = 27;

/// If more than this share of the terms meets the input, the passes cost more than they save.
constexpr double most_useful_share = 0.8;

/// The bid for one pass over the output, and the offsets at which its operands start.
struct TapPart {
  Bid bid;
  Index input = 0;
  Index weight = 0;
  Index output = 0;
};

/// Returns the outputs at which a tap meets the input.
Range reach_of(const Window& w, Index tap) {
  return steps_within(tap * w.dilation - w.pad, w.stride, w.output, 0, w.input);
}

/// Returns the share of all terms that meet the input rather than padding.
double useful_share(const ConvProblem& p) {
  double share = 1;
  for (const Window& w : p.axes) {
    Index met = 0;
    for (Index tap = 0; tap < w.kernel; ++tap) met += reach_of(w, tap).size;
    share *= real(met) / real(w.kernel * w.output);
  }
  return share;
}

/// Returns a convolution with no input channels, which only applies `epilogue`.
ConvProblem without_terms(ConvProblem p, const Epilogue& epilogue) {
  p.in_channels = 0;
  p.prepared = false;
  p.epilogue = epilogue;
  for (Window& w : p.axes) w = {.input = w.output, .output = w.output};
  p.input = {};
  return p;
}

/// Returns the passes in their order. The first writes the bias and the residual, one follows for
/// each tap, and the last applies any activation. All but the first take the output as their
/// residual.
std::vector<TapPart> bid_for_parts(const ConvProblem& p, const BidRequest& request) {
  const auto bid = [&](const ConvProblem& part) {
    return request.parts.bid(part, request.resources, any_cost);
  };
  std::vector<TapPart> parts = {
      {bid(without_terms(p, {p.epilogue.bias, p.epilogue.residual, {}}))}};
  ConvProblem adding = p;
  adding.epilogue = {BiasKind::none, true, {}};
  adding.residual = p.output;
  adding.types.residual = p.types.output;
  for (Index number = 0; number < p.taps(); ++number) {
    ConvProblem one = adding;
    TapPart part;
    Index digits = number;
    for (int axis = spatial_axes - 1; axis >= 0; --axis) {
      const Window& w = p.axes[axis];
      const Index tap = Blocks(w.kernel, 1).take(digits).first;
      const Range met = reach_of(w, tap);
      one.axes[axis] = {(met.size - 1) * w.stride + 1, met.size, 1, w.stride};
      one.pool[axis] = {.input = met.size, .output = met.size};
      part.input += (met.first * w.stride + tap * w.dilation - w.pad) * p.input.spatial[axis];
      part.weight += tap * p.weight.spatial[axis];
      part.output += met.first * p.output.spatial[axis];
    }
    if (one.pixels() == 0) continue;
    part.bid = bid(one);
    parts.push_back(part);
  }
  if (p.epilogue.activation.kind != Activation::none)
    parts.push_back({bid(without_terms(adding, {BiasKind::none, true, p.epilogue.activation}))});
  return parts;
}

class TapwisePlan final : public Plan {
 public:
  TapwisePlan(const Types& types, const std::vector<TapPart>& parts) : types_(types) {
    for (const TapPart& part : parts) {
      const PlanPtr plan = part.bid.build();
      steps_.push_back({plan, part.input, part.weight, part.output, summary_.packing.bytes});
      include(plan->summary(), 0);
      summary_.packing.bytes += plan->summary().packing.bytes;
      summary_.packing.form += concat("tap ", part.weight, ':', plan->summary().packing.form, ';');
    }
  }

  std::string describe() const override { return concat(steps_.size(), " passes over the output"); }

  void pack(const void* weight, void* packed) const override {
    for (const Step& step : steps_) {
      if (step.plan->summary().packing.bytes == 0) continue;
      step.plan->pack((Source(weight, types_.weight) + step.weight).data,
                      static_cast<std::byte*>(packed) + step.packed);
    }
  }

  void run(const Operands& all, const Context& context) const override {
    for (const Step& step : steps_) {
      void* const output = (Target(all.output, types_.output) + step.output).data;
      const bool first = &step == steps_.data();
      step.plan->run({.input = (Source(all.input, types_.input) + step.input).data,
                      .weight = (Source(all.weight, types_.weight) + step.weight).data,
                      .packed = moved(static_cast<const std::byte*>(all.packed), step.packed),
                      .bias = first ? all.bias : nullptr,
                      .residual = first ? all.residual : output,
                      .output = output},
                     context);
    }
  }

 private:
  struct Step {
    PlanPtr plan;
    Index input;
    Index weight;
    Index output;
    std::size_t packed;  ///< Its packed weights start so many bytes into those of the whole plan.
  };

  Types types_;
  std::vector<Step> steps_;
};

}  // namespace

Offer offer_tapwise(const ConvProblem& p, const BidRequest& request) {
  if (p.taps() == 1 || p.taps() > most_separate_taps)
    return Refusal{concat("needs 2 to ", most_separate_taps, " taps")};
  if (p.types.output != p.types.sums) return Refusal{"would round its partial results to 16 bits"};
  if (p.pooled() || p.padding_mode != PaddingMode::zeros)
    return Refusal{"can pad only with zeros, and cannot pool"};
  if (useful_share(p) > most_useful_share) return Refusal{"needs taps that mostly meet padding"};
  // Strassen's algorithm could not read the output as its residual.
  Resources plain = request.resources;
  plain.accuracy = std::min(plain.accuracy, Accuracy::standard);
  const Machine machine(plain, p);
  const std::vector<TapPart> parts = bid_for_parts(p, {plain, request.parts});
  Bid bid = {0, 0,
             [types = p.types, parts] { return std::make_shared<TapwisePlan>(types, parts); }};
  for (const TapPart& part : parts) {
    bid.cost += machine.cost_as_part(part.bid.cost);
    bid.workspace_bytes = std::max(bid.workspace_bytes, part.bid.workspace_bytes);
  }
  // The parts do not know that their weights, together, leave the caches.
  const Index weights = p.groups * p.out_channels * p.in_channels * p.taps();
  // If taps share cache lines, each pass fetches those of the others too.
  const Index spacing =
      p.prepared ? 1 : std::min(std::abs(p.weight.channel), std::abs(p.weight.outer));
  const Index fetched = weights * std::clamp<Index>(spacing, 1, machine.line);
  bid.cost = machine.roofline_cycles(bid.cost, fetched, weights);
  return bid;
}

}  // namespace faltung
