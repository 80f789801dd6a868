// Filters with the lanes along a row of outputs and broadcast weights. An output's bits depend on
// the list of taps alone, and not on the tile that it falls in.
#pragma once

#include "kernels/signal_set.hpp"
#include "kernels/simd.hpp"

namespace faltung::FALTUNG_ISA {

/// Half of the registers hold a tile's sums, and most of the rest the weights of one column.
inline constexpr int tile_sums = vector_registers / 2;
inline constexpr int tallest_column = vector_registers >= 32 ? 8 : 6;

/// A sum is stored after so many taps and begun anew, which bounds its rounding errors.
inline constexpr int taps_in_a_level = 512;

/// Hides an address from the compiler. GCC would load what columns of all heights have in common
/// before it knows the height, and then spill it.
template <class Pointer>
FALTUNG_INLINE Pointer hidden(Pointer address) {
  asm volatile("" : "+r"(address));
  return address;
}

/// Loads the vectors of a line one after the other. Where vectors are as long as cache lines, every
/// unaligned load would be two, so all but the outer ones are put together from aligned neighbours.
template <class T>
class LineReader {
 public:
  FALTUNG_INLINE explicit LineReader(const T* from) : from_(from) {}

  FALTUNG_INLINE Vector<T> load(int number, [[maybe_unused]] int count) {
#ifdef FALTUNG_AVX512
    if (number > 0 && number + 1 < count) {
      const auto shift = reinterpret_cast<std::uintptr_t>(from_) % vector_bytes / sizeof(T);
      const T* const aligned = from_ - shift + number * lanes<T>;
      const Vector<T> low = number == 1 ? AllLanes<T>{}.load(aligned) : high_;
      high_ = in_register(AllLanes<T>{}.load(aligned + lanes<T>));
      return lanes_from(low, high_, static_cast<int>(shift));
    }
#endif
    return AllLanes<T>{}.load(from_ + number * lanes<T>);
  }

 private:
  const T* from_;
  Vector<T> high_{};
};

/// The rows of a tile that `IsLine` follow each other without gaps.
template <class T, int Height, int Width, class Part, bool IsLine = false>
struct TapTile {
  Vector<T> sums[Height][Width];

  template <int Taps>
  FALTUNG_INLINE void add_column(const T* from, Index stride, const T* weights, Part part) {
    Vector<T> factors[Taps];
    weights = hidden(weights);
    FALTUNG_UNROLL for (int tap = 0; tap < Taps; ++tap) factors[tap] = splat(weights[tap]);
    LineReader<T> line(hidden(from));
    FALTUNG_UNROLL for (int row = 0; row < Height + Taps - 1; ++row, from += stride) {
      if (!IsLine) from = hidden(from);
      FALTUNG_UNROLL for (int at = 0; at < Width; ++at) {
        const Vector<T> x = in_register(IsLine ? line.load(row, Height + Taps - 1)
                                               : part.load(from + at * lanes<T>));
        FALTUNG_UNROLL for (int tap = 0; tap < Taps; ++tap) {
          if (row >= tap && row - tap < Height)
            sums[row - tap][at] = add_product(sums[row - tap][at], x, factors[tap]);
        }
      }
    }
  }

  template <int Taps = 1>
  FALTUNG_INLINE void add(int count, const T* from, Index stride, const T* weights, Part part) {
    if constexpr (Taps < tallest_column) {
      if (count > Taps) return add<Taps + 1>(count, from, stride, weights, part);
    }
    add_column<Taps>(from, stride, weights, part);
  }

