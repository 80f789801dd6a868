// Winograd's transforms along one axis or two, with the lanes along the channels. The rows
// for +p and -p differ only in the sign of their odd terms, so each pair shares its sums.
#pragma once

#include "kernels/simd.hpp"
#include "kernels/winograd_matrices.hpp"

namespace faltung::FALTUNG_ISA {

/// A sum whose coefficients the compiler knows, so that zeros and ones cost nothing.
template <class T>
struct KnownSum {
  Vector<T> value{};
  bool empty = true;

  FALTUNG_INLINE void add(double coefficient, Vector<T> x) {
    if (coefficient == 0) return;
    if (coefficient == 1 || coefficient == -1) {
      value = empty ? (coefficient > 0 ? x : -x) : (coefficient > 0 ? value + x : value - x);
    } else {
      const Vector<T> factor = splat(static_cast<T>(coefficient));
      value = empty ? x * factor : fma(x, factor, value);
    }
    empty = false;
  }
};

/// Calls transform(inputs, outputs) for each line.
template <int Inputs, int Outputs, class T, class Transform>
FALTUNG_INLINE void for_each_line(const Lines<T> lines, const Transform& transform) {
  constexpr AllLanes<T> all{};
  for (Index at = 0; at < lines.across.size; ++at) {
    for (Index lane = 0; lane < lines.width; lane += lanes<T>) {
      const T* from = lines.from + at * lines.across.from + lane;
      T* to = lines.to + at * lines.across.to + lane;
      Vector<T> x[Inputs];
      Vector<T> y[Outputs];
      FALTUNG_UNROLL for (int i = 0; i < Inputs; ++i) x[i] =
          in_register(all.load(from + i * lines.along.from));
      transform(x, y);
      FALTUNG_UNROLL for (int i = 0; i < Outputs; ++i) all.store(to + i * lines.along.to, y[i]);
    }
  }
}

/// Applies B^T, the input transform, to one line.
template <class T, int Points>
FALTUNG_INLINE void line_to_points(const Vector<T> (&x)[Points], Vector<T> (&y)[Points]) {
  static constexpr WinogradMatrices matrices(Points, 2);
  // This sums every other term of a row, from its leading 1 downwards.
  const auto terms = [&](int row, int highest) {
    KnownSum<T> sum;
    FALTUNG_UNROLL for (int i = highest; i >= 0; i -= 2) sum.add(matrices.input[row][i], x[i]);
    return sum.value;
  };
  y[0] = terms(0, Points - 2);
  FALTUNG_UNROLL for (int row = 1; row < Points - 1; row += 2) {
    const Vector<T> even = terms(row, Points - 2);
    const Vector<T> odd = terms(row, Points - 3);
    y[row] = even + odd;
    y[row + 1] = even - odd;
  }
  y[Points - 1] = terms(Points - 1, Points - 1);
}

/// Applies A^T, the output transform, to one line.
template <class T, int Points, int Outputs>
FALTUNG_INLINE void line_from_points(const Vector<T> (&x)[Points], Vector<T> (&y)[Outputs]) {
  static constexpr WinogradMatrices matrices(Points, Outputs);
  FALTUNG_UNROLL for (int row = 0; row < Outputs; ++row) {
    KnownSum<T> sum;
    sum.add(matrices.output[row][0], x[0]);
    sum.add(matrices.output[row][Points - 1], x[Points - 1]);
    FALTUNG_UNROLL for (int i = 1; i < Points - 1; i += 2) {
      sum.add(matrices.output[row][i], row % 2 == 0 ? x[i] + x[i + 1] : x[i] - x[i + 1]);
    }
    y[row] = sum.value;
  }
}

template <class T, int Points>
[[gnu::flatten]] void lines_to_points(const Lines<T>& lines) {
  for_each_line<Points, Points>(lines, [](const auto& x, auto& y) { line_to_points<T>(x, y); });
}

template <class T, int Points, int Outputs>
[[gnu::flatten]] void lines_from_points(const Lines<T>& lines) {
  for_each_line<Points, Outputs>(lines, [](const auto& x, auto& y) { line_from_points<T>(x, y); });
}

/// Applies B^T or A^T down the columns of a plane and then along its rows, one vector of channels
/// at a time. What lies between the two is in registers, or at constant offsets in the stack.
/// `Taps` is 1 for B^T, which keeps the length of a line.
template <class T, int Taps, int Rows, int Columns>
[[gnu::flatten]] void transform_plane_of(const TilePlane<T>& given) {
  using V = Vector<T>;
  constexpr int lost = Taps - 1;
  constexpr AllLanes<T> all{};
  const auto transform = [](const auto& x, auto& y) {
    if constexpr (Taps == 1) {
      line_to_points<T>(x, y);
    } else {
      line_from_points<T>(x, y);
    }
  };
  const TilePlane<T> p = given;
  for (Index lane = 0; lane < p.width; lane += lanes<T>) {
    V between[Rows - lost][Columns];
    const T* from = p.from + lane;
    FALTUNG_UNROLL for (int column = 0; column < Columns; ++column, from += p.columns.from) {
      // The addresses are hidden, or else GCC works out every one ahead, and spills them all.
      asm volatile("" : "+r"(from));
      V x[Rows], y[Rows - lost];
      FALTUNG_UNROLL for (int i = 0; i < Rows; ++i) x[i] =
          in_register(all.load(from + i * p.rows.from));
      transform(x, y);
      FALTUNG_UNROLL for (int i = 0; i < Rows - lost; ++i) between[i][column] = y[i];
    }
    T* to = p.to + lane;
    FALTUNG_UNROLL for (int row = 0; row < Rows - lost; ++row, to += p.rows.to) {
      asm volatile("" : "+r"(to));
      V y[Columns - lost];
      transform(between[row], y);
      FALTUNG_UNROLL for (int i = 0; i < Columns - lost; ++i)
          all.store(to + i * p.columns.to, y[i]);
    }
  }
}

/// It counts `Rows` and `Columns` down until they equal the plane's sizes.
template <class T, int Taps, int Rows = most_points, int Columns = most_points>
void transform_plane(const TilePlane<T>& p) {
  constexpr int fewest = Taps < 4 ? 4 : 6;
  if constexpr (Rows > fewest) {
    if (p.rows.size < Rows) return transform_plane<T, Taps, Rows - 2, Columns>(p);
  }
  if constexpr (Columns > fewest) {
    if (p.columns.size < Columns) return transform_plane<T, Taps, Rows, Columns - 2>(p);
  }
  transform_plane_of<T, Taps, Rows, Columns>(p);
}

template <class T>
void plane_from_points(const TilePlane<T>& p, int taps) {
  if (taps == 3) return transform_plane<T, 3>(p);
  if (taps == 4) return transform_plane<T, 4>(p);
  transform_plane<T, TilePlane<T>::most_taps>(p);
}

/// Applies A, which a weight gradient needs for the gradient of the outputs.
template <class T, int Points, int Outputs>
[[gnu::flatten]] void lines_of_outputs_to_points(const Lines<T>& lines) {
  static constexpr WinogradMatrices matrices(Points, Outputs);
  for_each_line<Outputs, Points>(lines, [](const auto& x, auto& y) {
    y[0] = x[0];
    FALTUNG_UNROLL for (int i = 1; i < Points - 1; i += 2) {
      KnownSum<T> sums[2];  // These sum the even and the odd powers.
      FALTUNG_UNROLL for (int row = 0; row < Outputs; ++row) sums[row % 2].add(
          matrices.output[row][i], x[row]);
      y[i] = sums[0].value + sums[1].value;
      y[i + 1] = sums[0].value - sums[1].value;
    }
    y[Points - 1] = x[Outputs - 1];
  });
}

/// Applies G to filters of `Rows` rows of taps, or of any number if that is 0.
template <class T, int Points, int Outputs, int Rows>
[[gnu::flatten]] void filter_row_to_points(const FilterRow<T>& given) {
  using V = Vector<T>;
  static constexpr WinogradMatrices matrices(Points, Outputs);
  constexpr int taps = Points - Outputs + 1;
  constexpr AllLanes<T> all{};
  const FilterRow<T> f = given;
  const int rows = Rows > 0 ? Rows : f.tap_rows;
  const T* from = f.filters;
  for (T *to = f.points.data, *end = to + f.vectors * lanes<T>; to < end; to += lanes<T>) {
    V w[taps];
    FALTUNG_UNROLL for (V& tap : w) {
      tap = all.load(from) * f.row_factors[0];
      from += lanes<T>;
    }
    for (int row = 1; row < rows; ++row) {
      FALTUNG_UNROLL for (V& tap : w) {
        tap = fma(all.load(from), splat(f.row_factors[row]), tap);
        from += lanes<T>;
      }
    }
    // This sums every other term of a row of G.
    const auto terms = [&](int point, int first) {
      KnownSum<T> sum;
      FALTUNG_UNROLL for (int at = first; at < taps; at += 2)
          sum.add(matrices.filter[point][at], w[at]);
      return sum.value;
    };
    all.store(to, terms(0, 0));
    FALTUNG_UNROLL for (int point = 1; point < Points - 1; point += 2) {
      const V even = terms(point, 0);
      const V odd = terms(point, 1);
      all.store(to + point * f.points.stride, even + odd);
      all.store(to + (point + 1) * f.points.stride, even - odd);
    }
    all.store(to + (Points - 1) * f.points.stride, w[taps - 1]);
  }
}

/// It counts `Outputs` down until that equals `outputs`. A square filter has an unrolled loop.
template <class T, int Points, int Outputs = Points - 1>
void filters_to_points_with(const FilterRow<T>& f, int outputs) {
  if constexpr (Outputs > 2) {
    if (outputs < Outputs) return filters_to_points_with<T, Points, Outputs - 1>(f, outputs);
  }
  constexpr int taps = Points - Outputs + 1;
  f.tap_rows == taps ? filter_row_to_points<T, Points, Outputs, taps>(f)
                     : filter_row_to_points<T, Points, Outputs, 0>(f);
}

template <class T>
void filters_to_points(const FilterRow<T>& f, int points, int outputs) {
  if (points == 4) return filters_to_points_with<T, 4>(f, outputs);
  if (points == 6) return filters_to_points_with<T, 6>(f, outputs);
  filters_to_points_with<T, 8>(f, outputs);
}

template <class T>
void to_points(const Lines<T>& lines, int points) {
  if (points == 4) return lines_to_points<T, 4>(lines);
  if (points == 6) return lines_to_points<T, 6>(lines);
  lines_to_points<T, 8>(lines);
}

/// Applies A^T or, if `ToPoints` is set, A. It counts `Outputs` down until that equals `outputs`.
template <class T, bool ToPoints, int Points, int Outputs = Points - 1>
void output_transform_with(const Lines<T>& lines, int outputs) {
  if constexpr (Outputs > 2) {
    if (outputs < Outputs)
      return output_transform_with<T, ToPoints, Points, Outputs - 1>(lines, outputs);
  }
  if constexpr (ToPoints) {
    lines_of_outputs_to_points<T, Points, Outputs>(lines);
  } else {
    lines_from_points<T, Points, Outputs>(lines);
  }
}

template <class T, bool ToPoints>
void output_transform(const Lines<T>& lines, int points, int outputs) {
  if (points == 4) return output_transform_with<T, ToPoints, 4>(lines, outputs);
  if (points == 6) return output_transform_with<T, ToPoints, 6>(lines, outputs);
  output_transform_with<T, ToPoints, 8>(lines, outputs);
}

}  // namespace faltung::FALTUNG_ISA
