// The kernels of the accuracy checks that work on scratch: norms, and the comparison of lower
// bounds with required magnitudes. check_set.hpp says what each computes. Every comparison is
// written so that a NaN fails it.
#pragma once

#include "kernels/check_set.hpp"
#include "kernels/dots.hpp"
#include "kernels/math.hpp"

namespace faltung::FALTUNG_ISA {

template <class T>
inline constexpr T least_normal = static_cast<T>(sizeof(T) == 4 ? __FLT_MIN__ : __DBL_MIN__);

template <class T>
inline constexpr T least_subnormal = static_cast<T>(sizeof(T) == 4 ? __FLT_DENORM_MIN__
                                                                   : __DBL_DENORM_MIN__);

FALTUNG_INLINE float absolute(float x) { return __builtin_fabsf(x); }
FALTUNG_INLINE double absolute(double x) { return __builtin_fabs(x); }

/// Returns a mask with a bit for each of the first `count` lanes of a vector.
template <class T>
constexpr unsigned first_lanes(Index count = lanes<T>) {
  return (1U << min(count, lanes<T>)) - 1;
}

template <class T>
[[gnu::flatten]] void round_all(T* values, Index count) {
  // Adding zero turns -0, which a small negative error rounds to, into 0.
  for_each_vector<T>(count, [&](Index at, auto part) {
    part.store(values + at, Math<T>::round(part.load(values + at)) + 0);
  });
}

template <class T>
[[gnu::flatten]] void make_absolute(T* values, Index count) {
  for_each_vector<T>(count, [&](Index at, auto part) {
    part.store(values + at, Math<T>::abs(part.load(values + at)));
  });
}

/// `count` must be a multiple of four vectors.
template <class T>
[[gnu::flatten]] MaxAndSum<T> max_and_sum(const T* values, Index count) {
  Vector<T> largest[4]{};
  Vector<T> sums[4]{};
  for (Index at = 0; at < count; at += 4 * lanes<T>) {
    FALTUNG_UNROLL for (int i = 0; i < 4; ++i) {
      const Vector<T> size = Math<T>::abs(AllLanes<T>{}.load(values + at + i * lanes<T>));
      largest[i] = at_least(largest[i], size);
      sums[i] += size;
    }
  }
  const Vector<T> all =
      at_least(at_least(largest[0], largest[1]), at_least(largest[2], largest[3]));
  const Vector<T> sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  MaxAndSum<T> found = {0, 0};
  for (int lane = 0; lane < lanes<T>; ++lane) {
    found = {found.largest < all[lane] ? all[lane] : found.largest, found.sum + sum[lane]};
  }
  return found;
}

template <class T>
[[gnu::flatten]] void add_shifted(T* values, Index count, Index step, Index terms) {
  for_each_vector<T>(count, [&](Index at, auto part) {
    Vector<T> sum = part.load(values + at);
    for (Index term = 1; term < terms; ++term) sum += part.load(values + at + term * step);
    part.store(values + at, sum);
  });
}

template <class T>
[[gnu::flatten]] void energies(const T* from, const Offset* offsets, Index count, Index width,
                               T scale, T* to) {
  using V = Vector<T>;
  const V least = splat(Math<T>::root(least_normal<T>));
  for_each_vector<T>(width, [&](Index at, auto part) {
    V sums[4] = {least, V{}, V{}, V{}};
    auto any = Math<T>::bits(V{});
    const auto add = [&](Index i, V& sum) {
      const V value = part.load(from + offsets[i] + at) * scale;
      any |= Math<T>::bits(value);
      sum = fma(value, value, sum);
    };
    Index i = 0;
    for (; i + 4 <= count; i += 4) {
      FALTUNG_UNROLL for (int j = 0; j < 4; ++j) add(i + j, sums[j]);
    }
    for (; i < count; ++i) add(i, sums[0]);
    AllLanes<T>{}.store(to + at,
                        Math<T>::value(any) == 0 ? V{} : (sums[0] + sums[1]) + (sums[2] + sums[3]));
  });
}

/// It takes four rows at a time, and repeats the last row to fill the last four.
template <class T>
[[gnu::flatten]] void row_norms(const RowNorms<T>& given) {
  using V = Vector<T>;
  const RowNorms<T> n = given;
  // The squares start from this value. It exceeds all that underflow can lose, and keeps the sums
  // from being subnormal.
  const V underflow = splat(least_normal<T> * static_cast<T>(n.width));
  for (Index row = 0; row < n.count; row += dot_width) {
    const T* from[dot_width];
    V l1[dot_width];
    V squares[dot_width];
    FALTUNG_UNROLL for (int r = 0; r < dot_width; ++r) {
      from[r] = n.x.data + min(row + r, n.count - 1) * n.x.stride;
      l1[r] = V{};
      squares[r] = underflow;
    }
    for_each_vector<T>(n.width, [&](Index at, auto part) {
      const V lower = part.load(n.lower + at);
      const V upper = part.load(n.upper + at);
      FALTUNG_UNROLL for (int r = 0; r < dot_width; ++r) {
        const V size = Math<T>::abs(part.load(from[r] + at));
        l1[r] = fma(size, lower, l1[r]);
        squares[r] = fma(size * upper, size * upper, squares[r]);
      }
    });
    const auto store = [&](const V(&sums)[dot_width], T* to) {
      T totals[dot_width];
      add_lanes<T>(sums, totals);
      if (row + dot_width <= n.count && !n.adds) {
        __builtin_memcpy(to, totals, sizeof totals);
        return;
      }
      for (Index r = 0; r < min(dot_width, n.count - row); ++r)
        to[r] = totals[r] + (n.adds ? to[r] : 0);
    };
    store(l1, n.l1 + row);
    store(squares, n.squares + row);
  }
}

template <class T>
[[gnu::flatten]] void measure_filters(const FilterPanel<T>& given) {
  using V = Vector<T>;
  const FilterPanel<T> s = given;
  constexpr AllLanes<T> all{};
  for (Index at = 0; at < s.panel; at += lanes<T>) {
    T* const to = s.to.data + at;
    const V filter_scale = all.load(s.filter_scales + at);
    V found[statistic_count];
    FALTUNG_UNROLL for (int row = 0; row < statistic_count; ++row) found[row] =
        all.load(to + row * s.to.stride);
    // This factor scales the first channel to a norm of 1.
    V to_unit{};
    for (Index channel = 0; channel < s.channels; ++channel) {
      const V scale = filter_scale * s.channel_scales[channel];
      const V threshold = splat(s.thresholds[channel]);
      const T* from = s.weights.data + channel * s.panel + at;
      V own[statistic_count] = {};
      V with_first{};
      for (Index tap = 0; tap < s.taps; ++tap, from += s.weights.stride) {
        const V value = all.load(from) * scale;
        const V shortfall = at_least(threshold - Math<T>::abs(value), V{});
        own[squared_weights] = fma(value, value, own[squared_weights]);
        own[squared_shortfalls] = fma(shortfall, shortfall, own[squared_shortfalls]);
        with_first = fma(value, all.load(from - channel * s.panel), with_first);
        own[largest_channel] += Math<T>::abs(value);
      }
      found[squared_weights] += own[squared_weights];
      found[squared_shortfalls] += own[squared_shortfalls];
      if (channel == 0) {
        to_unit = scale / Math<T>::sqrt(own[squared_weights] + least_normal<T>);
      } else {
        // A channel starts to count when its squared cosine with the first is 0.9, and counts in
        // full at 1.
        const V along = with_first * to_unit;
        found[parallel_weights] += at_least(10 * along * along - 9 * own[squared_weights], V{});
      }
      found[largest_channel] = at_least(found[largest_channel], own[largest_channel]);
    }
    FALTUNG_UNROLL for (int row = 0; row < statistic_count; ++row)
        all.store(to + row * s.to.stride, found[row]);
  }
}

template <class T>
FALTUNG_INLINE Vector<T> sum_of_squares(const PointSquares<T>& p, Index column) {
  using V = Vector<T>;
  constexpr AllLanes<T> all{};
  const V scale = p.scale_step != 0 ? all.load(p.scales + column) : splat(*p.scales);
  const auto add = [&](Index point, V& sum) {
    const V value = all.load(p.values.data + point * p.values.stride + column) * scale;
    sum = fma(value * p.weights[point], value, sum);
  };
  V sums[4] = {};
  Index point = 0;
  for (; point + 4 <= p.points; point += 4) {
    FALTUNG_UNROLL for (int i = 0; i < 4; ++i) add(point + i, sums[i]);
  }
  for (; point < p.points; ++point) add(point, sums[0]);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

template <class T>
[[gnu::flatten]] void max_with_squares(const PointSquares<T>& given, T* values) {
  const PointSquares<T> p = given;
  constexpr AllLanes<T> all{};
  for (Index at = 0; at < p.width; at += lanes<T>)
    all.store(values + at, Math<T>::greatest(sum_of_squares(p, at), all.load(values + at)));
}

template <class T>
[[gnu::flatten]] Index check_tile(const TileCheck<T>& given) {
  using V = Vector<T>;
  const TileCheck<T> c = given;
  constexpr AllLanes<T> all{};
  Index suspects = 0;
  for (Index at = 0; at < c.width; at += lanes<T>) {
    const V scale = all.load(c.products.scales + at);
    const V shortfall = all.load(c.shortfalls + at);
    const V factor = all.load(c.error_factors + at);
    const V floor = all.load(c.spreads + at) * c.rms;
    const V required =
        factor * Math<T>::greatest(Math<T>::sqrt(sum_of_squares(c.products, at)), floor);
    const V unscaled = required / scale;
    all.store(c.required + at, unscaled);
    // Most tiles pass as a whole, by a bound that holds for all their windows. An error below the
    // least normal number counts as underflow, and passes too.
    const unsigned undecided =
        first_lanes<T>(c.width - at) &
        ~lanes_reaching(c.min_l1 * (1 - shortfall * c.max_norm_ratio), required) &
        ~lanes_reaching(splat(least_normal<T>), unscaled);
    if (undecided == 0) continue;
    for (Index number = 0; number < c.window_count; ++number) {
      const WindowNorms<T>& window = c.windows[number];
      const V sum = Math<T>::abs(all.load(c.sums + window.offset + at));
      const V bound = window.l1 - shortfall * Math<T>::root(window.squares);
      const auto fails = [&](V least) {
        return undecided & ~lanes_reaching(bound, least) &
               ~lanes_reaching(sum * scale, least * c.margin);
      };
      if (fails(required * window.growth) == 0) continue;
      // The estimate for the whole tile is too high for most outputs, so this one gets its own.
      PointSquares<T> own = c.products;
      own.weights = window.gains;
      const V own_required =
          factor * Math<T>::greatest(Math<T>::sqrt(sum_of_squares(own, at)), floor * window.growth);
      for (unsigned failed = fails(own_required); failed != 0; failed &= failed - 1) {
        const int lane = __builtin_ctz(failed);
        c.suspects[suspects++] = {static_cast<std::int16_t>(number),
                                  static_cast<std::int16_t>(at + lane),
                                  own_required[lane] * c.margin / scale[lane]};
      }
    }
  }
  return suspects;
}

template <class T>
[[gnu::flatten]] Index check_row(const RowCheck<T>& given, Offset first, SuspectVector* suspects) {
  using V = Vector<T>;
  const RowCheck<T> c = given;
  constexpr AllLanes<T> all{};
  const V required = splat(c.required);
  Index count = 0;
  for (Index at = 0; at < c.width; at += lanes<T>) {
    unsigned failed = first_lanes<T>(c.width - at) &
                      ~lanes_reaching(Math<T>::abs(all.load(c.sums + at)), required);
    V bound{};
    // To take the first taps in any case is quicker than to mispredict whether they are needed.
    for (Index tap = 0; tap < c.taps && (tap == 0 || failed != 0); tap += 4) {
      FALTUNG_UNROLL for (int i = 0; i < 4; ++i) {
        bound = fma(Math<T>::abs(all.load(c.input + at + c.offsets[tap + i])),
                    splat(c.weights[tap + i]), bound);
      }
      failed &= ~lanes_reaching(bound, required);
    }
    if (failed != 0) suspects[count++] = {first + static_cast<Offset>(at), failed};
  }
  return count;
}

template <class T>
[[gnu::flatten]] Index clear_zero_windows(const T* nonzero, T* sums, SuspectVector* suspects,
                                          Index count) {
  using V = Vector<T>;
  constexpr AllLanes<T> all{};
  Index left = 0;
  for (Index number = 0; number < count; ++number) {
    const SuspectVector suspect = suspects[number];
    const V marks = all.load(nonzero + suspect.offset);
    all.store(sums + suspect.offset, marks == 0 ? V{} : all.load(sums + suspect.offset));
    suspects[left] = {suspect.offset, suspect.lanes & ~lanes_reaching(V{}, marks)};
    left += suspects[left].lanes != 0 ? 1 : 0;
  }
  return left;
}

/// It takes eight vectors at a time, and repeats the last vector to fill the last eight.
template <class T>
[[gnu::flatten]] void sum_vectors(const VectorSums<T>& given) {
  using V = Vector<T>;
  const VectorSums<T> s = given;
  constexpr AllLanes<T> all{};
  constexpr int together = 8;
  for (Index first = 0; first < s.count; first += together) {
    const T* from[together];
    V sums[together];
    FALTUNG_UNROLL for (int i = 0; i < together; ++i) {
      from[i] = s.input + s.vectors[min(first + i, s.count - 1)].offset;
      sums[i] = V{};
    }
    for (Index tap = 0; tap < s.taps; ++tap) {
      const V weight = splat(s.weights[tap]);
      const Index offset = s.offsets[tap];
      FALTUNG_UNROLL for (int i = 0; i < together; ++i) sums[i] =
          fma(all.load(from[i] + offset), weight, sums[i]);
    }
    FALTUNG_UNROLL for (int i = 0; i < together; ++i) {
      if (first + i >= s.count) break;
      T* const to = s.sums + s.vectors[first + i].offset;
      all.store(to, s.adds ? all.load(to) + sums[i] : sums[i]);
    }
  }
}

template <class T>
[[gnu::flatten]] bool find_deficits(const T* squares, T factor, const T* sums, T* deficits,
                                    Index width) {
  unsigned met = first_lanes<T>();
  for_each_vector<T>(width, [&](Index at, auto part) {
    const Vector<T> deficit =
        factor * Math<T>::sqrt(part.load(squares + at)) - Math<T>::abs(part.load(sums + at));
    part.store(deficits + at, deficit);
    met &= lanes_reaching(Vector<T>{}, deficit);
  });
  return met != first_lanes<T>();
}

template <class T>
[[gnu::flatten]] bool add_where_deficient(const T* deficits, const T* from, T factor, T* to,
                                          Index width) {
  using V = Vector<T>;
  unsigned met = first_lanes<T>();
  for_each_vector<T>(width, [&](Index at, auto part) {
    const V old = part.load(to + at);
    part.store(to + at,
               part.load(deficits + at) <= 0 ? old : fma(part.load(from + at), splat(factor), old));
    met &= lanes_reaching(V{}, part.load(deficits + at));
  });
  return met != first_lanes<T>();
}

}  // namespace faltung::FALTUNG_ISA
