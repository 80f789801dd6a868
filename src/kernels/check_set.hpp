// The kernels of the accuracy checks, and their arguments. Like kernel_set.hpp, this is plain data.
//
// An output's *magnitude* is the sum of the absolute values of its terms. Its *required* magnitude
// is its estimated error over the tolerance, and it is *suspect* until a lower bound on the first
// reaches the second. solvers/transform/accuracy_check.hpp has the method.
#pragma once

#include "kernels/kernel_set.hpp"

namespace faltung {

/// Some of the terms of one output: a box of the input times a box of the weights, both of the
/// stored type. Along each axis, `from` is the input's stride and `to` the weights'.
struct TermBox {
  static constexpr int rank = 5;

  const void* input;
  const void* weight;
  CopyAxis axes[rank];  ///< The last axis is the innermost.
};

/// The terms that have been added so far.
struct Subtotal {
  double sum = 0;
  double magnitude = 0;  ///< This is the sum of the terms' absolute values.
  Index terms = 0;
};

/// The largest absolute value of an array, and the sum of all its absolute values.
template <class T>
struct MaxAndSum {
  T largest;
  T sum;
};

/// For each of `count` rows of x, l1 = sum(lower * |x|) and squares = sum((upper * x)^2).
template <class T>
struct RowNorms {
  Rows<const T> x;
  Index count;
  Index width;
  const T* lower;
  const T* upper;
  T* l1;
  T* squares;
  bool adds;  ///< The norms are added to what `l1` and `squares` hold.
};

/// The rows of statistics that measure_filters() collects, with a column for each filter. A weight
/// w is scaled to v = w * channel_scale * filter_scale.
enum FilterStatistic : std::uint8_t {
  squared_weights,     ///< This is the sum of v^2.
  squared_shortfalls,  ///< This is the sum of max(threshold - |v|, 0)^2.

  /// This is the sum of v^2 over the channels that are near multiples of the first.
  parallel_weights,

  largest_channel,  ///< This is the largest sum of |v| over one channel.
  statistic_count
};

/// The weights of a panel of filters, as [tap][channel][filter]. Each filter adds to the rows of
/// `to` that FilterStatistic names.
template <class T>
struct FilterPanel {
  Rows<const T> weights;
  Index taps;
  Index channels;
  Index panel;
  const T* channel_scales;
  const T* thresholds;  ///< Each channel has its own threshold.
  const T* filter_scales;
  Rows<T> to;
};

/// The operands of sum(weight * (scale * value)^2), which runs over the points of a Winograd tile.
/// `values` has a row for each point, and each column gets one sum.
template <class T>
struct PointSquares {
  Rows<const T> values;
  const T* weights;
  Index points;
  const T* scales;
  Index scale_step;  ///< It is 1 if each column has its own scale, and 0 if all share one.
  Index width;       ///< Whole vectors are read, even if this is no multiple of the lanes.
};

/// One output of a Winograd tile, with the RowNorms of the input under it.
template <class T>
struct WindowNorms {
  const T* gains;  ///< Each point's squared error reaches this output times its gain.
  Offset offset;   ///< The output's sums lie at this offset in the tile.
  T growth;        ///< A^T multiplies the error by this, if the points' errors are those of noise.
  T l1;
  T squares;
};

/// A suspect output of a Winograd tile: its window, its filter, and its required magnitude.
template <class T>
struct Suspect {
  std::int16_t window;
  std::int16_t column;
  T required;
};

/// The check of one Winograd tile for `width` filters; see solvers/transform/winograd_check.hpp.
template <class T>
struct TileCheck {
  PointSquares<T> products;

  // Each filter has one of each of these three. FilterBound, in winograd_weight_stats.hpp,
  // describes them.
  const T* shortfalls;
  const T* spreads;
  const T* error_factors;

