// Reductions, and the scaling of rows by their statistics. A thread takes whole outputs, and so the
// order of a sum does not depend on the threads. One axis is folded at a time, which leaves many
// outputs to share until little work is left.
#include <cmath>
#include <limits>

#include "core/text.hpp"
#include "graph/steps/nest.hpp"
#include "graph/steps/steps.hpp"

namespace faltung::graph {
namespace {

/// Axes are folded together up to this many elements.
constexpr Index longest_merged = 256;

/// Folds `count` elements `step` apart, for each element of `to`.
void fold_run(Emitter& emitter, const Slot& to, Fold fold, const Slot& from, Index count,
              Index step, double scale) {
  Nest<2> nest(to.shape, {from.strides, to.strides});
  nest.cut(count);
  with_real(to.type, [&]<class T>(T) {
    emitter.emit({to.place, from.place}, [=, target = to.place,
                                          source = from.place](const Frame& frame) {
      nest.for_each_plane(frame, [&](const auto& offsets, const auto& rows, const auto& columns) {
        for (Index row = 0; row < rows.size; ++row) {
          frame.operators<T>().reduce({fold,
                                       frame.at<T>(source) + offsets[0] + row * rows.strides[0],
                                       frame.at<T>(target) + offsets[1] + row * rows.strides[1],
                                       {columns.size, columns.strides[0], columns.strides[1]},
                                       count,
                                       step,
                                       static_cast<T>(scale)});
        }
      });
    });
  });
}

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
  fold_run(emitter, partial, fold, source, count, step, last ? scale : 1);
  if (last) return copy(emitter, to, partial);
  reduce(emitter, to, fold < Fold::product ? Fold::sum : fold, partial, scale);
}

void find_extreme(Emitter& emitter, const Slot& to, Fold fold, const Slot& from, int axis,
                  bool last) {
  if (from.shape[axis] == 0) fail("the axis is empty");
  if (emitter.skips(to)) return;
  Nest<2> nest(to.shape, {from.strides, to.strides});
  nest.cut(4 * from.shape[axis]);
  with_real(from.type, [&]<class T>(T) {
    const auto search = [sign = fold == Fold::least ? T{-1} : T{1}, last, count = from.shape[axis],
                         step = from.strides[axis]](const T* values) {
      Index found = 0;
      T best = sign * values[0];
      for (Index at = 1; at < count; ++at) {
        const T value = sign * values[at * step];
        const bool wins =
            std::isnan(best) ? last && std::isnan(value) : !(last ? value < best : value <= best);
        found = wins ? at : found;
        best = wins ? value : best;
      }
      return found;
    };
    emitter.emit({to.place, from.place}, [=, target = to.place,
                                          source = from.place](const Frame& frame) {
      nest.for_each_plane(frame, [&](const auto& offsets, const auto& rows, const auto& columns) {
        for (Index row = 0; row < rows.size; ++row) {
          const T* values = frame.at<T>(source) + offsets[0] + row * rows.strides[0];
          Index* found = frame.at<Index>(target) + offsets[1] + row * rows.strides[1];
          for (Index at = 0; at < columns.size; ++at)
            found[at * columns.strides[1]] = search(values + at * columns.strides[0]);
        }
      });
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
  const std::array places = {result.place, source.place, row_of(how.gain), row_of(how.shift)};
  Nest<2> nest(outer, {result.strides, source.strides});
  nest.cut(4 * width);
  with_real(to.type, [&]<class T>(T) {
    emitter.emit({places[0], places[1], places[2], places[3]},
                 [=, kind = how.kind, epsilon = static_cast<T>(how.epsilon)](const Frame& frame) {
                   nest.for_each_plane(
                       frame, [&](const auto& offsets, const auto& planes, const auto& rows) {
                         for (Index plane = 0; plane < planes.size; ++plane) {
                           frame.operators<T>().scale_rows(
                               {kind,
                                frame.at<T>(places[1]) + offsets[1] + plane * planes.strides[1],
                                frame.at<T>(places[0]) + offsets[0] + plane * planes.strides[0],
                                {rows.size, rows.strides[1], rows.strides[0]},
                                width,
                                epsilon,
                                frame.at<T>(places[2]),
                                frame.at<T>(places[3])});
                         }
                       });
                 });
  });
  copy(emitter, to, result);
}

}  // namespace faltung::graph
