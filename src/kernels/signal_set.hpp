// The kernels of filters and streams, and their arguments.
#pragma once

#include "kernels/kernel_set.hpp"

namespace faltung {

/// Taps that lie one below the other. The rows of a tile share the inputs that these taps meet, so
/// each input is loaded once for the whole column.
struct TapColumn {
  Index offset;  ///< The offset from an output's own position to the input of the first tap.
  int count;
};

/// A filter as a list of columns, whose weights follow each other in one array.
template <class T>
struct TapList {
  const TapColumn* columns = nullptr;
  Index count = 0;
  const T* weights = nullptr;
};

/// One term of a sum whose order is given: weight * (x[first] + sign * x[second]). If the sign is
/// 0, x[second] is not read.
template <class T>
struct OrderedTerm {
  Index first;
  Index second;
  int sign;
  T weight;
};

/// The strided copies between the caller's arrays and scratch of type T, in the order of DType.
/// They take their innermost axis first, and have none for the halves.
struct Conversions {
  static constexpr int types = static_cast<int>(DType::boolean) + 1;

  Copy widen[types];

  /// To an integer type, this truncates towards 0 and then wraps around. NaN becomes 0.
  Copy narrow[types];
};

/// The kernels for sums of type T. An std::int64_t wraps around, and has only the last three.
template <class T>
struct SignalKernels {
  Index lanes;
  int tallest_column;  ///< A TapColumn may have up to so many taps.

  /// Filters rows x width outputs. The taps of a column lie a row of the source apart.
  void (*filter_rows)(const TapList<T>&, Rows<const T> from, Rows<T> to, Index rows, Index width);

  /// Filters one run of outputs. The taps of a column lie a vector apart.
  void (*filter_line)(const TapList<T>&, const T* from, T* to, Index width);

  /// Filters one run of outputs term by term, and rounds each product and each sum.
  void (*filter_in_order)(const OrderedTerm<T>* terms, Index count, const T* from, T* to,
                          Index width);

  void (*divide)(T* values, Index count, T divisor);
  Conversions conversions;
};

struct SignalSet {
  SignalKernels<float> f32;
  SignalKernels<double> f64;
  SignalKernels<std::int64_t> i64;

  /// Forms a product with at most a vector of columns, which does not accumulate or repeat. A has
  /// tables, in which each even term is followed by its neighbour. B holds those two terms side by
  /// side for each column, so element (k, j) is at (k - k % 2) * b.depth + 2 * j + k % 2.
  void (*multiply_narrow)(const Product<float>&);
};

}  // namespace faltung
