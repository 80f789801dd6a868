// A max-pool that notes which tap has won each window, and its gradient. Both go tap by tap, with
// the lanes along the channels or along a row.
#pragma once

#include "kernels/copy_loops.hpp"
#include "kernels/training_set.hpp"

namespace faltung::FALTUNG_ISA {

/// Calls body(pixels, values, winners, count, part) for each vector of windows. `count` of its
/// lanes are in use.
template <class T, class Body>
FALTUNG_INLINE void for_each_window(const PoolTap<T> tap, const Body& body) {
  for (Index row = 0; row < tap.rows; ++row) {
    for_each_vector<T>(tap.width, [&](Index at, auto part) {
      const Index count = std::is_same_v<decltype(part), AllLanes<T>> ? lanes<T> : tap.width - at;
      const Index window = row * tap.row + at;
      body(tap.pixels + row * tap.pixel_row + at * tap.step, tap.values + window,
           tap.winners + window, count, part);
    });
  }
}

template <class T>
[[gnu::flatten]] void pool_tap(const PoolTap<T>& tap) {
  using V = Vector<T>;
  const V number = splat(tap.number);
  const auto compare = [&](const auto& read) {
    for_each_window(tap, [&](const T* pixels, T* values, T* winners, Index count, auto part) {
      const V x = read(pixels, count, part), best = part.load(values), winner = part.load(winners);
      const auto wins = (x > best) | is_nan(x) | (winner < 0);
      part.store(values, wins ? x : best);
      part.store(winners, wins ? number : winner);
    });
  };
  if (tap.step == 1)
    return compare([](const T* from, Index, auto part) { return part.load(from); });
  if (tap.step == 2) {
    return compare(
        [](const T* from, Index count, auto) { return load_every<2>(from, 2 * count - 1); });
  }
  compare([step = tap.step](const T* from, Index count, auto) {
    V x{};
    for (int lane = 0; lane < count; ++lane) x[lane] = from[lane * step];
    return x;
  });
}

template <class T>
[[gnu::flatten]] void unpool_tap(const PoolTap<T>& tap) {
  using V = Vector<T>;
  const V number = splat(tap.number);
  const auto scatter = [&](const auto& add) {
    for_each_window(tap, [&](T* pixels, const T* values, const T* winners, Index count, auto part) {
      add(pixels, part.load(winners) == number ? part.load(values) : V{}, count, part);
    });
  };
  if (tap.step == 1) return scatter([](T* to, V x, Index, auto part) { Add{}(to, x, part); });
  if (tap.step == 2) {
    return scatter([](T* to, V x, Index count, auto) {
      for_each_vector<T>(2 * count - 1, [&](Index half, auto part) {
        Add{}(to + half,
              half == 0 ? shuffle<interleaved_lanes<0>>(x, V{})
                        : shuffle<interleaved_lanes<1>>(x, V{}),
              part);
      });
    });
  }
  scatter([step = tap.step](T* to, V x, Index count, auto) {
    for (int lane = 0; lane < count; ++lane) to[lane * step] += x[lane];
  });
}

}  // namespace faltung::FALTUNG_ISA
