// The transforms of Winograd's F(4x4, 3x3) on integers, at the points 0, 1, -1, 2, -2 and infinity.
//
// The weights' matrix is scaled by 24 to make it whole, and its last row by only 6, which the
// outputs' matrix makes up for. A point of the input is then at most 100 times a byte, and one of
// the weights 144 times, so both fit in 16 bits. The sums wrap around, and end as 576 times the
// outputs modulo 2^32. The factor 9 has an inverse there, and a shift takes off the factor 64.
#pragma once

#include "kernels/cells/instructions.hpp"

namespace faltung::FALTUNG_ISA {

/// Applies B^T to read(0) ... read(5).
template <class Read, class Write>
FALTUNG_INLINE void integer_line_to_points(const Read& read, const Write& write) {
  const UnsignedShorts d[] = {read(0), read(1), read(2), read(3), read(4), read(5)};
  const UnsignedShorts even = d[4] - d[2];
  const UnsignedShorts odd = d[3] - d[1];
  const UnsignedShorts near_even = d[4] - (d[2] << 2);
  const UnsignedShorts near_odd = d[3] - (d[1] << 2);
  write(0, ((d[0] - d[2]) << 2) + even);
  write(1, near_even + near_odd);
  write(2, near_even - near_odd);
  write(3, even + (odd << 1));
  write(4, even - (odd << 1));
  write(5, (d[5] - d[3]) - (odd << 2));
}

/// Applies A^T to read(0) ... read(5).
template <class Read, class Write>
FALTUNG_INLINE void integer_line_from_points(const Read& read, const Write& write) {
  const Words m[] = {read(0), read(1), read(2), read(3), read(4), read(5)};
  const Words near_even = m[1] + m[2];
  const Words near_odd = m[1] - m[2];
  const Words far_even = m[3] + m[4];
  const Words far_odd = m[3] - m[4];
  write(0, m[0] + near_even + far_even);
  write(1, near_odd + (far_odd << 1));
  write(2, near_even + (far_even << 2));
  write(3, near_odd + (far_odd << 3) + (m[5] << 2));
}

[[gnu::flatten]] inline void integers_to_points(const std::byte* tile, Index row_step,
                                                Index pixel_step, Index channels,
                                                Rows<std::int16_t> points) {
  constexpr int n = IntegerTile::points;
  for (Index channel = 0; channel < channels; channel += vector_bytes / 2) {
    UnsignedShorts half[n][n];
    FALTUNG_UNROLL for (int y = 0; y < n; ++y) {
      const std::byte* const row = tile + y * row_step + channel;
      integer_line_to_points(
          [&](int x) {
            return as<UnsignedShorts>(to_shorts(load_as<HalfBytes>(row + x * pixel_step)));
          },
          [&](int x, UnsignedShorts value) { half[y][x] = value; });
    }
    // The bytes were read as unsigned. A constant of 128 reaches only the point (1, 1), as 36 times
    // itself.
    FALTUNG_UNROLL for (int x = 0; x < n; ++x) {
      integer_line_to_points([&](int y) { return half[y][x]; },
                             [&](int y, UnsignedShorts value) {
                               store_at(points.data + (y * n + x) * points.stride + channel,
                                        x == 1 && y == 1 ? value - 36 * 128 : value);
                             });
    }
  }
}

[[gnu::flatten]] inline void integers_from_points(Rows<const Cell> points, Index chunks,
                                                  Index vectors, Cell* to, Index row_step,
                                                  Index pixel_step) {
  constexpr int n = IntegerTile::points;
  constexpr int outputs = IntegerTile::outputs;
  constexpr Cell ninth = 0x38e38e39;
  for (Index chunk = 0; chunk < chunks; ++chunk, points.data += n * n * points.stride) {
    for (Index column = 0; column < vectors * cell_lanes; column += cell_lanes) {
      Words half[n][outputs];
      FALTUNG_UNROLL for (int y = 0; y < n; ++y) {
        const Cell* const row = points.data + y * n * points.stride + column;
        integer_line_from_points([&](int x) { return load_as<Words>(row + x * points.stride); },
                                 [&](int x, Words value) { half[y][x] = value; });
      }
      FALTUNG_UNROLL for (int x = 0; x < outputs; ++x) {
        integer_line_from_points([&](int y) { return half[y][x]; },
                                 [&](int y, Words value) {
                                   Cell* const at = to + y * row_step + x * pixel_step + column;
                                   const auto sum = as<Words>(as<Ints>(value * ninth) >> 6);
                                   store_at(at, chunk > 0 ? sum + load_as<Words>(at) : sum);
                                 });
      }
    }
  }
}

}  // namespace faltung::FALTUNG_ISA
