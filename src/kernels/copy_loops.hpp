// Strided copies: all packing, gathering, transposing and pooling is one of these.
#pragma once

#include "core/merge_axes.hpp"
#include "kernels/stored.hpp"

namespace faltung::FALTUNG_ISA {

// Each of these four can be a copy's `Put`, which writes a vector or a single value to the
// destination.

struct Assign {
  template <class To, class Part>
  FALTUNG_INLINE void operator()(To* to, Vector<SumType<To>> x, const Part& part) const {
    store(to, x, part);
  }

  template <class To>
  FALTUNG_INLINE void operator()(To* to, SumType<To> x) const {
    store_one(to, x);
  }
};

struct Add {
  template <class To, class Part>
  FALTUNG_INLINE void operator()(To* to, Vector<SumType<To>> x, const Part& part) const {
    store(to, load(to, part) + x, part);
  }

  template <class To>
  FALTUNG_INLINE void operator()(To* to, SumType<To> x) const {
    store_one(to, load_one(to) + x);
  }
};

struct KeepLarger {
  template <class To, class Part>
  FALTUNG_INLINE void operator()(To* to, Vector<SumType<To>> x, const Part& part) const {
    const auto old = load(to, part);
    store(to, is_nan(old) ? old : at_least(x, old), part);
  }

  template <class To>
  FALTUNG_INLINE void operator()(To* to, SumType<To> x) const {
    if (x > load_one(to) || is_nan(x)) store_one(to, x);
  }
};

template <class T>
struct PutBlended {
  Blender<T> blend;

  template <class To, class Part>
  FALTUNG_INLINE void operator()(To* to, Vector<T> x, const Part& part) const {
    store(to, blend(x, to, part), part);
  }

  template <class To>
  FALTUNG_INLINE void operator()(To* to, T x) const {
    (*this)(to, splat(x), FirstLanes<T>(1));
  }
};

/// AVX2 shuffles two vectors quickly only within their halves. So it picks every other lane in two
/// steps: pick_in_halves() leaves the quarters of the result in the order 0 2 1 3, and in_order()
/// mends that.
inline constexpr bool shuffles_in_halves = vector_bytes == 32;

constexpr int middle_quarters_swapped(int lane, int count) {
  const int quarter = 4 * lane / count;
  return lane + (quarter == 1 ? count / 4 : quarter == 2 ? -count / 4 : 0);
}

template <int First>
constexpr int every_other_lane(int lane, int count) {
  return 2 * (shuffles_in_halves ? middle_quarters_swapped(lane, count) : lane) + First;
}

template <int First, class V>
FALTUNG_INLINE V pick_in_halves(V a, V b) {
  return in_register(shuffle<every_other_lane<First>>(a, b));
}

template <class V>
FALTUNG_INLINE V in_order(V x) {
  if constexpr (shuffles_in_halves) {
    const auto quarters = __builtin_bit_cast(Doubles, x);
    return __builtin_bit_cast(V, shuffle<middle_quarters_swapped>(quarters, quarters));
  } else {
    return x;
  }
}

/// Returns every other lane of `a` followed by `b`, from lane `First` on.
template <int First, class V>
FALTUNG_INLINE V every_other(V a, V b) {
  return in_order(pick_in_halves<First>(a, b));
}

/// A pattern for shuffle() that interleaves the lanes of the first halves of two vectors, or of
/// their second halves.
template <int Half>
constexpr int interleaved_lanes(int lane, int count) {
  return lane % 2 * count + Half * count / 2 + lane / 2;
}

/// Loads every `Step`-th of the `span` elements at `from`, and reads nothing beyond them.
template <int Step, class From, class T = SumType<From>>
FALTUNG_INLINE Vector<T> load_every(const From* from, Index span) {
  if constexpr (Step > 1) {
    constexpr int half = Step / 2 * lanes<T>;
    return every_other<0>(load_every<Step / 2>(from, span),
                          load_every<Step / 2>(from + half, span - half));
  } else {
    if (span >= lanes<T>) return load(from, AllLanes<T>{});
    return span > 0 ? load(from, FirstLanes<T>(static_cast<int>(span))) : Vector<T>{};
  }
}

template <class T, int Block = lanes<T> / 2>
FALTUNG_INLINE void transpose(Vector<T> (&square)[lanes<T>]) {
  FALTUNG_UNROLL for (int i = 0; i < lanes<T>; ++i) {
    if ((i & Block) != 0) continue;
    const Vector<T> a = square[i];
    const Vector<T> b = square[i + Block];
    square[i] = shuffle<even_blocks<Block>>(a, b);
    square[i + Block] = shuffle<odd_blocks<Block>>(a, b);
  }
  if constexpr (Block > 1) transpose<T, Block / 2>(square);
}

/// The ways to copy a plane of two axes, of which `inner` has the smaller stride in the
/// destination.
template <class From, class To, class Put>
struct PlaneCopies {
  using T = SumType<To>;
  using Copy = void (*)(const From* from, To* to, CopyAxis outer, CopyAxis inner, Put put);

