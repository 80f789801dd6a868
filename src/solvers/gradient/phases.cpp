// phases, for a weight gradient: it reduces a strided gradient to several without a stride. Taps
// that lie a stride apart meet the same phase of the input, on which they are neighbours. Each
// phase gets the algorithm that suits its own number of taps: those of a 3x3 kernel with stride 2
// have 4, 2, 2 and 1.
#include <vector>

#include "core/text.hpp"
#include "solvers/machine.hpp"
#include "solvers/offers.hpp"
#include "solvers/operands.hpp"

namespace faltung {
namespace {

/// The phases must be few, since each is planned by itself and reads all of grad_output.
constexpr Index most_tap_phases = 8;

struct Phase {
  ConvProblem problem;
  Index input = 0;     ///< The phase starts at this offset in the input.
  Index gradient = 0;  ///< Its first tap lies at this offset in the weight's gradient.
  Bid bid{};
};

Index tap_phases_along(const Window& w) { return std::min(w.stride, w.kernel); }

Phase tap_phase(const ConvProblem& p, Index number) {
  Phase phase = {p};
  for (int axis = spatial_axes - 1; axis >= 0; --axis) {
    const Window& w = p.axes[axis];
    const Index tap = Blocks(tap_phases_along(w), 1).take(number).first;
    const Index pad = std::max<Index>(0, -floor_div(tap - w.pad, w.stride));
    const Index start = tap - w.pad + pad * w.stride;
    phase.problem.axes[axis] = {.input = ceil_div(w.input - start, w.stride),
                                .output = w.output,
                                .kernel = ceil_div(w.kernel - tap, w.stride),
                                .pad = pad};
    phase.input += start * p.input.spatial[axis];
    phase.gradient += tap * p.weight.spatial[axis];
    phase.problem.input.spatial[axis] *= w.stride;
    phase.problem.weight.spatial[axis] *= w.stride;
  }
  return phase;
}

class TapPhasesPlan final : public Plan {
 public:
  explicit TapPhasesPlan(const std::vector<Phase>& phases) : types_(phases[0].problem.types) {
    for (const Phase& phase : phases) {
      parts_.push_back({phase.bid.accept(), phase.input, phase.gradient});
      include(parts_.back().summary(), 0);
    }
  }

  std::string describe() const override {
    return concat(parts_.size(), " phases; the first runs ", parts_[0].describe());
  }

  void run(const Operands& operands, const Context& context) const override {
    for (const Part& part : parts_) {
      part.plan->run(offset_by(operands, types_, {.input = part.input, .output = part.gradient}),
                     context);
    }
  }

 private:
  struct Part : Choice {
    Index input;
    Index gradient;
  };

  Types types_;
  std::vector<Part> parts_;
};

}  // namespace

Offer offer_gradient_phases(const ConvProblem& p, const BidRequest& request) {
  Index count = 1;
  for (const Window& w : p.axes) {
    if (w.dilation != 1 || w.input < w.stride)
      return Refusal{"needs no dilation, and an input as long as the stride"};
    count *= std::min(tap_phases_along(w), most_tap_phases + 1);
  }
  if (count == 1 || count > most_tap_phases || count == p.taps())
    return Refusal{
        concat("needs a stride that cuts a longer kernel into 2 to ", most_tap_phases, " phases")};
  if (p.padding_mode != PaddingMode::zeros) return Refusal{"can pad only with zeros"};

  const Machine machine(request.resources, p);
  std::vector<Phase> phases;
  Bid bid = {0};
  for (Index number = 0; number < count; ++number) {
    Phase& phase = phases.emplace_back(tap_phase(p, number));
    phase.bid = request.parts.bid(phase.problem, request.resources, request.to_beat - bid.cost);
    if (!phase.bid.build) return Bid{};
    bid.cost += machine.cost_as_part(phase.bid.cost);
    bid.workspace_bytes = std::max(bid.workspace_bytes, phase.bid.workspace_bytes);
  }
  bid.build = [=] { return std::make_shared<TapPhasesPlan>(phases); };
  return bid;
}

}  // namespace faltung
