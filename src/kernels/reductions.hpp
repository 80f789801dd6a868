// The operators of networks that combine many elements: reductions, and norms and softmax along
// rows.
#pragma once

#include "kernels/math.hpp"
#include "kernels/operator_set.hpp"

namespace faltung::FALTUNG_ISA {

template <int Distance>
constexpr int partner_lane(int lane, int /*count*/) {
  return lane ^ Distance;
}

/// Reduces values with an associative operation, `join`, whose identity is `neutral`.
template <class T, class Join>
struct Reducer {
  using V = Vector<T>;

  T neutral;
  Join join;

  /// Reduces term(0, k) ... term(count - 1, k) into totals[k], lane by lane. Reducing each block on
  /// its own first keeps a long sum's error small, and its four accumulators hide the operation's
  /// latency.
  template <int Width, class Term>
  FALTUNG_INLINE void down(Index count, V (&totals)[Width], const Term& term) const {
    constexpr Index block = 512;
    FALTUNG_UNROLL for (V& total : totals) total = splat(neutral);
    for (Index at = 0; at < count;) {
      const Index end = min(count, at + block);
      V chains[4][Width];
      FALTUNG_UNROLL for (int n = 0; n < 4 * Width; ++n) chains[n / Width][n % Width] =
          splat(neutral);
      const auto take = [&](V(&chain)[Width], Index row) {
        FALTUNG_UNROLL for (int k = 0; k < Width; ++k) chain[k] = join(chain[k], term(row, k));
      };
      for (; at + 4 <= end; at += 4) {
        FALTUNG_UNROLL for (int i = 0; i < 4; ++i) take(chains[i], at + i);
      }
      for (; at < end; ++at) take(chains[0], at);
      FALTUNG_UNROLL for (int k = 0; k < Width; ++k) {
        totals[k] = join(totals[k],
                         join(join(chains[0][k], chains[1][k]), join(chains[2][k], chains[3][k])));
      }
    }
  }

  template <class Term>
  FALTUNG_INLINE V down(Index count, const Term& term) const {
    V total[1];
    down(count, total, [&](Index at, int) { return term(at); });
    return total[0];
  }

  /// Reduces term(position, AllLanes or FirstLanes) along a row. Every lane gets the result.
  template <class Term>
  FALTUNG_INLINE V along(Index width, const Term& term) const {
    const Index whole = width / lanes<T>;
    V total = down(whole, [&](Index at) { return term(at * lanes<T>, AllLanes<T>{}); });
    if (const auto rest = static_cast<int>(width % lanes<T>); rest > 0) {
      V numbers;
      FALTUNG_UNROLL for (int lane = 0; lane < lanes<T>; ++lane) numbers[lane] = lane;
      const V last = term(whole * lanes<T>, FirstLanes<T>(rest));
      total = join(total, numbers < static_cast<T>(rest) ? last : splat(neutral));
    }
    return across(total);
  }

  /// Reduces the lanes of one vector. Every lane gets the result.
  template <int Distance = lanes<T> / 2>
  FALTUNG_INLINE V across(V x) const {
    if constexpr (Distance == 0) {
      return x;
    } else {
      return across<Distance / 2>(join(x, shuffle<partner_lane<Distance>>(x, x)));
    }
  }
};

template <class T>
struct Reducers {
  using V = Vector<T>;

