// Pools and resizes along one axis, through a table of taps.
#pragma once

#include "kernels/math.hpp"
#include "kernels/operator_set.hpp"

namespace faltung::FALTUNG_ISA {

template <class T, class Tap>
FALTUNG_INLINE Vector<T> combine_taps(const Resampling<T>& b, Index first, Index end,
                                      const Tap& tap) {
  if (first == end) return splat(b.outside);
  Vector<T> x = tap(first);
  if (b.weights == nullptr) {
    for (Index next = first + 1; next < end; ++next) x = Math<T>::greatest(x, tap(next));
  } else {
    x *= b.weights[first];
    for (Index next = first + 1; next < end; ++next) x = fma(tap(next), splat(b.weights[next]), x);
  }
  return x;
}

template <class T>
[[gnu::flatten]] void resample(const Resampling<T>& given) {
  const Resampling<T> b = given;
  for (Index row = 0; row < b.rows.size; ++row) {
    const T* from = b.from + row * b.rows.from;
    T* to = b.to + row * b.rows.to;
    const Index first = b.starts[row * b.advance];
    const Index end = b.starts[row * b.advance + 1];
    for_each_vector<T>(b.width, [&](Index at, auto part) {
      const auto tap = [&](Index number) { return part.load(from + b.offsets[number] + at); };
      part.store(to + at, combine_taps(b, first, end, tap));
    });
  }
}

/// A pattern for shuffle() that takes every other element, if the second vector starts with the
/// last element of the first.
constexpr int every_other_of_overlapping(int lane, int count) {
  return 2 * lane < count ? 2 * lane : 2 * lane + 1;
}

template <class T, int Step>
[[gnu::flatten]] void slide_by(const Resampling<T> b) {
  const Index first = b.starts[0];
  const Index end = b.starts[1];
  const auto form = [&](Index at, auto part, auto low, Index high_start, auto high) {
    const T* from = b.from + at * Step;
    T* to = b.to + at;
    for (Index row = 0; row < b.rows.size; ++row, from += b.rows.from, to += b.rows.to) {
      const auto tap = [&](Index number) {
        const T* start = from + b.offsets[number];
        if constexpr (Step == 1) return part.load(start);
        return shuffle<every_other_of_overlapping>(low.load(start), high.load(start + high_start));
      };
      part.store(to, combine_taps(b, first, end, tap));
    }
  };
  const AllLanes<T> all;
  Index at = 0;
  for (; at + lanes<T> <= b.width; at += lanes<T>) form(at, all, all, lanes<T> - 1, all);
  if (at == b.width) return;
  if (at > 0) return form(b.width - lanes<T>, all, all, lanes<T> - 1, all);
  const FirstLanes<T> part(static_cast<int>(b.width));
  const auto reach = static_cast<int>(2 * b.width - 1);
  if (reach < lanes<T>) return form(0, part, FirstLanes<T>(reach), 0, FirstLanes<T>(reach));
  form(0, part, all, lanes<T> - 1, FirstLanes<T>(reach - lanes<T> + 1));
}

template <class T>
void slide(const Resampling<T>& b, Index step) {
  step == 1 ? slide_by<T, 1>(b) : slide_by<T, 2>(b);
}

}  // namespace faltung::FALTUNG_ISA
