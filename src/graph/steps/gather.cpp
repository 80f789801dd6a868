// Emits and runs the steps that read or write the elements that indices name.
#include <atomic>
#include <cmath>
#include <cstring>

#include "core/text.hpp"
#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

/// Wraps negative indices around, and remembers one that is out of range, since a task cannot
/// throw.
class IndexCheck {
 public:
  explicit IndexCheck(Index size) : size_(size) {}

  /// Returns a function that gives the position of an index, or 0 for one that is out of range. The
  /// axis must not be empty.
  auto positions() {
    return [this, size = size_](Index index) -> Index {
      const Index position = index < 0 ? index + size : index;
      if (static_cast<std::uint64_t>(position) < static_cast<std::uint64_t>(size)) [[likely]]
        return position;
      culprit_.store(index, std::memory_order_relaxed);
      return 0;
    };
  }

  void finish() const {
    if (culprit_ != 0)
      fail<BadElement>("the index ", culprit_.load(), " is outside an axis of size ", size_);
  }

 private:
  Index size_;
  std::atomic<Index> culprit_ = 0;
};

/// Returns the view of `indexed` that has the shape of the indices and stands still along the axis.
Slot along_others(const Slot& indexed, int axis, const Slot& indices) {
  if (indices.rank() != indexed.rank()) fail("its indices need ", indexed.rank(), " axes");
  for (int at = 0; at < indexed.rank(); ++at) {
    if (at != axis && indices.shape[at] > indexed.shape[at])
      fail("its indices have the shape ", indices.shape, ", which is too large along axis ", at);
  }
  if (indexed.shape[axis] == 0 && indices.count() > 0) fail("it has indices into an empty axis");
  Slot view = indexed;
  view.shape = indices.shape;
  view.strides[axis] = 0;
  return view;
}

/// Elements of floating-point types need not be aligned.
template <std::size_t Bytes>
struct Unit {
  std::array<std::byte, Bytes> bytes;
};

template <class T>
void gather_planes(const GatherStep& step, const StepCall& call, IndexCheck& check) {
  call.for_each_plane(
      step.nest, [&](Nest::Offsets at, const Nest::Axis rows, const Nest::Axis columns) {
        const auto position_of = check.positions();
        const Index stride = step.axis_stride;
        const auto [to_step, from_step, index_step, unused] = columns.strides;
        for (Index row = 0; row < rows.size; ++row, Nest::advance(at, rows, 1)) {
          T* to = static_cast<T*>(call.output) + at[0];
          const T* from = call.input<T>(0) + at[1];
          const Index* indices = call.input<Index>(1) + at[2];
          if (index_step == 0 && to_step == 1 && from_step == 1) {
            std::memcpy(to, from + position_of(*indices) * stride, columns.size * sizeof(T));
          } else if (index_step == 1 && to_step == 1 && from_step == 0 && stride == 1) {
            for (Index k = 0; k < columns.size; ++k) to[k] = from[position_of(indices[k])];
          } else {
            for (Index k = 0; k < columns.size; ++k)
              to[k * to_step] = from[k * from_step + position_of(indices[k * index_step]) * stride];
          }
        }
      });
}

/// One thread takes the updates in order, since several may have the same place.
template <class T, class Combine>
void scatter_planes(const ScatterStep& step, const StepCall& call, const Combine& combine) {
  IndexCheck check(step.axis_size);
  StepCall alone = call;
  alone.threads = 1;
  alone.for_each_plane(
      step.nest, [&](Nest::Offsets at, const Nest::Axis rows, const Nest::Axis columns) {
        const auto position_of = check.positions();
        const Index stride = step.axis_stride;
        const auto [from_step, to_step, index_step, unused] = columns.strides;
        for (Index row = 0; row < rows.size; ++row, Nest::advance(at, rows, 1)) {
          const T* from = call.input<T>(0) + at[0];
          T* to = static_cast<T*>(call.output) + at[1];
          const Index* indices = call.input<Index>(1) + at[2];
          if (index_step == 0 && to_step == 1 && from_step == 1) {
            to += position_of(*indices) * stride;
            if constexpr (std::is_arithmetic_v<T>) {
              std::transform(to, to + columns.size, from, to, combine);
            } else {
              std::copy_n(from, columns.size, to);  // Bare bytes are only ever replaced.
            }
            continue;
          }
          for (Index k = 0; k < columns.size; ++k) {
            T& place = to[k * to_step + position_of(indices[k * index_step]) * stride];
            place = combine(place, from[k * from_step]);
          }
        }
      });
  check.finish();
}

