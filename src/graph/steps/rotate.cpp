// Emits and runs the step that gives tokens their rotary embedding.
#include "core/text.hpp"
#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {

void rotate(Emitter& emitter, const Slot& to, const Slot& from, const Slot& cosines,
            const Slot& sines, bool interleaved) {
  if (!is_float(to.type))
    fail<TypeError>("it takes floating-point numbers, not ", name_of(to.type));
  const DType type = to.type == DType::float64 ? DType::float64 : DType::float32;
  const int last = to.rank() - 1;
  const auto suits = [&](const Slot& slot) { return slot.type == type && slot.strides[last] == 1; };
  Dims rows = to.shape;
  rows[last] = 1;
  const auto rows_of = [&](const Slot& slot) {
    const Slot usable = suits(slot) ? slot : arranged(emitter, slot, type, plain_order(to.rank()));
    return usable.sliced(last, 0, 1).broadcast(rows);
  };
  if (to.count() == 0) return;
  const Slot result = suits(to) ? to : emitter.temporary(type, to.shape);
  const std::array in = {rows_of(from), rows_of(cosines), rows_of(sines)};
  if (emitter.skips(to)) return;
  Nest nest(rows, {&result.strides, &in[0].strides, &in[1].strides, &in[2].strides});
  nest.cut(to.shape[last]);
  emitter.emit({result.place,
                {in[0].place, in[1].place, in[2].place},
                RotateStep{std::move(nest), type, to.shape[last] / 2, interleaved}});
  copy(emitter, to, result);
}

void run(const RotateStep& step, const StepCall& call) {
  with_real(step.type, [&]<class T>(T) {
    call.for_each_plane(step.nest, [&](Nest::Offsets at, const auto& outer, const auto& rows) {
      for (Index done = 0; done < outer.size; ++done, Nest::advance(at, outer, 1)) {
        const auto input = [&](int k) -> Rows<const T> {
          return {call.input<T>(k) + at[k + 1], rows.strides[k + 1]};
        };
        call.operators<T>().rotate({{static_cast<T*>(call.output) + at[0], rows.strides[0]},
                                    input(0),
                                    input(1),
                                    input(2),
                                    rows.size,
                                    step.pairs,
                                    step.interleaved});
      }
    });
  });
}

}  // namespace faltung::graph