  [[gnu::noinline, gnu::flatten]] static void filter(const TapList<T>& taps, Rows<const T> from,
                                                     Rows<T> to, Part part) {
    const TapColumn* column = taps.columns;
    const TapColumn* const end = column + taps.count;
    const T* weights = taps.weights;
    do {
      const bool adds = weights != taps.weights;
      TapTile tile{};
      for (int level = 0; column != end && level < taps_in_a_level; ++column) {
        tile.add(column->count, from.data + column->offset, from.stride, weights, part);
        weights += column->count;
        level += column->count;
      }
      T* line = to.data;
      FALTUNG_UNROLL for (int row = 0; row < Height; ++row, line += to.stride) {
        line = hidden(line);
        FALTUNG_UNROLL for (int at = 0; at < Width; ++at) {
          T* const place = line + at * lanes<T>;
          part.store(place, adds ? part.load(place) + tile.sums[row][at] : tile.sums[row][at]);
        }
      }
    } while (column != end);
  }
};

/// Calls step(start) for blocks of `size` that cover `total`, which is at least that. The last
/// block starts early rather than fall short.
template <class Step>
FALTUNG_INLINE void for_each_block(Index total, Index size, const Step& step) {
  for (Index start = 0; start < total; start += size) step(min(start, total - size));
}

template <class T, int Height>
void filter_band(const TapList<T>& taps, Rows<const T> from, Rows<T> to, Index width) {
  constexpr int vectors = tile_sums / 4;
  if (width >= vectors * lanes<T>) {
    return for_each_block(width, vectors * lanes<T>, [&](Index at) {
      TapTile<T, Height, vectors, AllLanes<T>>::filter(taps, {from.data + at, from.stride},
                                                       {to.data + at, to.stride}, {});
    });
  }
  for (Index at = 0; at < width; at += lanes<T>) {
    TapTile<T, Height, 1, FirstLanes<T>>::filter(
        taps, {from.data + at, from.stride}, {to.data + at, to.stride},
        FirstLanes<T>(static_cast<int>(min(lanes<T>, width - at))));
  }
}

template <class T>
void filter_rows(const TapList<T>& taps, Rows<const T> from, Rows<T> to, Index rows, Index width) {
  constexpr int height = 4;
  const bool is_tall = rows >= height;
  for_each_block(rows, is_tall ? height : 1, [&](Index row) {
    (is_tall ? filter_band<T, height>
             : filter_band<T, 1>)(taps, {from.data + row * from.stride, from.stride},
                                  {to.data + row * to.stride, to.stride}, width);
  });
}

/// A line is filtered as a matrix whose rows are single vectors.
template <class T, int Height = tile_sums>
void filter_line(const TapList<T>& taps, const T* from, T* to, Index width) {
  if constexpr (Height == 1) {
    filter_band<T, 1>(taps, {from, lanes<T>}, {to, lanes<T>}, width);
  } else if (width < Height * lanes<T>) {
    filter_line<T, (Height > 4 ? Height / 2 : 1)>(taps, from, to, width);
  } else {
    for_each_block(width, Height * lanes<T>, [&](Index at) {
      TapTile<T, Height, 1, AllLanes<T>, true>::filter(taps, {from + at, lanes<T>},
                                                       {to + at, lanes<T>}, {});
    });
  }
}

template <class T>
void filter_in_order(const OrderedTerm<T>* terms, Index count, const T* from, T* to, Index width) {
  using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const auto filter = [&]<class V, int Width>(Index start) {
    constexpr Index step = std::is_same_v<V, Sum> ? 1 : lanes<T>;
    const auto load = [&](Index offset) {
      V x;
      __builtin_memcpy(&x, from + start + offset, sizeof x);
      return x;
    };
    V sums[Width] = {};
    for (const OrderedTerm<T>* term = terms; term != terms + count; ++term) {
      const auto weight = static_cast<Sum>(term->weight);
      FALTUNG_UNROLL for (int at = 0; at < Width; ++at) {
        V x = load(term->first + at * step);
        if (term->sign > 0) x += load(term->second + at * step);
        if (term->sign < 0) x -= load(term->second + at * step);
        sums[at] += x * weight;
      }
    }
    FALTUNG_UNROLL for (int at = 0; at < Width; ++at)
        __builtin_memcpy(to + start + at * step, &sums[at], sizeof(V));
  };
  using Sums [[gnu::vector_size(vector_bytes)]] = Sum;
  constexpr int vectors = 8;
  const auto cover = [&]<class V, int Width>() {
    for_each_block(width, Width * (std::is_same_v<V, Sum> ? 1 : lanes<T>),
                   [&](Index at) { filter.template operator()<V, Width>(at); });
  };
  if (width >= vectors * lanes<T>) return cover.template operator()<Sums, vectors>();
  if (width >= lanes<T>) return cover.template operator()<Sums, 1>();
  cover.template operator()<Sum, 1>();
}

template <class T>
void divide(T* values, Index count, T divisor) {
  for (Index at = 0; at < count; ++at) values[at] /= divisor;
}

}  // namespace faltung::FALTUNG_ISA
