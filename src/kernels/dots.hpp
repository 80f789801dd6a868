// Dot products with the vector lanes along the sum, for factors that are too little used to pack.
#pragma once

#include "kernels/stored.hpp"

namespace faltung::FALTUNG_ISA {

/// A tile pairs 4 or 2 rows of A with 4 rows of B.
inline constexpr int dot_height = vector_registers / 8;
inline constexpr int dot_width = 4;

/// Adds each even block of `Block` lanes to the odd one after it, in `a` and in `b`, and
/// interleaves the two results in one vector.
template <int Block, class V>
FALTUNG_INLINE V fold(V a, V b) {
  return shuffle<even_blocks<Block>>(a, b) + shuffle<odd_blocks<Block>>(a, b);
}

/// Sets totals[i] to the sum of the lanes of sums[i]. Each is added up in the same order.
template <class T>
FALTUNG_INLINE void add_lanes(const Vector<T> (&sums)[dot_width], T (&totals)[dot_width]) {
  const Vector<T> low = fold<1>(sums[0], sums[1]);
  const Vector<T> high = fold<1>(sums[2], sums[3]);
  if constexpr (lanes<T> == 2) {
    AllLanes<T>{}.store(totals, low);
    AllLanes<T>{}.store(totals + 2, high);
  } else {
    Vector<T> all = fold<2>(low, high);
    if constexpr (4 < lanes<T>) all = fold<4>(all, all);
    if constexpr (8 < lanes<T>) all = fold<8>(all, all);
    __builtin_memcpy(totals, &all, sizeof totals);
  }
}

/// Adds one tile of dot products to C. At the right edge the tile repeats B's last row, and drops
/// those sums.
template <class Stored, int Height, class T>
[[gnu::flatten]] void add_dot_tile(const Dots<T>& d, Index row, Index column) {
  const Index width = min(dot_width, d.columns - column);
  const Stored* a[Height];
  const Stored* b[dot_width];
  FALTUNG_UNROLL for (int r = 0; r < Height; ++r) a[r] =
      static_cast<const Stored*>(d.a.data) + (row + r) * d.a.stride;
  FALTUNG_UNROLL for (int c = 0; c < dot_width; ++c) {
    const Index at = column + min(c, width - 1);
    b[c] = static_cast<const Stored*>(d.b.data) +
           (d.b_rows != nullptr ? d.b_rows[at] : at * d.b.stride);
  }

  Vector<T> sums[Height][dot_width];
  FALTUNG_UNROLL for (auto& sums_of_row : sums) {
    FALTUNG_UNROLL for (Vector<T>& sum : sums_of_row) sum = Vector<T>{};
  }
  for (Index line = 0; line < d.lines.count; ++line) {
    for_each_vector<T>(d.depth, [&](Index at, auto part) {
      Vector<T> left[Height];
      FALTUNG_UNROLL for (int r = 0; r < Height; ++r) left[r] = in_register(load(a[r] + at, part));
      FALTUNG_UNROLL for (int c = 0; c < dot_width; ++c) {
        const Vector<T> right = in_register(load(b[c] + at, part));
        FALTUNG_UNROLL for (int r = 0; r < Height; ++r) sums[r][c] =
            fma(left[r], right, sums[r][c]);
      }
    });
    FALTUNG_UNROLL for (const Stored*& from : a) from += d.lines.a;
    FALTUNG_UNROLL for (const Stored*& from : b) from += d.lines.b;
  }

  FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
    T totals[dot_width];
    add_lanes<T>(sums[r], totals);
    T* __restrict to = d.c.data + (row + r) * d.c.stride + column;
    if (width == dot_width) {
      FALTUNG_UNROLL for (int c = 0; c < dot_width; ++c) to[c] += totals[c];
    } else {
      for (int c = 0; c < width; ++c) to[c] += totals[c];
    }
  }
}

template <class Stored, int Height, class T>
void add_dot_rows(const Dots<T>& d, Index row, Index column) {
  for (; row + Height <= d.rows; row += Height) add_dot_tile<Stored, Height>(d, row, column);
  if constexpr (Height > 1) add_dot_rows<Stored, Height - 1>(d, row, column);
}

/// Adds all dot products to C. It reads B once, and A once for every four rows of B.
template <class Stored>
void add_dots(const Dots<SumType<Stored>>& d) {
  for (Index column = 0; column < d.columns; column += dot_width) {
    add_dot_rows<Stored, dot_height>(d, 0, column);
  }
}

}  // namespace faltung::FALTUNG_ISA
