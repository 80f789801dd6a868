// The running softmax of fused attention. The lanes hold queries, so nothing is reduced across
// them.
#pragma once

#include "kernels/math.hpp"
#include "kernels/operator_set.hpp"

namespace faltung::FALTUNG_ISA {

/// Applies the cap, the masks and the band to one vector of each row.
template <class T>
FALTUNG_INLINE void mask_scores(const ScoreBlock<T>& b, Index column) {
  using V = Vector<T>;
  const AllLanes<T> all;
  const auto change = [&](const auto& function) {
    for (Index key = 0, at = column; key < b.keys; ++key, at += b.width)
      all.store(b.scores + at, function(all.load(b.scores + at), at, key));
  };
  if (b.cap != 0) change([&](V s, Index, Index) { return b.cap * Math<T>::tanh(s / b.cap); });
  if (b.keep != nullptr)
    change([&](V s, Index at, Index) { return all.load(b.keep + at) != 0 ? s : splat(b.fill); });
  if (b.bias != nullptr) change([&](V s, Index at, Index) { return s + all.load(b.bias + at); });
  if (b.lowest <= -(column + lanes<T> - 1) && b.keys - 1 - column <= b.highest) return;
  V queries;
  FALTUNG_UNROLL for (int lane = 0; lane < lanes<T>; ++lane) queries[lane] = column + lane;
  change([&](V s, Index, Index key) {
    const V distance = static_cast<T>(key) - queries;
    const auto counts =
        (distance >= static_cast<T>(b.lowest)) & (distance <= static_cast<T>(b.highest));
    return counts ? s : splat(-Math<T>::infinity);
  });
}

template <class T>
[[gnu::flatten]] void weigh_scores(const ScoreBlock<T>& given) {
  using V = Vector<T>;
  const ScoreBlock<T> b = given;
  const AllLanes<T> all;
  for (Index column = 0; column < b.width; column += lanes<T>) {
    mask_scores(b, column);
    T* const scores = b.scores + column;
    const V before = all.load(b.largest + column);
    V chains[4] = {before, before, before, before};  // A NaN need not count here.
    Index key = 0;
    for (; key + 4 <= b.keys; key += 4) {
      FALTUNG_UNROLL for (int i = 0; i < 4; ++i) {
        chains[i] = at_least(chains[i], all.load(scores + (key + i) * b.width));
      }
    }
    for (; key < b.keys; ++key) chains[0] = at_least(chains[0], all.load(scores + key * b.width));
    const V largest = at_least(at_least(chains[0], chains[1]), at_least(chains[2], chains[3]));
    const V origin = largest == -Math<T>::infinity ? V{} : largest;

    V total{};
    for (key = 0; key < b.keys; ++key) {
      const V weight = Math<T>::normal_decay(all.load(scores + key * b.width) - origin);
      all.store(scores + key * b.width, weight);
      total += weight;
    }
    const V shrink = Math<T>::normal_decay(before - origin);
    all.store(b.largest + column, largest);
    all.store(b.total + column, fma(all.load(b.total + column), shrink, total));
    for (Index row = 0, at = column; row < b.sum_rows; ++row, at += b.width)
      all.store(b.sums + at, all.load(b.sums + at) * shrink);
  }
}

}  // namespace faltung::FALTUNG_ISA
