// The accumulators of a micro-kernel: a tile of sums that is held in registers, and grows by one
// fused multiply-add for each term.
#pragma once

#include <type_traits>

#include "kernels/activation.hpp"

namespace faltung::FALTUNG_ISA {

/// The ways in which a Product may address its factors: by strides, through A's tables, through
/// those with an A for each column, or through B's table.
enum class Addressing : std::uint8_t { strides, left_tables, left_by_column, right_table };

constexpr bool has_left_tables(Addressing how) {
  return how == Addressing::left_tables || how == Addressing::left_by_column;
}

FALTUNG_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Prefetches Product::prefetch a little at a time. A burst would fill the queue of misses, and
/// stall the tile's loads.
struct Prefetcher {
  const char* next;
  const char* end;
  Index width;  ///< The width and the stride count bytes.
  Index stride;
  Index rows_left;

  /// Fetches one cache line for each term, which is about the bandwidth that L3 can spare.
  FALTUNG_INLINE void advance(Index terms) {
    if (next >= end) {
      if (rows_left <= 0) return;
      --rows_left;
      end += stride;
      next = end - width;
    }
    FALTUNG_UNROLL for (Index at = 0; at < terms; ++at) prefetch_to_l2(next + at * cache_line);
    next += terms * cache_line;
  }
};

/// Stands in for a partial vector that follows a whole one: it is moved back until it is whole too.
/// The lanes that the two then share hold the same sums.
template <class T>
class OverlappingLanes {
 public:
  explicit OverlappingLanes(int count) : back_(lanes<T> - count) {}

  Vector<T> load(const T* from) const { return AllLanes<T>{}.load(from - back_); }
  void store(T* to, Vector<T> x) const { AllLanes<T>{}.store(to - back_, x); }

 private:
  Index back_;
};

/// A tile has `Height` rows of `Width` vectors. If it is `Ragged`, the last vector of each row is
/// partial.
template <class T, int Height, int Width, bool Ragged>
class Tile {
 public:
  using V = Vector<T>;
  static constexpr Index line = cache_line / sizeof(T);

  /// Vectors as long as a cache line have cheap masks, and would straddle two lines if moved.
  using Last = std::conditional_t<(Width > 1 && vector_bytes < cache_line), OverlappingLanes<T>,
                                  FirstLanes<T>>;

  FALTUNG_INLINE explicit Tile(Last last) : last_(last) {}

  /// Starts the sums from the bias, if there is one, so that adding it costs nothing.
  FALTUNG_INLINE void start(const T* bias, MatrixStrides strides, Index row, Index column) {
    if (bias == nullptr) {
      each([&](int, int, V& sum) { sum = V{}; });
    } else if (strides.column != 0) {
      each([&](int, int v, V& sum) { sum = load(bias + column, v); });
    } else {
      each([&](int r, int, V& sum) { sum = splat(bias[(row + r) * strides.row]); });
    }
  }

  /// Adds one term to each sum: the element a[row][at] times the row of B at `b`.
  template <Addressing How>
  FALTUNG_INLINE void step(const T* const (&a)[Height], Index at, const T* b) {
    V right[Width];
    FALTUNG_UNROLL for (int v = 0; v < Width; ++v) right[v] =
        Height > 1 ? in_register(load(b, v)) : load(b, v);
    each([&](int r, int v, V& sum) {
      sum = fma(How == Addressing::left_by_column ? load(a[r] + at, v) : splat(a[r][at]), right[v],
                sum);
    });
  }

  /// Adds all terms of the product, and prefetches once for each cache line's worth of them.
  template <Addressing How>
  FALTUNG_INLINE void multiply(const Product<T>& p, const T* const (&a)[Height], Index column,
                               const T* b, Prefetcher& prefetcher) {
    const Index shift = How == Addressing::left_by_column ? column : 0;
    const Index depth = p.depth;
    const Index a_step = p.a.depth;
    const Index b_step = p.b.depth;
    const Offset* table = has_left_tables(How) ? p.a.depths : p.b.depths;
    for (Index k = 0; k < depth;) {
      if (depth > line) {
        prefetcher.advance(line);
        if (How == Addressing::strides) {  // Fetch the same terms of the next tile's rows.
          FALTUNG_UNROLL for (const T* row : a) prefetch_to_l2(row + Height * p.a.row + k * a_step);
        }
      }
      for (const Index end = min(depth, k + line); k < end; ++k) {
        step<How>(a, has_left_tables(How) ? table[k] + shift : k * a_step,
                  b + (How == Addressing::right_table ? table[k] : k * b_step));
      }
    }
  }

  FALTUNG_INLINE void add(Rows<const T> from) {
    each(from, [&](const T* row, int v, V& sum) { sum += load(row, v); });
  }

  /// Turns each sum into scale * sum + bias, which rounds twice, as in scale_and_shift().
  FALTUNG_INLINE void scale(const PostOps<T>& ops, Index row, Index column) {
    if (ops.strides.column != 0) {
      each([&](int, int v, V& sum) {
        sum = sum * load(ops.scale + column, v) + load(ops.bias + column, v);
      });
    } else {
      each([&](int r, int, V& sum) {
        const Index at = (row + r) * ops.strides.row;
        sum = sum * splat(ops.scale[at]) + splat(ops.bias[at]);
      });
    }
  }

  /// Applies ReLU or ReLU6, and ignores any other activation.
  FALTUNG_INLINE void clamp(Activation::Kind kind) {
    if (!is_rectifier({kind})) return;
    each([&](int, int, V& sum) { sum = at_least(sum, V{}); });
    if (kind == Activation::relu6) each([&](int, int, V& sum) { sum = at_most(sum, splat(T{6})); });
  }

  FALTUNG_INLINE void store(Rows<T> to, bool streaming) {
    if (!Ragged && streaming) {
      each(to, [&](T* row, int v, V& sum) { stream(row + v * lanes<T>, sum); });
      return;
    }
    each(to, [&](T* row, int v, V& sum) {
      if (Ragged && v == Width - 1) {
        last_.store(row + v * lanes<T>, sum);
      } else {
        AllLanes<T>{}.store(row + v * lanes<T>, sum);
      }
    });
  }

  /// Prefetches the tile's part of a matrix, so that it arrives while the sums are formed.
  FALTUNG_INLINE void prefetch(Rows<const T> from) {
    each(from, [&](const T* row, int v, V&) {
      if (v * vector_bytes % cache_line == 0) __builtin_prefetch(row + v * lanes<T>);
    });
  }

 private:
  template <class Visit>
  FALTUNG_INLINE void each(const Visit& visit) {
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
      FALTUNG_UNROLL for (int v = 0; v < Width; ++v) visit(r, v, sums_[r][v]);
    }
  }

  template <class Element, class Visit>
  FALTUNG_INLINE void each(Rows<Element> matrix, const Visit& visit) {
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r, matrix.data += matrix.stride) {
      // The address is hidden, or else GCC works out every vector's before the sums, and spills
      // them all.
      asm volatile("" : "+r"(matrix.data));
      FALTUNG_UNROLL for (int v = 0; v < Width; ++v) visit(matrix.data, v, sums_[r][v]);
    }
  }

  FALTUNG_INLINE V load(const T* row, int v) const {
    const T* from = row + v * lanes<T>;
    return Ragged && v == Width - 1 ? last_.load(from) : AllLanes<T>{}.load(from);
  }

  V sums_[Height][Width];
  Last last_;
};

}  // namespace faltung::FALTUNG_ISA
