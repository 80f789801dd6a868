// The packed kernel with paired sums. Winograd's identity for inner products,
//
//     a0 b0 + a1 b1 = (a0 + b1) (b0 + a1) - (a0 a1 + b0 b1)
//                   = (a0 - b1) (b0 - a1) + (a0 a1 + b0 b1),
//
// trades one multiply-add for two additions. The excess on the right belongs to a row of A and to a
// column of B alone, so packing sums it, and the tile starts from it. A core whose adders are apart
// from its multipliers then passes its peak of multiply-adds. balance.hpp keeps this accurate.
//
// A group's terms are four vectors. Lane i of the first is paired with lane i of the second, and
// the other two are plain, which keeps both kinds of unit busy. Terms after the last group are
// plain.
#include "kernels/micro/balance.hpp"

namespace faltung::FALTUNG_ISA {
namespace {

constexpr unsigned all_rows = (1U << paired_height) - 1;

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
    const T a = row[(k & -group_terms<T>)*paired_height + k % group_terms<T>];
    sum = fma(splat(a * unscale), AllLanes<T>{}.load(b) * header.unscale[vector], sum);
  }
  return sum;
}

template <unsigned Paired, class T>
[[gnu::noinline, gnu::flatten]] void run_paired_tile(const StripProduct<T>& p,
                                                     const TileNotes<T>& notes, Index row,
                                                     const T* rows, T* c, bool is_usual) {
  using V = Vector<T>;
  const auto& header = *reinterpret_cast<const PanelHeader<T>*>(p.panel);
  PairedTile<T> tile;
  tile.each([&](int r, int v, V& sum) {
    sum = (Paired >> r & 1) != 0 ? header.start[v] + notes.starts[r] : V{};
  });
  tile.add_terms(rows, p.panel + header_size<T>, p.depth, [&](const T* a, const T* b) {
    FALTUNG_NO_UNROLL for (const T* const end = a + lanes<T>; a < end;
                           a += 2, b += 2 * strip_columns<T>) {
      FALTUNG_UNROLL for (int lane = 0; lane < 2; ++lane) {
        add_pair<Paired>(tile, a, b, lane);
        tile.add_term(a, b, lane + 2 * lanes<T>);
        tile.add_term(a, b, lane + 3 * lanes<T>);
      }
    }
  });
  tile.each([&](int r, int v, V& sum) { sum *= header.unscale[v] * notes.unscales[r]; });
  tile.each([&](int r, int v, V& sum) {
    if ((Paired >> r & 1) != 0) return;
    if (notes.squares[r] == Math<T>::infinity || header.most_squares == Math<T>::infinity)
        [[unlikely]]
      sum = sum_unscaled(p, rows + r * group_terms<T>, notes.unscales[r], v);
  });
  store_tile(tile, p, row, c, Paired == all_rows && is_usual);
}

/// Returns the function for a tile in which only some rows may be paired.
template <class T, unsigned... Paired>
auto mixed_tile(const TileNotes<T>& notes, T demand,
                std::integer_sequence<unsigned, Paired...> /*all*/) {
  static constexpr decltype(&run_paired_tile<0, T>) tiles[] = {run_paired_tile<Paired, T>...};
  unsigned paired = 0;
  for (int r = 0; r < paired_height; ++r) paired |= (notes.margins[r] >= demand ? 1U : 0U) << r;
  return tiles[paired];
}

template <class T>
[[gnu::flatten]] void multiply_paired(const StripProduct<T>& p) {
  const T demand = reinterpret_cast<const PanelHeader<T>*>(p.panel)->demand;
  const TileNotes<T>* next = p.notes;
  for_each_tile<T, paired_height>(p, [&](auto... place) {
    const TileNotes<T>& notes = *next++;
    if (notes.least_margin >= demand) [[likely]]
      return run_paired_tile<all_rows>(p, notes, place...);
    mixed_tile(notes, demand, std::make_integer_sequence<unsigned, all_rows>{})(p, notes, place...);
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
