// Packing for the paired kernel. It scales each row a of a strip and each column b of a panel to
// about the same norm, sums the excess that pairing adds, and finds out which may be paired.
//
// Pairing adds a0 a1 + b0 b1 to a running sum, which starts from minus the total of those. So the
// sum strays from the plain one by a *drift*, and each of its roundings errs by up to u * drift
// more, where u is the unit roundoff. Equal terms round alike, so all may fall to one side. The
// mean drift of each row and of each column is measured, relative to its squared 2-norm.
//
// That error must be small beside the magnitude, the sum of |a b|. For any level t,
//
//     sum |a| |b|  >=  t sum |a| - sum |a| max(t - |b|, 0)  >=  t sum |a| - deficit,
//
// where the deficit is the 2-norm of max(t - |b|, 0). Error and bound each fall into a part for the
// row and a part for the column. So a row has a *margin*, a panel has the *demand* of its worst
// column, and a row is paired with a panel if its margin reaches the demand. Rectified maps against
// trained weights mostly do. Sparse, triangular and graded matrices do not, and get plain sums.
#pragma once

#include "kernels/dots.hpp"
#include "kernels/math.hpp"
#include "kernels/micro/strip.hpp"

namespace faltung::FALTUNG_ISA {

inline constexpr int paired_height = TileNotes<float>::rows;

/// The start of a panel.
template <class T>
struct PanelHeader {
  Vector<T> start[strip_width];    ///< This is minus the sum of +-b0 b1, after scaling.
  Vector<T> unscale[strip_width];  ///< This is the inverse of the scale.
  alignas(cache_line) T demand;
  T most_squares;  ///< This is the largest sum of a column's squares, before scaling.
};

template <class T>
inline constexpr Index header_size = sizeof(PanelHeader<T>) / sizeof(T);

/// The scales and the bounds for a chunk of some depth. It works on many rows or columns at once.
template <class T>
class Balance {
 public:
  using V = Vector<T>;
  using M = Math<T>;

  explicit Balance(Index depth)
      : level_(faint_share / M::root(static_cast<T>(depth))),
        per_drift_(static_cast<T>(depth) / roundings_allowed) {}

  /// Returns whether the sum of squares is far enough from both ends of the range. NaN is not.
  static auto in_range(V squares) { return (squares >= T{0x1p-60}) & (squares <= T{0x1p64}); }

  /// Returns a power of two that brings the norm near 2^32, or 1 unless in_range(squares). Nothing
  /// is scaled down, since small values could then lose bits.
  static V scale_for(V squares) {
    constexpr auto bias = M::single ? 127 : 1023;
    const auto exponent = M::bits(squares) >> M::mantissa_bits;
    const V up = M::value((bias + 32 + (bias >> 1) - (exponent >> 1)) << M::mantissa_bits);
    return in_range(squares) ? up : splat(T{1});
  }

  /// Returns the level t for columns of these norms.
  V level(V norms) const { return level_ * norms; }

  /// The arguments are those of the unscaled rows, and `sizes` are the sums of |a|.
  V margin(V squares, V sizes, V drifts, V scales) const {
    const V norms = M::sqrt(squares);
    // A row that picks a few elements of B, as the identity does, is expected to copy them exactly.
    const auto is_spread = sizes >= least_spread * norms;
    const V margin = level_ * sizes / norms - error_of(drifts / squares, norms * scales);
    return in_range(squares) & is_spread ? margin : splat(-M::infinity);
  }

  /// The deficits and the drifts are relative.
  V demand(V deficits, V drifts, V scaled_norms) const {
    return deficits + error_of(drifts, scaled_norms) + roundings_of_factors / roundings_allowed;
  }

 private:
  /// Returns the magnitude that one factor's drift calls for, in units of the product of both
  /// norms. The other factor's norm is at least 2^31.5.
  V error_of(V drifts, V scaled_norms) const {
    return per_drift_ * drifts * scaled_norms * T{0x1.6a1p-32};
  }

  /// The level t is this share of a column's root mean square. A lower one has a smaller deficit,
  /// and so passes sparser rows, but leaves less room for the drift.
  static constexpr T faint_share = T{1} / 6;

  /// The sums a0 + b1 and a1 + b0 are rounded too, which counts as so many u at most.
  static constexpr T roundings_of_factors = 3;

