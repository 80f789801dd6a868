// The search for slices of the weights that fit the workspace, and the plan that runs them in turn.
#include "solvers/slices.hpp"

#include "core/text.hpp"
#include "solvers/machine.hpp"
#include "solvers/operands.hpp"

namespace faltung {
namespace {

/// Winograd's transform enlarges the weights by about this factor at most.
constexpr double weight_growth = 16;

/// A slice is either several whole groups, or some output channels of one group.
struct Slicing {
  Blocks groups;
  Blocks outs;

  Index count() const { return groups.count * outs.count; }

  /// Halves the slices. Returns false if a slice is a single output channel already.
  bool halve(Index lanes) {
    if (groups.size > 1) {
      groups = Blocks(groups.total, ceil_div(groups.size, 2));
    } else if (outs.size > 1) {
      outs = Blocks(outs.total, ceil_div(outs.size, 2), outs.size >= 2 * lanes ? lanes : 1);
    } else {
      return false;
    }
    return true;
  }

  /// Returns the problem of one slice.
  ConvProblem of(ConvProblem p) const {
    p.groups = groups.size;
    p.out_channels = outs.size;
    return canonical(p);
  }
};

class SlicedPlan final : public Plan {
 public:
  SlicedPlan(const ConvProblem& problem, const Slicing& slicing, PlanPtr slice)
      : p_(problem), slicing_(slicing), slice_(std::move(slice)) {
    summary_ = slice_->summary();
  }

  std::string describe() const override {
    return concat(slicing_.count(), " slices of the weights; ", slice_->describe());
  }

  void run(const Operands& all, const Context& context) const override {
    const Index out_step = p_.pass == Pass::forward ? p_.weight.outer : p_.weight.channel;
    for (Index slice = 0; slice < slicing_.count(); ++slice) {
      Index number = slice;
      const Index out = slicing_.outs.take_whole(number);
      const Index group = slicing_.groups.take_whole(number);
      const Index channel = group * p_.out_channels + out;
      const PartOffsets offsets = {.input = group * p_.in_channels * p_.input.channel,
                                   .weight = group * p_.weight_group + out * out_step,
                                   .channel = channel * bias_step_of(p_),
                                   .residual = channel * p_.residual.channel,
                                   .output = channel * p_.output.channel};
      slice_->run(offset_by(all, p_.types, offsets), context);
    }
  }

 private:
  ConvProblem p_;
  Slicing slicing_;
  PlanPtr slice_;
};

}  // namespace

Offer offer_in_slices(const ConvProblem& p, const BidRequest& request,
                      Offer (*offer)(const ConvProblem&, const BidRequest&)) {
  if (p.prepared) return offer(p, request);
  const std::size_t limit = request.resources.workspace_limit;
  const double weight_bytes = real(p.weight_count()) * real(size_of(p.types.sums));
  // Under a tight limit the whole may fit only in a slow form, so its cost tells nothing about that
  // of the slices.
  const bool tight = weight_growth * weight_bytes > static_cast<double>(limit);
  const BidRequest unbounded = {request.resources, request.parts};
  Offer whole = offer(p, tight ? unbounded : request);
  Bid* best = std::get_if<Bid>(&whole);
  if (best == nullptr || (!tight && best->workspace_bytes <= limit)) return whole;

  const Machine machine(request.resources, p);
  Slicing slicing = {Blocks(p.groups, p.groups), Blocks(p.out_channels, p.out_channels)};
  // Slices that need under a quarter of the limit have all the room that they can use.
  for (std::size_t needed = best->workspace_bytes;
       needed > limit / 4 && slicing.halve(machine.lanes);) {
    const Offer answer = offer(slicing.of(p), unbounded);
    const Bid* slice = std::get_if<Bid>(&answer);
    if (slice == nullptr) break;
    needed = slice->workspace_bytes;
    Bid sliced = {
        real(slicing.count()) * machine.cost_as_part(slice->cost), needed,
        [=, build = slice->build] { return std::make_shared<SlicedPlan>(p, slicing, build()); }};
    // If none fits, the refusal should name the least that would do.
    const bool closer = best->workspace_bytes > limit && needed < best->workspace_bytes;
    if (closer || (needed <= limit && sliced.cost < best->cost)) *best = std::move(sliced);
  }
  return whole;
}

}  // namespace faltung
