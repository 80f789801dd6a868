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
  TrimmedPlan(Choice part, const ConvProblem& rest, Index first_tap)
      : part_(std::move(part)), dtype_(rest.dtype), taps_(rest.taps()), first_tap_(first_tap) {
    const auto& [z, y, x] = rest.axes;
    summary_ = part_.summary();
    summary_.packing.form +=
        concat(" from ", first_tap, ' ', z.kernel, ' ', y.kernel, ' ', x.kernel);
  }

  std::string describe() const override {
    return concat(taps_, " of the taps remain for ", part_.describe());
  }

  void pack(const void* weight, void* packed) const override {
    part_.plan->pack((Source(weight, dtype_) + first_tap_).data, packed);
  }

  void run(const Operands& given, const Context& context) const override {
    Operands operands = given;
    operands.weight = (Source(given.weight, dtype_) + first_tap_).data;
    part_.plan->run(operands, context);
  }

 private:
  Choice part_;
  DType dtype_;
  Index taps_;
  Index first_tap_;
};

}  // namespace

Offer offer_trimmed(const ConvProblem& p, const Tender& tender) {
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
  const Bid part = tender.parts.bid(rest, tender.resources, tender.to_beat);
  if (!part.build) return part;
  return Bid{part.cost, part.workspace_bytes,
             [=] { return std::make_shared<TrimmedPlan>(part.accept(), rest, first_tap); }};
}

}  // namespace faltung
