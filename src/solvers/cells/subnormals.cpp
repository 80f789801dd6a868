// Scans an input of bfloat16 for its least size, along its contiguous runs.
#include "solvers/cells/subnormals.hpp"

#include <atomic>

#include "runtime/parallel.hpp"

namespace faltung {

unsigned least_input(const CellLayer& layer, const KernelSet& kernels, const Operands& operands,
                     const Context& context, int threads) {
  const ConvProblem& p = layer.p;
  std::array<CopyAxis, pixel_axes + 1> axes = {{{p.in_channels, p.input.channel},
                                                {p.axes[2].input, p.input.spatial[2]},
                                                {p.axes[1].input, p.input.spatial[1]},
                                                {p.axes[0].input, p.input.spatial[0]},
                                                {p.batch, p.input.outer}}};
  std::ranges::sort(axes, {}, &CopyAxis::from);
  Index run = 1;
  Index runs = 1;
  for (CopyAxis& axis : axes) {
    if (axis.from == 0) axis.size = 1;
    if (axis.from == run) run *= std::exchange(axis.size, 1);
    runs *= axis.size;
  }
  constexpr Index task_elements = 1 << 15;
  const Blocks pieces(run, task_elements);
  const Blocks bundles(layer.repeats() * runs, ceil_div(task_elements, run));
  const Index tasks = pieces.count * bundles.count;
  std::atomic<unsigned> least = 0xffff;
  const Division division = {tasks, static_cast<int>(std::min<Index>(threads, tasks))};
  parallel_for(context, division, [&](Index task, const Worker&) {
    const Range piece = pieces.take(task);
    const Range bundle = bundles.take(task);
    unsigned found = least;
    for (Index number = bundle.first; number < bundle.end(); ++number) {
      Index digits = number;
      Index offset = piece.first;
      for (const CopyAxis& axis : axes) {
        if (axis.size == 1) continue;
        offset += digits % axis.size * axis.from;
        digits /= axis.size;
      }
      const Source first =
          Source(operands.input, DType::bfloat16) + (offset + layer.repeat(digits).offsets.input);
      found = std::min(found, kernels.cells->least_bfloat16(first.data, piece.size));
    }
    for (unsigned known = least; found < known && !least.compare_exchange_weak(known, found);) {
    }
  });
  return least;
}

}  // namespace faltung