  template <class Join>
  static constexpr Reducer<T, Join> of(T neutral, Join join) {
    return {neutral, join};
  }
  static auto sum() {
    return of(0, [](V a, V b) { return a + b; });
  }
  static auto product() {
    return of(1, [](V a, V b) { return a * b; });
  }
  static auto least() {
    return of(Math<T>::infinity, [](V a, V b) { return Math<T>::least(a, b); });
  }
  static auto greatest() {
    return of(-Math<T>::infinity, [](V a, V b) { return Math<T>::greatest(a, b); });
  }
};

template <class T, class Reducer, class Prepare>
[[gnu::flatten, gnu::noinline]] void reduce_by(const Reduction<T>& given, const Reducer& reducer,
                                               const Prepare& prepare) {
  const Reduction<T> r = given;
  if (r.step == 1) {
    for (Index output = 0; output < r.outputs.size; ++output) {
      const T* from = r.from + output * r.outputs.from;
      const auto term = [&](Index at, auto part) { return prepare(part.load(from + at)); };
      r.to[output * r.outputs.to] = reducer.along(r.count, term)[0] * r.scale;
    }
    return;
  }
  // Neighbouring vectors go down together, so that each row is met in a run of cache lines.
  constexpr int together = vector_registers / 8;
  constexpr int run = together * lanes<T>;
  const AllLanes<T> all;
  Index first = 0;
  for (; first + run <= r.outputs.size; first += run) {
    Vector<T> totals[together];
    reducer.down(r.count, totals, [&](Index at, int k) {
      return prepare(all.load(r.from + at * r.step + first + k * lanes<T>));
    });
    FALTUNG_UNROLL for (int k = 0; k < together; ++k)
        all.store(r.to + first + k * lanes<T>, totals[k] * r.scale);
  }
  for_each_vector<T>(r.outputs.size - first, [&](Index column, auto part) {
    const auto term = [&](Index at) {
      return prepare(part.load(r.from + at * r.step + first + column));
    };
    part.store(r.to + first + column, reducer.down(r.count, term) * r.scale);
  });
}

template <class T>
void reduce(const Reduction<T>& r) {
  using V = Vector<T>;
  using F = Reducers<T>;
  const auto itself = [](V x) { return x; };
  switch (r.fold) {
    case Fold::sum: return reduce_by(r, F::sum(), itself);
    case Fold::absolute_sum: return reduce_by(r, F::sum(), [](V x) { return Math<T>::abs(x); });
    case Fold::square_sum: return reduce_by(r, F::sum(), [](V x) { return x * x; });
    case Fold::product: return reduce_by(r, F::product(), itself);
    case Fold::least: return reduce_by(r, F::least(), itself);
    case Fold::greatest: return reduce_by(r, F::greatest(), itself);
  }
}

/// Finds the extreme of a contiguous row first, and then its position.
template <class T>
FALTUNG_INLINE Index locate_in_row(const T* from, Index count, T sign, bool last) {
  using V = Vector<T>;
  const V best = Reducers<T>::greatest().along(
      count, [&](Index at, auto part) { return part.load(from + at) * sign; });
  const bool seeks_nan = is_nan(best[0]);
  const Index vectors = (count + lanes<T> - 1) / lanes<T>;
  for (Index done = 0; done < vectors; ++done) {
    const Index at = (last ? vectors - 1 - done : done) * lanes<T>;
    const auto taken = static_cast<int>(min(lanes<T>, count - at));
    const V x =
        taken == lanes<T> ? AllLanes<T>().load(from + at) : FirstLanes<T>(taken).load(from + at);
    const unsigned hits =
        (seeks_nan ? ~lanes_reaching(x, x) : lanes_reaching(x * sign, best)) & ((1U << taken) - 1);
    if (hits != 0) return at + (last ? 31 - __builtin_clz(hits) : __builtin_ctz(hits));
  }
  return 0;
}

template <class T>
[[gnu::flatten]] void locate(const Reduction<T>& given, Index* found, bool last) {
  using V = Vector<T>;
  const Reduction<T> r = given;
  const T sign = r.fold == Fold::least ? -1 : 1;
  if (r.step == 1) {
    for (Index output = 0; output < r.outputs.size; ++output)
      found[output * r.outputs.to] =
          locate_in_row(r.from + output * r.outputs.from, r.count, sign, last);
    return;
  }
  // The first that is met wins, so the last is sought from the end. Vectors of a few cache lines
  // share each trip down the rows, which may lie pages apart.
  constexpr Index columns = 256;
  const Index start = last ? r.count - 1 : 0;
  const Index direction = last ? -1 : 1;
  for (Index first = 0; first < r.outputs.size; first += columns) {
    const Index width = min(columns, r.outputs.size - first);
    V best[columns / lanes<T>];
    typename Math<T>::Bits trips[columns / lanes<T>];
    for (Index trip = 0; trip < r.count; ++trip) {
      const T* row = r.from + (start + trip * direction) * r.step + first;
      const auto number = static_cast<std::remove_reference_t<decltype(trips[0][0])>>(trip);
      for_each_vector<T>(width, [&](Index at, auto part) {
        const V x = part.load(row + at) * sign;
        const V held = trip == 0 ? splat(-Math<T>::infinity) : best[at / lanes<T>];
        const auto wins = ~(x <= held) & ~is_nan(held);
        const typename Math<T>::Bits zero{};
        best[at / lanes<T>] = wins ? x : held;
        trips[at / lanes<T>] = trip == 0 ? zero : wins ? zero + number : trips[at / lanes<T>];
      });
    }
    for (Index at = 0; at < width; ++at) {
      const auto trip = static_cast<Index>(trips[at / lanes<T>][at % lanes<T>]);
      found[(first + at) * r.outputs.to] = start + trip * direction;
    }
  }
}

template <class T>
FALTUNG_INLINE void standardize(const RowScaling<T>& s, const T* from, T* to) {
  using V = Vector<T>;
  const T share = 1 / static_cast<T>(s.width);
  const auto sum = Reducers<T>::sum();
  const auto element = [&](Index at, auto part) { return part.load(from + at); };
  const V mean = s.kind == Scaling::standard ? sum.along(s.width, element) * share : V{};
  const V squares = sum.along(s.width, [&](Index at, auto part) {
    const V deviation = element(at, part) - mean;
    return deviation * deviation;
  });
  const T inverse = 1 / Math<T>::root(squares[0] * share + s.epsilon);
  for_each_vector<T>(s.width, [&](Index at, auto part) {
    part.store(to + at, fma((element(at, part) - mean) * inverse, part.load(s.gain + at),
                            part.load(s.shift + at)));
  });
}

template <class T>
FALTUNG_INLINE void softmax(const RowScaling<T>& s, const T* from, T* to) {
  using V = Vector<T>;
  const auto element = [&](Index at, auto part) { return part.load(from + at); };
  // These may pass over a NaN, which reaches the sum by itself.
  const V largest = Reducers<T>::of(-Math<T>::infinity, [](V a, V b) {
                      return at_least(a, b);
                    }).along(s.width, element);
  const V least = Reducers<T>::of(Math<T>::infinity, [](V a, V b) {
                    return at_most(a, b);
                  }).along(s.width, element);
  const auto shifted = [&](Index at, auto part) { return part.load(from + at) - largest; };
  const auto sum = Reducers<T>::sum();
  // Sums term(weight, position, part). In a narrow row no weight is subnormal.
  const auto sum_weights = [&](const auto& term) {
    if (largest[0] - least[0] < 32) {
      return sum.along(s.width, [&](Index at, auto part) {
        return term(Math<T>::normal_decay(shifted(at, part)), at, part);
      });
    }
    return sum.along(s.width, [&](Index at, auto part) {
      return term(Math<T>::decay(at_most(shifted(at, part), V{})), at, part);
    });
  };
  if (s.kind == Scaling::softmax) {
    const V inverse = 1 / sum_weights([&](V weight, Index at, auto part) {
                        part.store(to + at, weight);
                        return weight;
                      });
    return for_each_vector<T>(
        s.width, [&](Index at, auto part) { part.store(to + at, part.load(to + at) * inverse); });
  }
  // The largest weight is 1. The others are summed apart from it, so that small ones still count.
  const V ones = sum.along(
      s.width, [&](Index at, auto part) { return shifted(at, part) == 0 ? splat(T{1}) : V{}; });
  const V others = sum_weights(
      [&](V weight, Index at, auto part) { return shifted(at, part) == 0 ? V{} : weight; });
  const V logarithm = Math<T>::log1p(ones - 1 + others);
  for_each_vector<T>(
      s.width, [&](Index at, auto part) { part.store(to + at, shifted(at, part) - logarithm); });
}

template <class T>
[[gnu::flatten]] void scale_rows(const RowScaling<T>& given) {
  const RowScaling<T> s = given;
  for (Index row = 0; row < s.rows.size; ++row) {
    if (s.kind == Scaling::softmax || s.kind == Scaling::log_softmax) {
      softmax(s, s.from + row * s.rows.from, s.to + row * s.rows.to);
    } else {
      standardize(s, s.from + row * s.rows.from, s.to + row * s.rows.to);
    }
  }
}

template <class T>
void add_up_columns(Rows<T> to, Rows<const T> from, Index rows, Index columns,
                    double* __restrict totals) {
  for (Index at = 0; at < columns; ++at) totals[at] = -0.0;
  for (Index row = 0; row < rows; ++row, to.data += to.stride, from.data += from.stride) {
    for (Index at = 0; at < columns; ++at)
      to.data[at] = static_cast<T>(totals[at] += from.data[at]);
  }
}

}  // namespace faltung::FALTUNG_ISA
