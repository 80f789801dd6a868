// What the checks of a transform may ask of the kernels. Like kernel_set.hpp, it is plain data.
#pragma once

#include "kernels/kernel_set.hpp"

namespace faltung {

/// Some of the terms of one output: a box of the input times a box of the weights, both of the
/// stored type. Along each axis, `from` is the input's stride and `to` the weights'.
struct TermBox {
  static constexpr int rank = 5;

  const void* input;
  const void* weight;
  CopyAxis axes[rank];  ///< The innermost is the last.
};

/// The terms that have been added so far.
struct Subtotal {
  double sum = 0;
  double magnitude = 0;  ///< The sum of their absolute values.
  Index terms = 0;
};

template <class T>
struct Magnitudes {
  T largest;
  T sum;
};

/// For each of `count` rows of x: l1 = the sum of lower * |x|, and squares = that of (upper * x)^2.
template <class T>
struct RowNorms {
  Rows<const T> x;
  Index count;
  Index width;
  const T* lower;
  const T* upper;
  T* l1;
  T* squares;
  bool adds;
};

enum Finding : std::uint8_t {
  squared_weights,     ///< The sum of v^2,
  squared_shortfalls,  ///< that of max(threshold - |v|, 0)^2,
  alike_weights,       ///< that of v^2 over the channels that are nearly multiples of the first,
  largest_channel,     ///< and the largest sum of |v| over one channel.
  finding_count
};

/// Weights w of a panel of filters, with a row for each tap that holds the panel for each channel.
/// With v = w * channel_scale * filter_scale, each filter adds to the rows of `to` that Finding
/// names.
template <class T>
struct FilterSurvey {
  Rows<const T> weights;
  Index taps;
  Index channels;
  Index panel;
  const T* channel_scales;
  const T* thresholds;  ///< Of each channel.
  const T* filter_scales;
  Rows<T> to;
};

/// For each column, the sum over the points of weight * (scale * value)^2.
template <class T>
struct PointSquares {
  Rows<const T> values;
  const T* weights;
  Index points;
  const T* scales;  ///< Of each column.
  Index scale_step;
  Index width;  ///< A multiple of the lanes.
};

/// One output of a tile, and the input under it.
template <class T>
struct WindowNorms {
  const T* gains;  ///< Of the squared error, from each point to this output.
  Offset place;    ///< Of its sums.
  T growth;        ///< Of the error, if the points' errors are those of noise.
  T l1;
  T squares;
};

/// An output whose magnitude has yet to be shown.
template <class T>
struct Doubt {
  std::int16_t window;
  std::int16_t column;
  T need;
};

/// One Winograd tile, for `width` filters. See solvers/transform/winograd_check.hpp.
template <class T>
struct TileCheck {
  PointSquares<T> products;
  const T* shortfalls;
  const T* spreads;
  const T* factors;  ///< From the size of the products to the magnitude that an output needs.
  Index width;
  T rms;       ///< Of the windows' Euclidean norms, or more.
  T margin;    ///< From a need to what |sum| must reach.
  T faintest;  ///< The least l1 / growth of the windows,
  T sparsest;  ///< and their largest ratio of the Euclidean norm to l1.
  const T* sums;
  const WindowNorms<T>* windows;
  Index window_count;
  T* needs;  ///< Gets the most that each filter's outputs need, before their growth.
  Doubt<T>* doubts;
};

/// A row of an FFT tile's outputs, and the input under them. Both are read in whole vectors.
template <class T>
struct RowCheck {
  const T* sums;
  const T* input;
  Index width;
  T need;
  const T* weights;      ///< The absolute values of some taps, in fours,
  const Offset* places;  ///< and where they meet the input.
  Index taps;
};

/// A vector of a row's outputs.
struct DoubtfulVector {
  Offset place;
  std::uint32_t lanes;  ///< A bit for each that is in doubt.
};

/// For each vector: sums = the sum of weights[tap] * input[places[tap]], plus sums if `adds`. Both
/// arrays are read at the vector's place, and in all of its lanes.
template <class T>
struct VectorSums {
  const DoubtfulVector* vectors;
  Index count;
  const T* input;
  const T* weights;
  const Offset* places;
  Index taps;
  T* sums;
  bool adds;
};

template <class T>
struct CheckKernels {
  /// Stops, and returns false, once the magnitude is `enough`.
  bool (*add_terms)(const TermBox&, double enough, Subtotal& subtotal);

  /// Of the stored type. What is not finite counts as an integer.
  bool (*are_integers)(const void* values, Index count, Index step);

  void (*round)(T* values, Index count);
  void (*make_absolute)(T* values, Index count);
  Magnitudes<T> (*magnitudes)(const T* values, Index count);

  /// values[i] += values[i + step] + ..., for `terms` in all.
  void (*add_shifted)(T* values, Index count, Index step, Index terms);

  /// The sum of the squares of `scale` times the values at some places, for each of `width`
  /// neighbours. Unless they are all zero, it is so large that a product of two cannot underflow.
  void (*energies)(const T* from, const Offset* places, Index count, Index width, T scale, T* to);

  void (*row_norms)(const RowNorms<T>&);
  void (*survey_filters)(const FilterSurvey<T>&);

  /// values = max(the squares, values).
  void (*raise_to_squares)(const PointSquares<T>&, T* values);

  /// Returns the number of doubts, which come in the order of their vectors.
  Index (*check_tile)(const TileCheck<T>&);

  /// Lists the vectors in which neither |sum| nor the terms of the taps reach the need. The row
  /// starts at the place `first`. Returns their number.
  Index (*check_row)(const RowCheck<T>&, Offset first, DoubtfulVector* doubts);

  /// Writes zero for the doubts at which `presence` is zero. Returns the number of vectors left.
  Index (*clear_dark)(const T* presence, T* sums, DoubtfulVector* doubts, Index count);

  void (*sum_vectors)(const VectorSums<T>&);

  /// lacks = factor * sqrt(squares) - |sums|. Returns whether any is above zero or NaN.
  bool (*find_lacks)(const T* squares, T factor, const T* sums, T* lacks, Index width);

  /// Where `lacks` is above zero or NaN, to += factor * from. Returns whether any then still is.
  bool (*add_where_lacking)(const T* lacks, const T* from, T factor, T* to, Index width);
};

}  // namespace faltung
