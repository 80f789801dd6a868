// Emits and runs the steps that pool and resize. Both are separable, so each is one pass for each
// axis, through a table of taps. The vectors run along some other axis, or along that one where its
// taps repeat.
#include <cmath>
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

using Part = ResampleTwiceStep::Part;

std::vector<Part> parts_of(const Taps& taps) {
  const auto [first, count, step] = taps.run;
  if (count == 1) return {{{0, taps.size()}, 0, 0}};
  std::vector<Part> parts = {{{0, first}, 0, 0},
                             {{first, count}, first, step},
                             {{first + count, taps.size() - first - count}, first + 1, 0}};
  std::erase_if(parts, [](const Part& part) { return part.positions.size == 0; });
  return parts;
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

std::shared_ptr<const TapTable> table_of(Taps taps, const Slot& from) {
  for (Index& offset : taps.sources) offset *= from.strides[taps.axis];
  const bool selects =
      std::ranges::adjacent_find(taps.starts, [](Index a, Index b) { return b != a + 1; }) ==
          taps.starts.end() &&
      std::ranges::count(taps.weights, 1) == std::ssize(taps.weights);
  const auto table = std::make_shared<TapTable>(
      TapTable{std::move(taps.starts), std::move(taps.sources), {}, {}, taps.outside, selects});
  if (is_byte(from.type)) return table;
  with_real(from.type, [&]<class T>(T) {
    weights_of<T>(*table).assign(taps.weights.begin(), taps.weights.end());
  });
  return table;
}

/// Calls emit(place, step) for each part of the axis. Each point of a step's nest is `width`
/// values.
template <class Emit>
void for_each_part(const Slot& whole, const Slot& from, Taps taps, bool crosses, Index width,
                   const Emit& emit) {
  const int axis = taps.axis;
  const std::vector<Part> parts = parts_of(taps);
  const auto table = table_of(std::move(taps), from);
  for (const Part& part : parts) {
    using enum ResampleStep::Lanes;
    const Slot to = whole.sliced(axis, part.positions.first, part.positions.size);
    const bool slides = part.step * from.strides[axis] > 0 && part.step * from.strides[axis] <= 2 &&
                        to.innermost() == axis && to.strides[axis] == 1;
    Dims steps = from.strides;
    steps[axis] *= part.step;
    Dims position(Integers(from.rank(), 0));
    position[axis] = part.step == 0 ? 1 : 0;
    Nest nest(to.shape, {&to.strides, &steps, &position});
    nest.cut(width *
             std::max<Index>(1, std::ssize(table->offsets) / (std::ssize(table->starts) - 1)));
    emit(to.place, ResampleStep{std::move(nest), from.type, table, part.entry,
                                crosses  ? across
                                : slides ? sliding
                                         : single});
  }
}

/// Lets one entry stand for the positions around the middle, if each has the taps of the one before
/// it, 1 or 2 further along the source.
void find_run(Taps& taps) {
  const Index middle = taps.size() / 2;
  if (taps.run.count > 1 || middle < 2 || taps.starts[middle] == taps.starts[middle + 1]) return;
  const auto start_of = [&](Index position) { return taps.starts[position]; };
  const Index count = start_of(middle + 1) - start_of(middle);
  if (start_of(middle) < count) return;
  const Index step = taps.sources[start_of(middle)] - taps.sources[start_of(middle) - count];
  const auto is_alike = [&](Index position) {
    if (start_of(position + 1) - start_of(position) != count) return false;
    for (Index own = start_of(position), model = start_of(middle); model < start_of(middle + 1);
         ++own, ++model) {
      if (taps.sources[own] != taps.sources[model] + (position - middle) * step ||
          (!taps.weights.empty() && taps.weights[own] != taps.weights[model])) {
        return false;
      }
    }
    return true;
  };
  Index first = middle;
  Index end = middle + 1;
  while (first > 0 && is_alike(first - 1)) --first;
  while (end < taps.size() && is_alike(end)) ++end;
  if (step < 1 || step > 2 || end - first <= middle) return;
  const Index dropped = (end - first - 1) * count;
  taps.sources.erase(taps.sources.begin() + start_of(first + 1),
                     taps.sources.begin() + start_of(end));
  if (!taps.weights.empty())
    taps.weights.erase(taps.weights.begin() + start_of(first + 1),
                       taps.weights.begin() + start_of(end));
  taps.starts.erase(taps.starts.begin() + first + 2, taps.starts.begin() + end + 1);
  for (Index& start : std::span(taps.starts).subspan(first + 2)) start -= dropped;
  taps.run = {first, end - first, step};
}

/// Returns whether the innermost axis is better resampled where it lies than after a transposition.
bool stays_in_place(const Slot& to, const Slot& from, Taps& taps) {
  const int axis = taps.axis;
  if (to.innermost() != axis || from.innermost() != axis || to.strides[axis] != 1 ||
      from.strides[axis] != 1)
    return false;
  constexpr Index least_run = 8;  // A shorter axis would leave most lanes empty.
  if (taps.size() >= least_run) find_run(taps);
  if (taps.run.count > 1) return taps.run.step <= 2;
  // Some of the source may not even be read.
  return std::ssize(taps.sources) <= from.shape[axis];
}

template <class T>
void resample_singly(const Resampling<T>& b, CopyAxis columns, Index advance) {
  for (Index at = 0; at < columns.size; ++at) {
    for (Index row = 0; row < b.rows.size;) {
      const Index* entry = b.starts + row * b.advance + at * advance;
      const Index rows = b.advance == 0 ? b.rows.size : 1;  // So many rows share the entry.
      const T* from = b.from + row * b.rows.from + at * columns.from;
      T* to = b.to + row * b.rows.to + at * columns.to;
      const auto for_each_row = [&](const auto& function) {
        for (Index k = 0; k < rows; ++k)
          to[k * b.rows.to] = function(from + k * b.rows.from, to + k * b.rows.to);
      };
      if (entry[0] == entry[1]) for_each_row([&](const T*, const T*) { return b.outside; });
      for (Index tap = entry[0]; tap < entry[1]; ++tap) {
        const Index offset = b.offsets[tap];
        const T weight = b.weights != nullptr ? b.weights[tap] : 1;
        if (tap == entry[0]) {
          for_each_row([=](const T* x, const T*) { return weight * x[offset]; });
        } else if (b.weights != nullptr) {
          for_each_row([=](const T* x, const T* sum) { return *sum + weight * x[offset]; });
        } else {
          for_each_row([=](const T* x, const T* most) {
            return std::isnan(x[offset]) ? x[offset] : std::max(T{*most}, T{x[offset]});
          });
        }
      }
      row += rows;
    }
  }
}

/// Resamples a few contiguous rows, whose positions each have an entry of their own.
template <class T>
void resample_along(const Resampling<T> b, bool selects) {
  if (!selects && (b.weights == nullptr || b.rows.size > b.width))
    return resample_singly(b, {b.width, 0, 1}, 1);
  for (Index row = 0; row < b.rows.size; ++row) {
    const T* from = b.from + row * b.rows.from;
    T* to = b.to + row * b.rows.to;
    Index tap = b.starts[0];
    if (selects) {
      std::transform(b.offsets + tap, b.offsets + tap + b.width, to,
                     [=](Index offset) { return from[offset]; });
      continue;
    }
    for (Index at = 0; at < b.width; ++at) {
      const Index end = b.starts[at + 1];
      T sum = tap == end ? b.outside : -T{0};
      for (; tap < end; ++tap) sum += b.weights[tap] * from[b.offsets[tap]];
      to[at] = sum;
    }
  }
}

void resample_axis(Emitter& emitter, const Slot& to, const Slot& from, Taps taps) {
  const int along = stays_in_place(to, from, taps) ? -1 : vector_axis(to, from, taps.axis);
  const auto suits = [&](const Slot& slot) {
    return along < 0 || (slot.strides[along] == 1 && slot.innermost() == along);
  };
  const Order order = along < 0 ? to.order() : with_innermost(to.order(), along);
  const Slot source = suits(from) ? from : arranged(emitter, from, from.type, order);
  const Slot result = suits(to) ? to : emitter.temporary(to.type, to.shape, order);

  for_each_part(result, source, std::move(taps), along >= 0, 1,
                [&](Place place, ResampleStep step) {
                  emitter.emit({place, {source.place}, std::move(step)});
                });
  copy(emitter, to, result);
}

bool resamples_twice(const Slot& to, const Slot& from, Taps& inner) {
  return !is_byte(from.type) &&
         from.shape[inner.axis] * size_of(from.type) <= ResampleTwiceStep::buffer_bytes &&
         stays_in_place(to, from, inner);
}

void resample_twice(Emitter& emitter, const Slot& to, const Slot& from, Taps outer, Taps inner) {
  const Index width = from.shape[inner.axis];
  const Slot rows = to.sliced(inner.axis, 0, 1);
  const std::vector<Part> parts = parts_of(inner);
  const auto table = table_of(std::move(inner), from);
  for_each_part(rows, from, std::move(outer), true, width, [&](Place place, ResampleStep step) {
    emitter.emit({place, {from.place}, ResampleTwiceStep{std::move(step), width, table, parts}});
  });
}

/// Returns the argument for a kernel that starts at this entry of the table.
template <class T>
Resampling<T> resampling(const TapTable& table, Index entry, Index advance, const T* from, T* to,
                         CopyAxis rows, Index width) {
  const std::vector<T>& weights = weights_of<T>(table);
  return {from,
          to,
          rows,
          width,
          table.starts.data() + entry,
          advance,
          table.offsets.data(),
          weights.empty() ? nullptr : weights.data(),
          static_cast<T>(table.outside)};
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
    if (&taps + 1 == &axes.back() && resamples_twice(to, source, axes.back()))
      return resample_twice(emitter, to, source, std::move(taps), std::move(axes.back()));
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
  if (is_byte(step.type)) return select_bytes(step, call);
  with_real(step.type, [&]<class T>(T) {
    call.for_each_plane(step.nest, [&](const auto& offsets, const auto& rows, const auto& columns) {
      const Resampling<T> plane =
          resampling(*step.table, step.first_entry + offsets[2], rows.strides[2],
                     call.input<T>(0) + offsets[1], static_cast<T*>(call.output) + offsets[0],
                     {rows.size, rows.strides[1], rows.strides[0]}, columns.size);
      switch (step.lanes) {
        case ResampleStep::Lanes::across: return call.operators<T>().resample(plane);
        case ResampleStep::Lanes::sliding:
          return call.operators<T>().slide(plane, columns.strides[1]);
        case ResampleStep::Lanes::single:
          return resample_singly(plane, {columns.size, columns.strides[1], columns.strides[0]},
                                 columns.strides[2]);
      }
    });
  });
}

void run(const ResampleTwiceStep& step, const StepCall& call) {
  with_real(step.rows.type, [&]<class T>(T) {
    const OperatorKernels<T>& kernels = call.operators<T>();
    constexpr Index room = ResampleTwiceStep::buffer_bytes / sizeof(T);
    const Index stride = round_up(step.width, 64 / Index{sizeof(T)});
    const Index most = room / stride;
    const auto form_rows = [&](const Nest::Offsets& at, const Nest::Offsets& strides, Index count) {
      alignas(64) std::array<T, room> buffer;
      const Resampling<T> down = resampling(*step.rows.table, step.rows.first_entry + at[2],
                                            strides[2], call.input<T>(0) + at[1], buffer.data(),
                                            {count, strides[1], stride}, step.width);
      T* const to = static_cast<T*>(call.output) + at[0];
      const auto form_columns = [&](const T* from, Range rows) {
        for (const Part& part : step.parts) {
          const Resampling<T> along = resampling(
              *step.table, part.entry, 0, from, to + rows.first * strides[0] + part.positions.first,
              {rows.size, stride, strides[0]}, part.positions.size);
          part.step > 0 ? kernels.slide(along, part.step)
                        : resample_along(along, step.table->selects);
        }
      };
      if (step.rows.table->selects) {
        for (Index row = 0; row < count; ++row)
          form_columns(down.from + row * strides[1] + down.offsets[down.starts[row * down.advance]],
                       {row, 1});
      } else {
        kernels.resample(down);
        form_columns(buffer.data(), {0, count});
      }
    };
    call.for_each_plane(
        step.rows.nest, [&](Nest::Offsets start, const auto& outer, const auto& rows) {
          for (Index done = 0; done < outer.size; ++done, Nest::advance(start, outer, 1)) {
            Nest::Offsets at = start;
            for (Index row = 0; row < rows.size; row += most, Nest::advance(at, rows, most))
              form_rows(at, rows.strides, std::min(most, rows.size - row));
          }
        });
  });
}

}  // namespace faltung::graph
