// Resamples with the steps by which networks pool and resize.
#include "core/text.hpp"
#include "training/operations.hpp"

namespace faltung::training {

void resample(const MutableView& to, const View& from, std::vector<graph::Taps> axes) {
  Dims shape = from.shape;
  for (const graph::Taps& taps : axes) {
    const auto is_outside = [&](Index source) { return source < 0 || source >= shape[taps.axis]; };
    if (taps.axis < 0 || taps.axis >= shape.size() || taps.starts.empty() ||
        taps.starts.front() != 0 || taps.starts.back() != std::ssize(taps.sources) ||
        !std::ranges::is_sorted(taps.starts) || taps.weights.size() != taps.sources.size() ||
        std::ranges::any_of(taps.sources, is_outside)) {
      fail("a matrix does not fit axis ", taps.axis, " of the shape ", from.shape);
    }
    shape[taps.axis] = taps.size();
  }
  if (shape != to.shape) fail("resampling gives the shape ", shape, ", and not ", to.shape);
  graph::Emitter emitter(graph::Emitter::Mode::eager, /*recurs=*/true);
  graph::resample(emitter, emitter.constant(View(to)), emitter.constant(from), std::move(axes));
}

}  // namespace faltung::training
