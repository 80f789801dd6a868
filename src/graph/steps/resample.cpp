// Pooling and resizing are separable: each is one pass for each axis, through a table of taps. The
// vectors run along some other axis.
#include <cstdlib>

#include "graph/steps/nest.hpp"
#include "graph/steps/steps.hpp"

namespace faltung::graph {
namespace {

bool changes_nothing(const Taps& taps, Index size) {
  if (taps.size() != size || std::ssize(taps.sources) != size) return false;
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

void resample_axis(Emitter& emitter, const Slot& to, const Slot& from, Taps taps) {
  const int along = vector_axis(to, from, taps.axis);
  const auto suits = [&](const Slot& slot) {
    return along < 0 || (slot.strides[along] == 1 && slot.innermost() == along);
  };
  const Order order = along < 0 ? to.order() : with_innermost(to.order(), along);
  const Slot source = suits(from) ? from : arranged(emitter, from, from.type, order);
  const Slot result = suits(to) ? to : emitter.temporary(to.type, to.shape, order);

  Dims across = source.strides;
  Dims position = across;
  for (int axis = 0; axis < to.rank(); ++axis) position[axis] = axis == taps.axis ? 1 : 0;
  for (Index& offset : taps.sources) offset *= across[taps.axis];
  across[taps.axis] = 0;
  Nest<3> nest(to.shape, {result.strides, across, position});
  nest.cut(std::max<Index>(1, std::ssize(taps.sources) / taps.size()));
  with_real(to.type, [&]<class T>(T) {
    const auto table =
        std::make_shared<Table<T>>(Table<T>{std::move(taps.starts),
                                            std::move(taps.sources),
                                            {taps.weights.begin(), taps.weights.end()},
                                            static_cast<T>(taps.outside)});
    emitter.emit({result.place, source.place}, [=, target = result.place,
                                                origin = source.place](const Frame& frame) {
      nest.for_each_plane(frame, [&](const auto& offsets, const auto& outer, const auto& inner) {
        const auto& rows = along < 0 ? inner : outer;
        frame.operators<T>().blend({frame.at<T>(origin) + offsets[1],
                                    frame.at<T>(target) + offsets[0],
                                    {rows.size, rows.strides[1], rows.strides[0]},
                                    along < 0 ? 1 : inner.size,
                                    table->starts.data() + offsets[2],
                                    rows.strides[2],
                                    table->offsets.data(),
                                    table->weights.empty() ? nullptr : table->weights.data(),
                                    table->outside});
      });
    });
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
