// Emits and runs the steps that pool and resize. Both are separable, so each is one pass for each
// axis, through a table of taps. The vectors run along some other axis.
#include <cstdlib>

#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

bool changes_nothing(const Taps& taps, Index size) {
  if (taps.run.count > 1 || taps.size() != size || std::ssize(taps.sources) != size) return false;
  for (Index at = 0; at < size; ++at) {
    if (taps.starts[at] != at || taps.sources[at] != at) return false;
    if (!taps.weights.empty() && taps.weights[at] != 1) return false;
  }
  return true;
}

/// Returns the axis for the vectors: the innermost of either slot, or else the longest. It is never
/// the resampled one, and it is -1 if there is no other.
int vector_axis(const Slot& to, const Slot& from, int resampled) {
  for (const int axis : {to.innermost(), from.innermost()}) {
    if (axis >= 0 && axis != resampled) return axis;
  }
  int longest = -1;
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (axis != resampled && to.shape[axis] > (longest < 0 ? 1 : to.shape[longest])) longest = axis;
  }
  return longest;
}

/// A range of the result that one step forms. Its first position uses the table's `entry`. If
/// `step` is 0, each further position uses the next entry. Otherwise all use the same entry, each
/// `step` further along the source.
struct Part {
  Slot to;
  Index entry = 0;
  Index step = 0;
};

std::vector<Part> parts_of(const Slot& to, const Taps& taps) {
  const auto [first, count, step] = taps.run;
  if (count == 1) return {{to}};
  return {{to.sliced(taps.axis, 0, first)},
          {to.sliced(taps.axis, first, count), first, step},
          {to.sliced(taps.axis, first + count, taps.size() - first - count), first + 1}};
}

void resample_part(Emitter& emitter, const Part& part, const Slot& from, int axis, bool vectors,
                   const std::shared_ptr<const TapTable>& table) {
  if (emitter.skips(part.to)) return;
  Dims across = from.strides;
  across[axis] *= part.step;
  Dims position(Integers(from.rank(), 0));
  position[axis] = part.step == 0 ? 1 : 0;
  Nest nest(part.to.shape, {&part.to.strides, &across, &position});
  nest.cut(std::max<Index>(1, std::ssize(table->offsets) / (std::ssize(table->starts) - 1)));
  emitter.emit({part.to.place,
                {from.place},
                ResampleStep{std::move(nest), from.type, table, part.entry, vectors}});
}

/// `Table` is a TapTable, which may be const.
template <class T, class Table>
auto& weights_of(Table& table) {
  if constexpr (std::same_as<T, float>) {
    return table.single_weights;
  } else {
    return table.double_weights;
  }
}

void resample_axis(Emitter& emitter, const Slot& to, const Slot& from, Taps taps) {
  const int along = vector_axis(to, from, taps.axis);
  const auto suits = [&](const Slot& slot) {
    return along < 0 || (slot.strides[along] == 1 && slot.innermost() == along);
  };
  const Order order = along < 0 ? to.order() : with_innermost(to.order(), along);
  const Slot source = suits(from) ? from : arranged(emitter, from, from.type, order);
  const Slot result = suits(to) ? to : emitter.temporary(to.type, to.shape, order);

  for (Index& offset : taps.sources) offset *= source.strides[taps.axis];
  const std::vector<Part> parts = parts_of(result, taps);
  const auto table = std::make_shared<TapTable>(
      TapTable{std::move(taps.starts), std::move(taps.sources), {}, {}, taps.outside});
  with_real(to.type, [&]<class T>(T) {
    weights_of<T>(*table).assign(taps.weights.begin(), taps.weights.end());
  });
  for (const Part& part : parts) resample_part(emitter, part, source, taps.axis, along >= 0, table);
  copy(emitter, to, result);
}

}  // namespace

void resample(Emitter& emitter, const Slot& to, const Slot& from, std::vector<Taps> axes) {
  if (emitter.skips(to)) return;
  std::erase_if(axes, [&](const Taps& t) { return changes_nothing(t, from.shape[t.axis]); });
  // The axes that shrink come first. An inner axis has the shortest runs, so it gets the smallest
  // data.
  std::ranges::sort(axes, {}, [&](const Taps& t) {
    const bool grows = t.size() > from.shape[t.axis];
    return std::pair(grows, grows ? -t.axis : t.axis);
  });
  Slot source = from;
  for (Taps& taps : axes) {
    Dims shape = source.shape;
    shape[taps.axis] = taps.size();
    const Slot result =
        &taps == &axes.back() ? to : emitter.temporary(to.type, shape, from.order());
    resample_axis(emitter, result, source, std::move(taps));
    source = result;
  }
  copy(emitter, to, source);
}

void run(const ResampleStep& step, const StepCall& call) {
  const TapTable& table = *step.table;
  with_real(step.type, [&]<class T>(T) {
    const std::vector<T>& weights = weights_of<T>(table);
    call.for_each_plane(step.nest, [&](const auto& offsets, const auto& outer, const auto& inner) {
      const auto& rows = step.in_vectors ? outer : inner;
      call.operators<T>().resample({static_cast<const T*>(call.inputs[0]) + offsets[1],
                                    static_cast<T*>(call.output) + offsets[0],
                                    {rows.size, rows.strides[1], rows.strides[0]},
                                    step.in_vectors ? inner.size : 1,
                                    table.starts.data() + step.first_entry + offsets[2],
                                    rows.strides[2],
                                    table.offsets.data(),
                                    weights.empty() ? nullptr : weights.data(),
                                    static_cast<T>(table.outside)});
    });
  });
}

}  // namespace faltung::graph
