// Folds the sums, means and variances that a loop has gathered lane by lane, for a few dozen
// rounds, into totals in double. No variance comes from a difference of large squares.
#pragma once

#include "kernels/simd.hpp"
#include "kernels/training_set.hpp"

namespace faltung::FALTUNG_ISA {

/// Returns the sum of term(x) over a run. term(neutral) must be 0.
template <class T, class Term>
FALTUNG_INLINE T sum_over(const T* run, Index count, T neutral, const Term& term) {
  using V = Vector<T>;
  V sum{};
  Index at = 0;
  for (; at + lanes<T> <= count; at += lanes<T>) sum += term(AllLanes<T>().load(run + at));
  if (at < count) {
    V positions;
    FALTUNG_UNROLL for (int lane = 0; lane < lanes<T>; ++lane) positions[lane] = lane;
    const V last = FirstLanes<T>(static_cast<int>(count - at)).load(run + at);
    sum += term(positions < static_cast<T>(count - at) ? last : splat(neutral));
  }
  if constexpr (lanes < T >> 8) sum += shuffle<odd_blocks<8>>(sum, sum);
  if constexpr (lanes < T >> 4) sum += shuffle<odd_blocks<4>>(sum, sum);
  if constexpr (lanes < T >> 2) sum += shuffle<odd_blocks<2>>(sum, sum);
  return sum[0] + sum[1];
}

template <class T>
FALTUNG_INLINE T sum_over(const T* run, Index count) {
  return sum_over(run, count, T{0}, [](Vector<T> x) { return x; });
}

template <class T>
[[gnu::flatten]] void fold_sums(const T* sums, Index count, double* totals, Index step) {
  if (step == 0) {
    *totals += sum_over(sums, count);
  } else if (step == 1) {
    for (Index at = 0; at < count; ++at) totals[at] += sums[at];
  } else {
    for (Index at = 0; at < count; ++at) totals[at * step] += sums[at];
  }
}

/// The merging is that of Chan, Golub and LeVeque.
template <class T>
[[gnu::flatten]] void fold_moments(const T* means, const T* squares, Index count, double size,
                                   Moments to, Index step) {
  const double before = to.counts[0];
  const double after = before + size * static_cast<double>(step == 0 ? count : 1);
  const double share = (after - before) / after;
  const auto merge = [&](Index at, double mean, double square) {
    const double distance = mean - to.means[at];
    to.counts[at] = after;
    to.means[at] += distance * share;
    to.squares[at] += square + distance * (distance * (before * share));
  };
  if (step == 1) {
    for (Index at = 0; at < count; ++at) merge(at, means[at], squares[at]);
  } else if (step != 0) {
    for (Index at = 0; at < count; ++at) merge(at * step, means[at], squares[at]);
  } else {
    // The second pass also finds the rounding error of the first.
    using V = Vector<T>;
    const T rough = sum_over(means, count) / static_cast<T>(count);
    const double excess = sum_over(means, count, rough, [=](V x) { return x - rough; });
    const double spread =
        sum_over(means, count, rough, [=](V x) { return (x - rough) * (x - rough); });
    const double error = excess / static_cast<double>(count);
    const double between = spread - excess * error;
    merge(0, rough + error, sum_over(squares, count) + size * (between < 0 ? 0 : between));
  }
}

}  // namespace faltung::FALTUNG_ISA