  /// A copy prefetches so many rows ahead, since short rows end before the hardware's prefetchers
  /// have noticed them.
  static constexpr Index rows_ahead = 8;

  static void by_element(const From* from, To* to, CopyAxis outer, CopyAxis inner, Put put) {
    for (Index o = 0; o < outer.size; ++o, from += outer.from, to += outer.to) {
      for (Index i = 0; i < inner.size; ++i)
        put(to + i * inner.to, load_one(from + i * inner.from));
    }
  }

  /// Copies row by row, in vectors. inner.from must be Step, and inner.to must be 1.
  template <int Step>
  [[gnu::flatten]] static void by_row(const From* from, To* to, CopyAxis outer, CopyAxis inner,
                                      Put put) {
    const Index span = (inner.size - 1) * Step + 1;
    for (Index o = 0; o < outer.size; ++o, from += outer.from, to += outer.to) {
      for_each_vector<T>(inner.size, [&](Index at, auto part) {
        if constexpr (Step == 0) {
          put(to + at, splat(load_one(from)), part);
        } else if constexpr (Step == 1) {
          __builtin_prefetch(from + rows_ahead * outer.from + at);
          put(to + at, load(from + at, part), part);
        } else {
          put(to + at, load_every<Step>(from + at * Step, span - at * Step), part);
        }
      });
    }
  }

  /// Interleaves two rows: inner.size and outer.to are 2, and outer.from and inner.to are 1.
  [[gnu::flatten]] static void by_pair(const From* from, To* to, CopyAxis outer, CopyAxis inner,
                                       Put put) {
    for_each_vector<T>(outer.size, [&](Index at, auto read) {
      const Vector<T> a = load(from + at, read);
      const Vector<T> b = load(from + inner.from + at, read);
      for_each_vector<T>(2 * min(lanes<T>, outer.size - at), [&](Index half, auto written) {
        put(to + 2 * at + half,
            half == 0 ? shuffle<interleaved_lanes<0>>(a, b) : shuffle<interleaved_lanes<1>>(a, b),
            written);
      });
    });
  }

