// trimmed: on a map smaller than the kernel's span, the outer taps only ever meet zeros. What is
// left without them is planned anew.
#include <utility>

#include "core/text.hpp"
#include "solvers/blocks.hpp"
#include "solvers/offers.hpp"
#include "solvers/operands.hpp"

namespace faltung {
namespace {

class TrimmedPlan final : public Plan {
 public:
  TrimmedPlan(PlanPtr part, const ConvProblem& rest, Index first_tap)
      : part_(std::move(part)), dtype_(rest.dtype), first_tap_(first_tap) {
    const auto& [z, y, x] = rest.axes;
    summary_ = part_->summary();
    summary_.packing.form +=
        concat(" from ", first_tap, ' ', z.kernel, ' ', y.kernel, ' ', x.kernel);
    summary_.details = concat(rest.taps(), " of the taps remain; ", summary_.details);
  }

  void pack(const void* weight, void* packed) const override {
    part_->pack((Source(weight, dtype_) + first_tap_).data, packed);
  }

  void run(const Operands& given, const Context& context) const override {
    Operands operands = given;
    operands.weight = (Source(given.weight, dtype_) + first_tap_).data;
    part_->run(operands, context);
  }

 private:
  PlanPtr part_;
  DType dtype_;
  Index first_tap_;
};

}  // namespace

Offer offer_trimmed(const ConvProblem& p, const Resources& resources, const PartPlanner& parts) {
  if (p.pass != Pass::forward) return Refusal{"needs a convolution that is not transposed"};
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
  return std::make_shared<TrimmedPlan>(parts.plan(rest, resources), rest, first_tap);
}

}  // namespace faltung
