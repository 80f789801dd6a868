// Emits and runs reductions, and the scaling of rows by their statistics. A thread takes whole
// outputs, and so the order of a sum does not depend on the threads. One axis is reduced at a time,
// which leaves many outputs to share until little work is left.
#include <cmath>
#include <limits>

#include "core/text.hpp"
#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

/// Neighbouring axes are reduced in one step if they have at most so many elements together.
constexpr Index longest_merged = 256;

double neutral_of(Fold fold) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return fold == Fold::product    ? 1
         : fold == Fold::least    ? infinity
         : fold == Fold::greatest ? -infinity
                                  : 0;
}

}  // namespace

void reduce(Emitter& emitter, const Slot& to, Fold fold, const Slot& from, double scale) {
  if (emitter.skips(to)) return;
  if (from.count() == 0)
    return copy(emitter, to, emitter.scalar(neutral_of(fold) * scale, from.type));
  const Order order = from.order();
  const int inner = from.innermost();
  const Slot source =
      inner < 0 || from.strides[inner] == 1 ? from : arranged(emitter, from, from.type, order);

  Dims left = source.shape;
  Index count = 1;
  Index step = 1;
  for (int at = source.rank() - 1; at >= 0; --at) {
    const auto axis = static_cast<int>(order[at]);
    if (left[axis] == to.shape[axis]) continue;
    if (count == 1) {
      step = source.strides[axis];
    } else if (source.strides[axis] != step * count || count * left[axis] > longest_merged) {
      break;
    }
    count *= std::exchange(left[axis], 1);
  }
  const bool last = left == to.shape;
  const bool direct = last && to.is({to.place, from.type, left, strides_in(order, left)});
  const Slot partial = direct ? to : emitter.temporary(from.type, left, order);
  Nest nest(left, {&source.strides, &partial.strides});
  nest.cut(step == 1 ? count : ceil_div(count, Nest::heavy_weight));  // Rows want long runs.
  emitter.emit({partial.place,
                {source.place},
                ReduceStep{std::move(nest), from.type, fold, count, step, last ? scale : 1}});
  if (last) return copy(emitter, to, partial);
  reduce(emitter, to, fold < Fold::product ? Fold::sum : fold, partial, scale);
}

void run(const ReduceStep& step, const StepCall& call) {
  with_real(step.type, [&]<class T>(T) {
    call.for_each_plane(step.nest, [&](const auto& offsets, const auto& rows, const auto& columns) {
      for (Index row = 0; row < rows.size; ++row) {
        call.operators<T>().reduce(
            {step.fold,
             static_cast<const T*>(call.inputs[0]) + offsets[0] + row * rows.strides[0],
             static_cast<T*>(call.output) + offsets[1] + row * rows.strides[1],
             {columns.size, columns.strides[0], columns.strides[1]},
             step.count,
             step.stride,
             static_cast<T>(step.scale)});
      }
    });
  });
}

void find_extreme(Emitter& emitter, const Slot& to, Fold fold, const Slot& from, int axis,
                  bool last) {
  if (from.shape[axis] == 0) fail("the axis is empty");
  if (emitter.skips(to)) return;
  // The kernel's vectors run along the axis or across it, and count the rows in 32 bits.
  const int inner = from.innermost();
  const bool suits = inner < 0 || (from.strides[inner] == 1 && from.shape[axis] >> 31 == 0);
  const Slot source =
      suits ? from : arranged(emitter, from, from.type, with_innermost(from.order(), axis));
  const Index stride = source.shape[axis] == 1 ? 1 : source.strides[axis];
  Nest nest(to.shape, {&source.strides, &to.strides});
  nest.cut(stride == 1 ? source.shape[axis] : ceil_div(source.shape[axis], Nest::heavy_weight));
  emitter.emit(
      {to.place,
       {source.place},
       ArgExtremeStep{std::move(nest), from.type, fold, source.shape[axis], stride, last}});
}

void run(const ArgExtremeStep& step, const StepCall& call) {
  with_real(step.type, [&]<class T>(T) {
    call.for_each_plane(step.nest, [&](Nest::Offsets at, const auto& rows, const auto& columns) {
      for (Index row = 0; row < rows.size; ++row, Nest::advance(at, rows, 1)) {
        const CopyAxis outputs = {columns.size, columns.strides[0], columns.strides[1]};
        call.operators<T>().locate(
            {step.fold, call.input<T>(0) + at[0], nullptr, outputs, step.count, step.stride, 1},
            static_cast<Index*>(call.output) + at[1], step.takes_last);
      }
    });
  });
}

void scale_rows(Emitter& emitter, const Slot& to, const Slot& from, const RowStatistics& how) {
  if (emitter.skips(to)) return;
  Order order = from.order();
  Dims outer = from.shape;
  Index width = 1;
  for (int axis = how.first_axis; axis < how.end_axis; ++axis) {
    order = with_innermost(order, axis);
    width *= std::exchange(outer[axis], 1);
  }
  const Dims dense = strides_in(order, from.shape);
  const auto has_rows = [&](const Slot& slot) {
    for (int axis = how.first_axis; axis < how.end_axis; ++axis) {
      if (slot.shape[axis] > 1 && slot.strides[axis] != dense[axis]) return false;
    }
    return true;
  };
  const Slot source = has_rows(from) ? from : arranged(emitter, from, from.type, order);
  const Slot result = has_rows(to) ? to : emitter.temporary(to.type, to.shape, order);
  const auto row_of = [&](const Slot& slot) {
    return slot.place.buffer < 0
               ? Place{}
               : arranged(emitter, slot, from.type, plain_order(slot.rank())).place;
  };
  Nest nest(outer, {&result.strides, &source.strides});
  nest.cut(Nest::heavy_weight * width);
  emitter.emit({result.place,
                {source.place, row_of(how.gain), row_of(how.shift)},
                NormalizeStep{std::move(nest), to.type, how.kind, width, how.epsilon}});
  copy(emitter, to, result);
}

void run(const NormalizeStep& step, const StepCall& call) {
  with_real(step.type, [&]<class T>(T) {
    const auto input = [&](int number) { return static_cast<const T*>(call.inputs[number]); };
    call.for_each_plane(step.nest, [&](const auto& offsets, const auto& planes, const auto& rows) {
      for (Index plane = 0; plane < planes.size; ++plane) {
        call.operators<T>().scale_rows(
            {step.kind,
             input(0) + offsets[1] + plane * planes.strides[1],
             static_cast<T*>(call.output) + offsets[0] + plane * planes.strides[0],
             {rows.size, rows.strides[1], rows.strides[0]},
             step.width,
             static_cast<T>(step.epsilon),
             input(1),
             input(2)});
      }
    });
  });
}

}  // namespace faltung::graph
