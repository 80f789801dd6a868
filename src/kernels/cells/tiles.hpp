// The register tiles for cells. They are written once, for any Dot of instructions.hpp.
#pragma once

#include "kernels/cells/instructions.hpp"

namespace faltung::FALTUNG_ISA {

/// As in fma_tile, three quarters of the registers hold sums, and each row takes an address
/// register.
inline constexpr int cell_panel_vectors = vector_registers / 8;
inline constexpr int most_cell_rows = 8;

constexpr int tallest_cell_tile(int width) {
  return static_cast<int>(min(most_cell_rows, vector_registers * 3 / 4 / width));
}

/// Calls tile(height, first row) for tiles that cover the rows evenly, since a low tile has too few
/// sums to hide the latency. `height` is an integral_constant.
template <int Tallest, class Tile>
FALTUNG_INLINE void for_each_tile(Index rows, const Tile& tile) {
  Index tiles = (rows + Tallest - 1) / Tallest;
  Index row = 0;
  const auto cover = [&]<int Height>(std::integral_constant<int, Height> height) {
    for (; rows - row > (Height - 1) * tiles; row += Height, --tiles) tile(height, row);
  };
  [&]<int... Less>(std::integer_sequence<int, Less...>) {
    (cover(std::integral_constant<int, Tallest - Less>{}), ...);
  }
  (std::make_integer_sequence<int, Tallest>{});
}

/// Forms one tile, and prefetches a line in each step, from the line `ahead` on.
template <class Dot, int Height, int Width>
[[gnu::noinline]] void cell_tile(const CellProduct& p, Index row, Index ahead) {
  const std::byte* a[Height];
  Words sums[Height][Width];
  FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
    a[r] = p.a + p.rows[row + r];
    FALTUNG_UNROLL for (Words& sum : sums[r]) sum = Words{};
  }
  // A tile with nothing to prefetch asks for one line again and again, which spares the loop a
  // test.
  const bool prefetches = ahead < p.prefetch_lines;
  auto next = reinterpret_cast<std::uintptr_t>(prefetches ? p.prefetch + ahead * cache_line : p.a);
  const std::uintptr_t next_step = prefetches ? cache_line : 0;
  const Cell* b = p.b;
  const Index run_bytes = p.run_cells * Index{sizeof(Cell)};
  for (const Index *run = p.runs, *last = run + p.run_count; run != last; ++run) {
    Index at = *run;
    const Index end = at + run_bytes;
    do {
      Words right[Width];
      FALTUNG_UNROLL for (int v = 0; v < Width; ++v) right[v] = load_as<Words>(b + v * cell_lanes);
      __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
      FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
        const Words left = Words{} + load_as<Cell>(a[r] + at);
        FALTUNG_UNROLL for (int v = 0; v < Width; ++v) sums[r][v] =
            Dot::step(sums[r][v], left, right[v]);
      }
      b += Width * cell_lanes;
      next += next_step;
    } while ((at += sizeof(Cell)) != end);
  }
  Cell* c = p.c.data + row * p.c.stride;
  const Index stride = p.c.stride;
  const bool adds = Dot::kind == CellKind::bfloat16 && p.accumulate;
  FALTUNG_UNROLL for (int r = 0; r < Height; ++r, c += stride) {
    FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
      Cell* const to = c + v * cell_lanes;
      store_at(to, adds ? as<Words>(as<Floats>(sums[r][v]) + load_as<Floats>(to)) : sums[r][v]);
    }
  }
}

template <class Dot, int Width = cell_panel_vectors>
void multiply_cells(const CellProduct& p) {
  if constexpr (Width > 1) {
    if (p.vectors < Width) return multiply_cells<Dot, Width - 1>(p);
  }
  Index ahead = 0;
  for_each_tile<tallest_cell_tile(Width)>(p.row_count, [&](auto height, Index row) {
    cell_tile<Dot, decltype(height)::value, Width>(p, row, ahead);
    ahead += p.run_count * p.run_cells;
  });
}

template <class Dot, int Height>
[[gnu::noinline]] void filter_tile(const CellFilter& given, Index first) {
  const CellFilter f = given;
  for (Index vector = 0; vector < f.vectors; ++vector) {
    const Cell* const a = f.a + first * f.output_step + vector * cell_lanes;
    const Cell* b = f.b + vector * cell_lanes;
    Words sums[Height];
    FALTUNG_UNROLL for (Words& sum : sums) sum = Words{};
    for (Index tap = 0; tap < f.tap_count; ++tap, b += f.vectors * cell_lanes) {
      const auto weights = load_as<Words>(b);
      const Cell* const from = a + f.taps[tap];
      FALTUNG_UNROLL for (int r = 0; r < Height; ++r) sums[r] =
          Dot::step(sums[r], load_as<Words>(from + r * f.output_step), weights);
    }
    Cell* const c = f.c.data + first * f.c.stride + vector * cell_lanes;
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r) store_at(c + r * f.c.stride, sums[r]);
  }
}

template <class Dot>
void filter_cells(const CellFilter& f) {
  for_each_tile<most_cell_rows>(f.outputs, [&](auto height, Index first) {
    filter_tile<Dot, decltype(height)::value>(f, first);
  });
}

template <class Dot>
void sum_columns(const Cell* panel, Index cells, Index vectors, Cell* summary) {
  const Words ones = Words{} + (Dot::kind == CellKind::int8 ? 0x01010101 : 0x00010001);
  for (Index vector = 0; vector < vectors; ++vector) {
    Words sum{};
    for (Index cell = 0; cell < cells; ++cell)
      sum +=
          Dot::step(Words{}, ones, load_as<Words>(panel + (cell * vectors + vector) * cell_lanes));
    store_at(summary + vector * cell_lanes, sum);
  }
}

}  // namespace faltung::FALTUNG_ISA