  /// Pairing may use so many u of the magnitude. The promise, 1e-4 or 1e-11, has 1,677 or 90,000,
  /// and the rest is for the roundings that a plain sum has too.
  static constexpr T roundings_allowed = M::single ? 1150 : 80000;

  static constexpr T least_spread = 2;

  T level_;
  T per_drift_;
};

/// Returns 1 in the even lanes and -1 in the odd ones. Pairs take the two signs in turn, so that
/// the excess of factors with one sign does not pile up.
template <class T>
FALTUNG_INLINE Vector<T> pair_signs() {
  return shuffle<even_blocks<1>>(splat(T{1}), splat(T{-1}));
}

/// Returns the sums of a row's squares and of its sizes, a bound on its mean drift, and the sum of
/// +-a0 a1. The groups are taken from the last to the first, so that `excess` is each lane's drift.
template <class T>
FALTUNG_INLINE void measure_row(const T* row, Index depth, Index ahead, T (&totals)[dot_width]) {
  using V = Vector<T>;
  using M = Math<T>;
  V squares[2] = {}, sizes = {}, drift = {}, excess = {};
  const Index grouped = depth - depth % group_terms<T>;
  for (Index k = grouped - group_terms<T>; k >= 0; k -= group_terms<T>) {
    V x[4] = {}, size[4] = {};
    FALTUNG_UNROLL for (int v = 0; v < group_vectors; ++v) {
      if (v * vector_bytes % cache_line == 0) __builtin_prefetch(row + ahead + k + v * lanes<T>);
      x[v] = in_register(AllLanes<T>{}.load(row + k + v * lanes<T>));
      size[v] = M::abs(x[v]);
    }
    FALTUNG_UNROLL for (int v = 0; v < 2; ++v) squares[v] += fma(x[v], x[v], x[v + 2] * x[v + 2]);
    sizes += (size[0] + size[1]) + (size[2] + size[3]);
    excess = fma(x[0], x[1], excess);
    drift += M::abs(excess);
  }
  for_each_vector<T>(depth - grouped, [&](Index at, auto part) {
    const V x = part.load(row + grouped + at);
    squares[0] = fma(x, x, squares[0]);
    sizes += M::abs(x);
  });
  add_lanes<T>({squares[0] + squares[1], sizes, drift * (T{group_terms<T>} / static_cast<T>(depth)),
                excess * pair_signs<T>()},
               totals);
}

template <class T>
[[gnu::flatten]] void balance_rows(const PackRows<T>& given) {
  using V = Vector<T>;
  const PackRows<T> p = given;
  const Balance<T> balance(p.depth);
  // The rows are measured a few at a time, one for each lane, and copied while they are in L1.
  constexpr int batch = min(lanes<T>, 8);
  for (Index first = 0; first < p.rows; first += batch) {
    const Index count = min(batch, p.rows - first);
    const T* const rows = p.from.data + first * p.from.stride;
    T totals[lanes<T>][dot_width] = {};
    for (Index r = 0; r < count; ++r)
      measure_row(rows + r * p.from.stride, p.depth, rows_ahead * p.from.stride, totals[r]);
    V squares, sizes, drifts, excess;
    FALTUNG_UNROLL for (int r = 0; r < lanes<T>; ++r) {
      squares[r] = totals[r][0];
      sizes[r] = totals[r][1];
      drifts[r] = totals[r][2];
      excess[r] = totals[r][3];
    }
    const V scales = Balance<T>::scale_for(squares);
    const V margins = balance.margin(squares, sizes, drifts, scales);
    const V unscales = 1 / scales;
    const V starts = -excess * scales * scales;
    for (Index r = 0; r < count; ++r) {
      const auto row = static_cast<std::size_t>(first + r);
      TileNotes<T>& notes = p.notes[row / paired_height];
      const auto at = row % paired_height;
      if (at == 0) notes = {{}, {}, {}, {}, margins[r]};
      notes.starts[at] = starts[r];
      notes.unscales[at] = unscales[r];
      notes.margins[at] = margins[r];
      notes.squares[at] = squares[r];
      notes.least_margin = margins[r] < notes.least_margin ? margins[r] : notes.least_margin;
      put_row<paired_height>(p.strip, first + r, p.depth, rows + r * p.from.stride,
                             splat<T>(scales[r]));
    }
  }
  clear_unused_rows<paired_height>(p);
}

/// Returns which of these columns hold only integers. Those are not paired, since plain sums of
/// integers are exact.
template <class T>
FALTUNG_INLINE auto find_integer_columns(const T* terms, Index depth) {
  auto integers = Vector<T>{} == 0;
  for (Index k = 0; k < depth; ++k) {
    const Vector<T> x = AllLanes<T>{}.load(terms + k * strip_columns<T>);
    integers &= Math<T>::round(x) == x;
    if (lanes_reaching(integers ? splat(T{1}) : Vector<T>{}, splat(T{1})) == 0) break;
  }
  return integers;
}

/// Scales one vector of a panel's columns, fills in their part of the header, and returns their
/// demands.
template <class T>
FALTUNG_INLINE Vector<T> balance_columns(PanelHeader<T>& header, int vector, T* terms,
                                         Index depth) {
  using V = Vector<T>;
  using M = Math<T>;
  const auto term = [&](Index k) { return terms + k * strip_columns<T>; };
  const auto integers = find_integer_columns(terms, depth);
  const Index grouped = depth - depth % group_terms<T>;

  V parts[4] = {};
  for (Index k = 0; k < grouped; k += 4) {
    FALTUNG_UNROLL for (int at = 0; at < 4; ++at) {
      const V x = AllLanes<T>{}.load(term(k + at));
      parts[at] = fma(x, x, parts[at]);
    }
  }
  for (Index k = grouped; k < depth; ++k) {
    const V x = AllLanes<T>{}.load(term(k));
    parts[0] = fma(x, x, parts[0]);
  }
  const V unscaled = (parts[0] + parts[1]) + (parts[2] + parts[3]);
  const V scale = Balance<T>::scale_for(unscaled);
  const V squares = unscaled * scale * scale;
  const V norms = M::sqrt(squares);

  const Balance<T> balance(depth);
  const V level = balance.level(norms);
  V deficits[4] = {};
  const auto rescale = [&](Index k, V& deficit) {
    const V x = AllLanes<T>{}.load(term(k)) * scale;
    AllLanes<T>{}.store(term(k), x);
    const V lack = at_least(level - M::abs(x), V{});
    deficit = fma(lack, lack, deficit);
    return x;
  };
  for (Index k = grouped; k < depth; ++k) rescale(k, deficits[0]);

  // The pairs are taken from the last to the first, so that `excess` is the kernel's drift there.
  const V relative = 1 / squares;
  V excess = {}, drifts = {};
  for (Index group = grouped - group_terms<T>; group >= 0; group -= group_terms<T>) {
    FALTUNG_UNROLL for (int lane = lanes<T> - 1; lane >= 0; --lane) {
      V x[group_vectors];
      FALTUNG_UNROLL for (int v = 0; v < group_vectors; ++v) x[v] =
          rescale(group + v * lanes<T> + lane, deficits[v]);
      excess = fma(lane % 2 == 0 ? x[0] : -x[0], x[1], excess);
      drifts += M::abs(excess);
    }
  }
  header.start[vector] = -excess;
  header.unscale[vector] = 1 / scale;
  for (int lane = 0; lane < lanes<T>; ++lane)
    if (unscaled[lane] > header.most_squares) header.most_squares = unscaled[lane];
  const V deficit = (deficits[0] + deficits[1]) + (deficits[2] + deficits[3]);
  const V demand =
      balance.demand(M::sqrt(deficit * relative),
                     drifts * relative * (group_vectors / static_cast<T>(depth)), norms);
  return Balance<T>::in_range(unscaled) & ~integers ? demand : splat(M::infinity);
}

template <class T>
[[gnu::flatten]] void balance_panel(T* panel, Index depth, Index columns) {
  auto& header = *reinterpret_cast<PanelHeader<T>*>(panel);
  T* const terms = panel + header_size<T>;
  clear_unused_columns(terms, depth, columns);
  header.most_squares = 0;
  T most = 0;
  for (int v = 0; v < strip_width; ++v) {
    const Vector<T> demands = balance_columns(header, v, terms + v * lanes<T>, depth);
    for (int lane = 0; lane < min(lanes<T>, columns - v * lanes<T>); ++lane)
      most = demands[lane] > most ? demands[lane] : most;
  }
  header.demand = most;
}

}  // namespace faltung::FALTUNG_ISA
