// The packed kernel with paired sums. Winograd's identity for inner products,
//
//     a0 b0 + a1 b1 = (a0 + b1) (b0 + a1) - (a0 a1 + b0 b1)
//                   = (a0 - b1) (b0 - a1) + (a0 a1 + b0 b1),
//
// trades one multiply-add for two additions. The excess on the right belongs to a row of A and to a
// column of B alone, so packing sums it, and the tile starts from it. A core whose adders are apart
// from its multipliers then passes its peak of multiply-adds. balance.hpp keeps this accurate.
//
// A group's terms are three or four vectors. Lane i of the first is paired with lane i of the
// second, and the others are plain, which keeps both kinds of unit busy. Terms after the last group
// are plain.
#include "kernels/micro/balance.hpp"

namespace faltung::FALTUNG_ISA {
namespace {

constexpr unsigned all_rows = (1U << paired_height) - 1;

/// So many tiles are formed at once, if all or none of their rows may be paired. Half of the
/// registers are then accumulators. The others hold two rows of the panel, and the factors.
constexpr int tiles_together = vector_registers / 2 / (paired_height * strip_width);
static_assert(tiles_together <= 2);

template <class T>
using PairedTile = StripTile<T, paired_height>;

/// Adds the terms `at` and `at + lanes` to each sum: as a pair in the rows whose bits are set in
/// `Paired`, and one by one in the others.
template <unsigned Paired, class T>
FALTUNG_INLINE void add_pair(PairedTile<T>& tile, const T* a, const T* b, int at) {
  using V = Vector<T>;
  V b0[strip_width], b1[strip_width];
  FALTUNG_UNROLL for (int v = 0; v < strip_width; ++v) {
    const T* const first = b + at * strip_columns<T> + v * lanes<T>;
    b0[v] = in_register(AllLanes<T>{}.load(first));
    b1[v] = in_register(AllLanes<T>{}.load(first + lanes<T> * strip_columns<T>));
  }
  tile.each([&](int r, int v, V& sum) {
    const V a0 = splat(a[r * group_terms<T> + at]);
    const V a1 = splat(a[r * group_terms<T> + at + lanes<T>]);
    if ((Paired >> r & 1) == 0) {
      sum = add_product(add_product(sum, a0, b0[v]), a1, b1[v]);
    } else if (at % 2 == 0) {
      sum = add_product(sum, a0 + b1[v], b0[v] + a1);
    } else {
      sum = add_product(sum, a0 - b1[v], b0[v] - a1);
    }
  });
}

/// Returns one vector of a row's sums, formed from the factors as they were before scaling. A
/// factor whose squares overflow needs that: times a scaled one, its terms could overflow too.
template <class T>
[[gnu::noinline]] Vector<T> sum_unscaled(const StripProduct<T>& p, const T* row, T unscale,
                                         int vector) {
  const auto& header = *reinterpret_cast<const PanelHeader<T>*>(p.panel);
  const T* b = p.panel + header_size<T> + vector * lanes<T>;
  Vector<T> sum = {};
  for (Index k = 0; k < p.depth; ++k, b += strip_columns<T>) {
    const T a = row[(k - k % group_terms<T>)*paired_height + k % group_terms<T>];
    sum = fma(splat(a * unscale), AllLanes<T>{}.load(b) * header.unscale[vector], sum);
  }
  return sum;
}

/// Forms `Count` tiles, from the one that starts at `row`.
template <unsigned Paired, int Count, class T>
[[gnu::noinline, gnu::flatten]] void run_paired_tiles(const StripProduct<T>& p, Index row,
                                                      const T* rows, T* c, bool is_usual,
                                                      NextPanel& next) {
  using V = Vector<T>;
  const auto& header = *reinterpret_cast<const PanelHeader<T>*>(p.panel);
  const TileNotes<T>* const notes = p.notes + static_cast<std::size_t>(row) / paired_height;
  const Index a_step = tile_size<T, paired_height>(p.depth);
  PairedTile<T> tiles[Count];
  const auto each_tile = [&](const auto& visit) {
    FALTUNG_UNROLL for (int t = 0; t < Count; ++t) visit(t, tiles[t]);
  };
  each_tile([&](int t, PairedTile<T>& tile) {
    tile.each([&](int r, int v, V& sum) {
      sum = (Paired >> r & 1) != 0 ? header.start[v] + notes[t].starts[r] : V{};
    });
  });
  const auto add_term = [&](const T* a, const T* b, Index at) {
    each_tile([&](int t, PairedTile<T>& tile) { tile.add_term(a + t * a_step, b, at); });
  };
  const auto add_group = [&](const T* a, const T* b) {
    if (prefetches_by_group) next.advance();
    FALTUNG_NO_UNROLL for (const T* const end = a + lanes<T>; a < end;
                           a += 2, b += 2 * strip_columns<T>) {
      FALTUNG_UNROLL for (int lane = 0; lane < 2; ++lane) {
        each_tile(
            [&](int t, PairedTile<T>& tile) { add_pair<Paired>(tile, a + t * a_step, b, lane); });
        FALTUNG_UNROLL for (int v = 2; v < group_vectors; ++v) add_term(a, b, lane + v * lanes<T>);
      }
    }
  };
  add_terms<paired_height>(rows, p.panel + header_size<T>, p.depth, add_group, add_term);
  each_tile([&](int t, PairedTile<T>& tile) {
    tile.each([&](int r, int v, V& sum) { sum *= header.unscale[v] * notes[t].unscales[r]; });
    tile.each([&](int r, int v, V& sum) {
      if ((Paired >> r & 1) != 0) return;
      if (notes[t].squares[r] == Math<T>::infinity || header.most_squares == Math<T>::infinity)
          [[unlikely]]
        sum = sum_unscaled(p, rows + t * a_step + r * group_terms<T>, notes[t].unscales[r], v);
    });
    store_tile(tile, p, row + t * paired_height, c + t * paired_height * p.c.stride,
               (Paired == all_rows || Paired == 0) && is_usual);
  });
}

/// Returns a bit for each row of the tile that may be paired.
template <class T>
unsigned paired_rows(const TileNotes<T>& notes, T demand) {
  if (notes.least_margin >= demand) [[likely]]
    return all_rows;
  unsigned paired = 0;
  for (int r = 0; r < paired_height; ++r) paired |= (notes.margins[r] >= demand ? 1U : 0U) << r;
  return paired;
}

template <class T, unsigned... Paired>
auto single_tile(unsigned paired, std::integer_sequence<unsigned, Paired...> /*all*/) {
  static constexpr decltype(&run_paired_tiles<0, 1, T>) tiles[] = {
      run_paired_tiles<Paired, 1, T>...};
  return tiles[paired];
}

template <class T>
[[gnu::flatten]] void multiply_paired(const StripProduct<T>& p) {
  constexpr int height = tiles_together * paired_height;
  const T demand = reinterpret_cast<const PanelHeader<T>*>(p.panel)->demand;
  const TileNotes<T>* next_notes = p.notes;
  for_each_tile<T, height>(p, [&](Index row, const T* a, T* c, bool is_usual, NextPanel& next) {
    const TileNotes<T>* const notes = next_notes;
    next_notes += tiles_together;
    if (row + height - paired_height < p.rows) {
      const unsigned first = paired_rows(notes[0], demand);
      const unsigned last = paired_rows(notes[tiles_together - 1], demand);
      if ((first & last) == all_rows) [[likely]]
        return run_paired_tiles<all_rows, tiles_together>(p, row, a, c, is_usual, next);
      if ((first | last) == 0)
        return run_paired_tiles<0, tiles_together>(p, row, a, c, is_usual, next);
    }
    constexpr std::make_integer_sequence<unsigned, all_rows + 1> all;
    for (int t = 0; t < tiles_together && row + t * paired_height < p.rows; ++t) {
      const Index first = row + t * paired_height;
      single_tile<T>(paired_rows(notes[t], demand), all)(
          p, first, a + t * tile_size<T, paired_height>(p.depth),
          c + t * paired_height * p.c.stride, is_usual_tile(p, first, paired_height), next);
    }
  });
}

template <class T>
const T* unscales_of(const T* panel) {
  return reinterpret_cast<const T*>(reinterpret_cast<const PanelHeader<T>*>(panel)->unscale);
}

template <class T>
constexpr PackedKernel<T> paired_record = {.shape = {.mr = paired_height,
                                                     .nr = strip_columns<T>,
                                                     .header = header_size<T>,
                                                     .group_terms = group_terms<T>},
                                           .pack_rows = balance_rows<T>,
                                           .finish_panel = balance_panel<T>,
                                           .multiply = multiply_paired<T>,
                                           .unscales = unscales_of<T>};

}  // namespace

extern constexpr PackedKernel<float> paired_f32 = paired_record<float>;
extern constexpr PackedKernel<double> paired_f64 = paired_record<double>;

}  // namespace faltung::FALTUNG_ISA
