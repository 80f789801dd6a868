// Pooling and resizing are separable: each is one pass for each axis, through a table of taps. The
// vectors run along some other axis.
#include <cstdlib>

#include "graph/steps/nest.hpp"
#include "graph/steps/steps.hpp"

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

/// One along which either already lies, or else the longest. -1 if there is no other.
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

template <class T>
struct Table {
  std::vector<Index> starts;
  std::vector<Index> offsets;
  std::vector<T> weights;
  T outside;
};

/// The first position of `to` has the table's `entry`. With a `step` all have it, each that much
/// further along the source; without, each has the next.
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

template <class T>
void weigh_taps(Emitter& emitter, const Part& part, const Slot& from, int axis, bool vectors,
           const std::shared_ptr<const Table<T>>& table) {
  if (emitter.skips(part.to)) return;
  Dims across = from.strides;
  across[axis] *= part.step;
  Dims position(Integers(from.rank(), 0));
  position[axis] = part.step == 0 ? 1 : 0;
  Nest<3> nest(part.to.shape, {part.to.strides, across, position});
  nest.cut(std::max<Index>(1, std::ssize(table->offsets) / (std::ssize(table->starts) - 1)));
  emitter.emit({part.to.place, from.place}, [=, target = part.to.place, origin = from.place,
                                             entry = part.entry](const Frame& frame) {
    nest.for_each_plane(frame, [&](const auto& offsets, const auto& outer, const auto& inner) {
      const auto& rows = vectors ? outer : inner;
      frame.operators<T>().weigh_taps({frame.at<T>(origin) + offsets[1],
                                  frame.at<T>(target) + offsets[0],
                                  {rows.size, rows.strides[1], rows.strides[0]},
                                  vectors ? inner.size : 1,
                                  table->starts.data() + entry + offsets[2],
                                  rows.strides[2],
                                  table->offsets.data(),
                                  table->weights.empty() ? nullptr : table->weights.data(),
                                  table->outside});
    });
  });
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
  with_real(to.type, [&]<class T>(T) {
    const auto table =
        std::make_shared<const Table<T>>(Table<T>{std::move(taps.starts),
                                                  std::move(taps.sources),
                                                  {taps.weights.begin(), taps.weights.end()},
                                                  static_cast<T>(taps.outside)});
    for (const Part& part : parts) weigh_taps(emitter, part, source, taps.axis, along >= 0, table);
  });
  copy(emitter, to, result);
}

}  // namespace

void resample(Emitter& emitter, const Slot& to, const Slot& from, std::vector<Taps> axes) {
  if (emitter.skips(to)) return;
  std::erase_if(axes, [&](const Taps& t) { return changes_nothing(t, from.shape[t.axis]); });
  // What shrinks comes first. An inner axis has the shortest runs, so it gets the smallest data.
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

}  // namespace faltung::graph