  /// Transposes squares of lanes x lanes elements. outer.from and inner.to must be 1.
  [[gnu::flatten]] static void by_square(const From* from, To* to, CopyAxis outer, CopyAxis inner,
                                         Put put) {
    for_each_vector<T>(inner.size, [&](Index i, auto written) {
      for_each_vector<T>(outer.size, [&](Index o, auto read) {
        constexpr bool all_read = std::is_same_v<decltype(written), AllLanes<T>>;
        constexpr bool all_written = std::is_same_v<decltype(read), AllLanes<T>>;
        Vector<T> square[lanes<T>];
        const From* source = from + i * inner.from + o;
        FALTUNG_UNROLL for (int n = 0; n < lanes<T>; ++n, source += inner.from) {
          __builtin_prefetch(source + lanes<T> * inner.from);
          square[n] = all_read || i + n < inner.size ? load(source, read) : Vector<T>{};
        }
        transpose<T>(square);
        To* target = to + o * outer.to + i;
        FALTUNG_UNROLL for (int n = 0; n < lanes<T>; ++n, target += outer.to) {
          if (all_written || o + n < outer.size) put(target, square[n], written);
        }
      });
    });
  }
};

template <class T>
[[gnu::flatten]] void pool_pairs(const T* from, T* to, CopyAxis rows, Index width, bool keeps) {
  for (Index row = 0; row < rows.size; ++row, from += rows.from, to += rows.to) {
    for_each_vector<T>(width, [&](Index at, auto part) {
      const Index span =
          std::is_same_v<decltype(part), AllLanes<T>> ? 2 * lanes<T> : 2 * (width - at);
      const Vector<T> low = load_every<1>(from + 2 * at, span);
      const Vector<T> high = load_every<1>(from + 2 * at + lanes<T>, span - lanes<T>);
      const Vector<T> first = pick_in_halves<0>(low, high);
      const Vector<T> larger =
          in_order(is_nan(first) ? first : at_least(pick_in_halves<1>(low, high), first));
      keeps ? KeepLarger{}(to + at, larger, part) : Assign{}(to + at, larger, part);
    });
  }
}

/// The loop nest of a copy. Its axes are sorted with the destination's innermost first, and are
/// merged where they can be.
class Loops {
 public:
  Loops(const CopyAxis* axes, int rank) {
    const auto magnitude = [](Index stride) { return stride < 0 ? -stride : stride; };
    for (const CopyAxis* axis = axes; axis != axes + rank; ++axis) {
      empty_ = empty_ || axis->size <= 0;
      if (axis->size == 1) continue;
      int at = rank_++;
      for (; at > 0 && magnitude(axes_[at - 1].to) > magnitude(axis->to); --at) {
        axes_[at] = axes_[at - 1];
      }
      axes_[at] = *axis;
      // A reversed kernel's taps are read forwards, which lets them fill a square.
      if (axis->from < 0 && axis->to > 1) {
        from_start_ += (axis->size - 1) * axis->from;
        to_start_ += (axis->size - 1) * axis->to;
        axes_[at] = {axis->size, -axis->from, -axis->to};
      }
    }
    rank_ = merge_axes<&CopyAxis::from, &CopyAxis::to>(axes_, rank_);
    while (rank_ < 2) axes_[rank_++] = {1, 0, 0};
  }

  template <class From, class To, class Put>
  void run(const From* from, To* to, Put put) {
    if (empty_) return;
    descend(choose<From, To, Put>(), from + from_start_, to + to_start_, rank_ - 1, put);
  }

 private:
  void swap(int first, int second) {
    const CopyAxis held = axes_[first];
    axes_[first] = axes_[second];
    axes_[second] = held;
  }

  /// Picks the copy for the first two axes, and may bring a better second axis forward.
  template <class From, class To, class Put>
  typename PlaneCopies<From, To, Put>::Copy choose() {
    using T = SumType<To>;
    using P = PlaneCopies<From, To, Put>;
    if (axes_[0].to == 1) {
      if (axes_[0].size == 2 && axes_[1].to == 2 && axes_[1].from == 1) return P::by_pair;
      if (axes_[0].from == 0) return P::template by_row<0>;
      if (axes_[0].from == 1) return P::template by_row<1>;
      if (axes_[0].from == 2) return P::template by_row<2>;
      if (axes_[0].from == 4) return P::template by_row<4>;
      for (int at = 1; at < rank_; ++at) {
        // A square that is less than a quarter full is slower than single elements.
        const Index used = min(axes_[at].size, lanes<T>) * min(axes_[0].size, lanes<T>);
        if (axes_[at].from == 1 && 4 * used >= lanes<T> * lanes<T>) {
          swap(1, at);
          return P::by_square;
        }
      }
    }
    // An inner loop that is shorter than this spends much of its time on starting and ending.
    constexpr Index short_loop = 8;
    if (axes_[0].size < short_loop && axes_[1].size > axes_[0].size) swap(0, 1);
    return P::by_element;
  }

  template <class Copy, class From, class To, class Put>
  void descend(Copy plane, const From* from, To* to, int axis, Put put) const {
    if (axis == 1) return plane(from, to, axes_[1], axes_[0], put);
    for (Index at = 0; at < axes_[axis].size; ++at) {
      descend(plane, from + at * axes_[axis].from, to + at * axes_[axis].to, axis - 1, put);
    }
  }

  // The union leaves the axes uninitialised, since clearing them would take as long as a small
  // copy.
  union {
    CopyAxis axes_[max_rank];
  };
  Index from_start_ = 0;
  Index to_start_ = 0;
  int rank_ = 0;
  bool empty_ = false;
};

}  // namespace faltung::FALTUNG_ISA
