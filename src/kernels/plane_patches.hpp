// The padded copies of channels-first planes, from which their filters and gradients are formed.
#pragma once

#include "kernels/copy_loops.hpp"

namespace faltung::FALTUNG_ISA {

template <class Stored, class T = SumType<Stored>>
class PlanePatches {
 public:
  /// The run must outlive the object.
  explicit PlanePatches(const PlaneRun<T>& run) : r_(run) {}

  /// Returns the distance from one row of a patch to the next.
  Index row() const { return r_.columns.stride * r_.pitch; }

  /// Returns where a column of taps meets a row of a patch, for the first output.
  Index offset_of(Index tap) const {
    const Index shift = tap * r_.columns.dilation - r_.columns.pad;
    return r_.lead + (r_.columns.stride == 1 ? shift : (shift & 1) * r_.pitch + (shift >> 1));
  }

  /// Calls visit(plane, its patch) for each plane.
  template <class Visit>
  FALTUNG_INLINE void for_each(const Visit& visit) const {
    const Index size = min(r_.together, r_.planes) * r_.patch_size;
    for (Index at = 0; at < size; at += lanes<T>) AllLanes<T>{}.store(r_.patch + at, Vector<T>{});
    for (Index first = 0; first < r_.planes; first += r_.together) {
      const Index count = min(r_.together, r_.planes - first);
      r_.columns.stride == 1 ? copy<1>(first, count) : copy<2>(first, count);
      for (Index at = 0; at < count; ++at) visit(first + at, r_.patch + at * r_.patch_size);
    }
  }

 private:
  /// Copies the rows of the band that are not padding. The patches' other elements stay 0.
  template <int Stride>
  [[gnu::noinline, gnu::flatten]] void copy(Index first_plane, Index count) const {
    const PlaneRun<T> r = r_;
    const Index top = r.first_row * r.rows.stride - r.rows.pad;
    const Index first = top < 0 ? 0 : top;
    const Index end = min(r.rows.input, top + (r.row_count - 1) * r.rows.stride + r.rows.kernel);
    const Index whole = r.columns.input / (Stride * lanes<T>)*lanes<T>;
    const Index rest = r.columns.input - Stride * whole;
    const Index ahead = count * r.input_plane;
    constexpr AllLanes<T> all{};
    for (Index plane = 0; plane < count; ++plane) {
      const Stored* from = static_cast<const Stored*>(r.input) +
                           (first_plane + plane) * r.input_plane + first * r.input_row;
      T* to = r.patch + plane * r.patch_size + (first - top) * Stride * r.pitch + r.lead;
      for (Index row = first; row < end; ++row, from += r.input_row, to += Stride * r.pitch) {
        const auto put = [&](Index at, Index span) {
          const Stored* const source = from + Stride * at;
          __builtin_prefetch(source + ahead, 0, 2);
          const Vector<T> low = load_every<1>(source, span);
          if (Stride == 1) return all.store(to + at, low);
          const Vector<T> high = load_every<1>(source + lanes<T>, span - lanes<T>);
          all.store(to + at, every_other<0>(low, high));
          all.store(to + r.pitch + at, every_other<1>(low, high));
        };
        for (Index at = 0; at < whole; at += lanes<T>) put(at, Stride * lanes<T>);
        if (rest > 0) put(whole, rest);
      }
    }
  }

  const PlaneRun<T>& r_;
};

}  // namespace faltung::FALTUNG_ISA
