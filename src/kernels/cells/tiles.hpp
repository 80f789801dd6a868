// The register tiles for cells. They are written once, for any Dot of instructions.hpp.
#pragma once

#include "kernels/cells/stage.hpp"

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

/// Forms one tile. In each step it prefetches from `next`, and moves that on by `next_step`. Unless
/// `stage` is null, the sums go through it straight from the registers, so that their arithmetic
/// overlaps with the next tile's.
template <class Dot, bool ByLane, int Height, int Width>
[[gnu::noinline]] void cell_tile(const CellProduct& p, const StageColumns<Width>* __restrict stage,
                                 Index row, std::uintptr_t next, std::uintptr_t next_step) {
  constexpr bool is_real = Dot::kind == CellKind::bfloat16;
  const bool rounds = !is_real && stage != nullptr;
  const std::byte* a[Height];
  Words sums[Height][Width];
  FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
    const Words start = rounds ? stage->start[v] : Words{};
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r) sums[r][v] = start;
  }
  FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
    a[r] = p.a + p.rows[row + r];
    if (rounds) stage->prefetch(row + r);
  }
  const Cell* b = p.b;
  const Index run_bytes = p.run_cells * Index{sizeof(Cell)};
  for (const Index *run = p.runs, *last = run + p.run_count; run != last; ++run) {
    Index at = *run;
    const Index end = at + run_bytes;
    do {
      Words right[Width];
      FALTUNG_UNROLL for (int v = 0; v < Width; ++v) right[v] = load_as<Words>(b + v * cell_lanes);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the weights.
      if (!ByLane) __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
      FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
        FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
          const Words left = ByLane ? load_as<Words>(a[r] + at + v * vector_bytes)
                                    : Words{} + load_as<Cell>(a[r] + at);
          sums[r][v] = Dot::step(sums[r][v], left, right[v]);
        }
      }
      b += Width * cell_lanes;
      next += next_step;
    } while (!ByLane && (at += sizeof(Cell)) != end);
  }
  if (rounds && stage->adds()) {
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r) stage->template round<true>(row + r, sums[r]);
  } else if (rounds) {
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r) stage->template round<false>(row + r, sums[r]);
  } else {
    Cell* c = p.c.data + row * p.c.stride;
    const Index stride = p.c.stride;
    const bool adds = is_real && p.accumulate;
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r, c += stride) {
      FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
        Cell* const to = c + v * cell_lanes;
        store_at(to, adds ? as<Words>(as<Floats>(sums[r][v]) + load_as<Floats>(to)) : sums[r][v]);
      }
    }
  }
}

template <class Dot, bool ByLane, int Width = cell_panel_vectors>
void multiply_cells(const CellProduct& p) {
  if constexpr (Width > 1) {
    if (p.vectors < Width) return multiply_cells<Dot, ByLane, Width - 1>(p);
  }
  const auto form_tiles = [&](const StageColumns<Width>* stage) {
    // A filter loads a vector for each of its steps whatever its tile is, so a low one will do.
    constexpr int tallest =
        ByLane ? min(tallest_cell_tile(Width), 16 / Width) : tallest_cell_tile(Width);
    // The prefetches are spread over all steps. With nothing to fetch, they ask for one line again
    // and again, which spares the loop a test.
    const Index steps = p.run_count * p.run_cells;
    const Index all_steps = (p.row_count + tallest - 1) / tallest * steps;
    const Index step = p.prefetch_bytes > 0 && steps > 0
                           ? min(cache_line, (p.prefetch_bytes + all_steps - 1) / all_steps)
                           : 0;
    auto next = reinterpret_cast<std::uintptr_t>(step > 0 ? p.prefetch : p.a);
    for_each_tile<tallest>(p.row_count, [&](auto height, Index row) {
      cell_tile<Dot, ByLane, decltype(height)::value, Width>(p, stage, row, next, step);
      next += steps * step;
    });
  };
  if (Dot::kind == CellKind::bfloat16 || p.stage == nullptr) return form_tiles(nullptr);
  const StageColumns<Width> stage(*p.stage, 0, static_cast<int>(p.stage->columns));
  form_tiles(&stage);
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