  Index width;
  T rms;     ///< This is at least the root mean square of the windows' Euclidean norms.
  T margin;  ///< To pass by itself, |sum| must reach this multiple of the required magnitude.
  T min_l1;  ///< This is the least l1 / growth of any window.
  T max_norm_ratio;  ///< This is the largest ratio of any window's Euclidean norm to its l1.
  const T* sums;
  const WindowNorms<T>* windows;
  Index window_count;

  /// This receives a bound for each filter: times an output's growth, it is at least that output's
  /// required magnitude.
  T* required;

  Suspect<T>* suspects;  ///< This receives the suspects.
};

/// A row of an FFT tile's outputs, and the input under them. Both are read in whole vectors.
template <class T>
struct RowCheck {
  const T* sums;
  const T* input;
  Index width;
  T required;
  const T* weights;       ///< These are the absolute values of some taps, a multiple of four.
  const Offset* offsets;  ///< Those taps meet the input at these offsets.
  Index taps;
};

/// A vector of the outputs of an FFT tile, some of which are suspect.
struct SuspectVector {
  Offset offset;
  std::uint32_t lanes;  ///< It has a bit for each suspect lane.
};

/// For each vector, sums = sum(weights[tap] * input[offsets[tap]]), plus the old sums if `adds`.
/// Both `input` and `sums` are taken at the vector's offset, and in all of its lanes.
template <class T>
struct VectorSums {
  const SuspectVector* vectors;
  Index count;
  const T* input;
  const T* weights;
  const Offset* offsets;
  Index taps;
  T* sums;
  bool adds;
};

template <class T>
struct CheckKernels {
  /// Adds a box of terms to `subtotal`. It stops, and returns false, once the magnitude is
  /// `enough`.
  bool (*add_terms)(const TermBox&, double enough, Subtotal& subtotal);

  /// Returns whether values of the stored type are all integers. One that is not finite counts as
  /// an integer.
  bool (*are_integers)(const void* values, Index count, Index step);

  void (*round)(T* values, Index count);
  void (*make_absolute)(T* values, Index count);
  MaxAndSum<T> (*max_and_sum)(const T* values, Index count);

  /// Computes values[i] += values[i + step] + values[i + 2 step] + ..., with `terms` in each sum.
  void (*add_shifted)(T* values, Index count, Index step, Index terms);

  /// Computes to[j] = sum((scale * from[offsets[i] + j])^2) over i, for each j below `width`.
  /// Unless its terms are all zero, a result is so large that a product of two cannot underflow.
  void (*energies)(const T* from, const Offset* offsets, Index count, Index width, T scale, T* to);

  void (*row_norms)(const RowNorms<T>&);
  void (*measure_filters)(const FilterPanel<T>&);

  /// Replaces each of the values by its column's sum of squares, if that is larger.
  void (*max_with_squares)(const PointSquares<T>&, T* values);

  /// Lists the suspects, ordered by their vector of filters, and returns their number.
  Index (*check_tile)(const TileCheck<T>&);

  /// Lists the vectors with a lane in which neither |sum| nor the terms of the taps reach the
  /// required magnitude, and returns their number. The row starts at the offset `first`.
  Index (*check_row)(const RowCheck<T>&, Offset first, SuspectVector* suspects);

  /// Sets the sums of these vectors to zero wherever `nonzero` is zero, which resolves those
  /// suspects. Returns the number of vectors that are left.
  Index (*clear_zero_windows)(const T* nonzero, T* sums, SuspectVector* suspects, Index count);

  void (*sum_vectors)(const VectorSums<T>&);

  /// Computes deficits = factor * sqrt(squares) - |sums|, which is how far each sum falls short of
  /// its required magnitude. Returns whether any deficit is above zero or NaN.
  bool (*find_deficits)(const T* squares, T factor, const T* sums, T* deficits, Index width);

  /// Computes to += factor * from where the deficit is above zero or NaN. `to` may be `deficits`
  /// itself. Returns whether any deficit is above zero or NaN afterwards.
  bool (*add_where_deficient)(const T* deficits, const T* from, T factor, T* to, Index width);
};

}  // namespace faltung