template <class Visit>
void with_unit(DType type, const Visit& visit) {
  with_type(type, [&]<class T>(T) { visit(Unit<sizeof(T)>{}); });
}

/// The strides tell how far the source and the indices move along each axis of `to`.
void emit_gather(Emitter& emitter, const Slot& to, const Slot& from, int axis, const Place& indices,
                 const Dims& source_strides, const Dims& index_strides) {
  Nest nest(to.shape, {&to.strides, &source_strides, &index_strides});
  nest.cut();
  emitter.emit({to.place,
                {from.place, indices},
                GatherStep{std::move(nest), to.type, from.shape[axis], from.strides[axis]}});
}

}  // namespace

void gather_elements(Emitter& emitter, const Slot& to, const Slot& from, int axis,
                     const Slot& indices) {
  const Slot source = along_others(from, axis, indices);
  if (emitter.skips(to)) return;
  const Slot list = cast_to(emitter, indices, DType::int64);
  emit_gather(emitter, to, from, axis, list.place, source.strides, list.strides);
}

void gather(Emitter& emitter, const Slot& to, const Slot& from, int axis, const Slot& indices) {
  if (emitter.skips(to)) return;
  if (from.shape[axis] == 0) fail("it has indices into an empty axis");
  const Slot list = cast_to(emitter, indices, DType::int64);
  Dims source;
  Dims position;
  for (int at = 0; at < to.rank(); ++at) {
    const bool indexed = at >= axis && at < axis + list.rank();
    source.push_back(indexed ? 0 : from.strides[at < axis ? at : at - list.rank() + 1]);
    position.push_back(indexed ? list.strides[at - axis] : 0);
  }
  emit_gather(emitter, to, from, axis, list.place, source, position);
}

void run(const GatherStep& step, const StepCall& call) {
  IndexCheck check(step.axis_size);
  with_unit(step.type, [&]<class T>(T) { gather_planes<T>(step, call, check); });
  check.finish();
}

void scatter(Emitter& emitter, const Slot& to, const Slot& updates, int axis, const Slot& indices,
             std::optional<Fold> fold) {
  const Slot target = along_others(to, axis, indices);
  if (updates.shape != indices.shape)
    fail("its updates have the shape ", updates.shape, ", where ", indices.shape, " is needed");
  if (emitter.skips(updates)) return;
  const Slot list = cast_to(emitter, indices, DType::int64);
  const Slot values = cast_to(emitter, updates, to.type);
  Nest nest(values.shape, {&values.strides, &target.strides, &list.strides});
  nest.cut();
  emitter.emit({to.place,
                {values.place, list.place},
                ScatterStep{std::move(nest), to.type, to.shape[axis], to.strides[axis], fold}});
}

void run(const ScatterStep& step, const StepCall& call) {
  if (!step.fold) {
    return with_unit(step.type,
                     [&]<class T>(T) { scatter_planes<T>(step, call, [](T, T b) { return b; }); });
  }
  const Fold fold = *step.fold;
  with_number(step.type, [&]<class T>(T) {
    // Integers are computed unsigned, where overflow is defined.
    using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    scatter_planes<T>(step, call, [fold](T a, T b) -> T {
      if (fold == Fold::sum) return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
      if (fold == Fold::product) return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
      return std::isnan(b) ? b : fold == Fold::least ? std::min(a, b) : std::max(a, b);
    });
  });
}

}  // namespace faltung::graph
