// Pools and resizes along one axis, through a table of taps.
#pragma once

#include "kernels/math.hpp"
#include "kernels/operator_set.hpp"

namespace faltung::FALTUNG_ISA {

template <Index Count>
struct Fixed {
  constexpr operator Index() const { return Count; }  // NOLINT(google-explicit-constructor)
};

/// Calls body(combine) once. combine(load) gives the result for an entry of the table, where
/// load(offset) reads a tap. The usual counts of taps get loops of their own.
template <class T, class Body>
FALTUNG_INLINE void with_taps(const Resampling<T>& b, const Index* entry, const Body& body) {
  const Index* const offsets = b.offsets + entry[0];
  const auto by = [&](auto count) {
    if (b.weights == nullptr) {
      return body([=](const auto& load) {
        Vector<T> x = load(offsets[0]);
        for (Index tap = 1; tap < count; ++tap) x = Math<T>::greatest(x, load(offsets[tap]));
        return x;
      });
    }
    body([=, weights = b.weights + entry[0]](const auto& load) {
      Vector<T> x = load(offsets[0]) * weights[0];
      for (Index tap = 1; tap < count; ++tap) x = fma(load(offsets[tap]), splat(weights[tap]), x);
      return x;
    });
  };
  switch (const Index count = entry[1] - entry[0]) {
    case 0: return body([&](const auto&) { return splat(b.outside); });
    case 2: return by(Fixed<2>());
    case 3: return by(Fixed<3>());
    default: return by(count);
  }
}

template <class T>
[[gnu::flatten]] void resample(const Resampling<T>& given) {
  const Resampling<T> b = given;
  for (Index row = 0; row < b.rows.size; ++row) {
    const T* from = b.from + row * b.rows.from;
    T* to = b.to + row * b.rows.to;
    with_taps(b, b.starts + row * b.advance, [&](const auto& combine) {
      for_each_vector<T>(b.width, [&](Index at, auto part) {
        part.store(to + at, combine([&](Index offset) { return part.load(from + offset + at); }));
      });
    });
  }
}

/// A pattern for shuffle() that takes every other element, if the second vector starts with the
/// last element of the first.
constexpr int every_other_of_overlapping(int lane, int count) {
  return 2 * lane < count ? 2 * lane : 2 * lane + 1;
}

template <int Step, class T, class Combine>
FALTUNG_INLINE void slide_by(const Resampling<T>& b, const Combine& combine) {
  const auto form = [&](Index at, auto part, auto low, Index high_start, auto high) {
    const T* from = b.from + at * Step;
    T* to = b.to + at;
    for (Index row = 0; row < b.rows.size; ++row, from += b.rows.from, to += b.rows.to) {
      const auto tap = [&](Index offset) {
        const T* start = from + offset;
        if constexpr (Step == 1) return part.load(start);
        return shuffle<every_other_of_overlapping>(low.load(start), high.load(start + high_start));
      };
      part.store(to, combine(tap));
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
[[gnu::flatten]] void slide(const Resampling<T>& given, Index step) {
  const Resampling<T> b = given;
  with_taps(b, b.starts, [&](const auto& combine) {
    step == 1 ? slide_by<1>(b, combine) : slide_by<2>(b, combine);
  });
}

}  // namespace faltung::FALTUNG_ISA
