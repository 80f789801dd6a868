// The one generator of Winograd's matrices. With n points, m outputs and r = n - m + 1 taps,
//
//   y = A^T [(G w) . (B^T x)]
//
// is the correlation of n inputs x with the taps w. It is the transpose of multiplying two
// polynomials by evaluating them at the points, and interpolating. The points are 0, pairs +p and
// -p, and infinity, in that order. B^T depends on n alone.
//
// The kernels use all of this only while they are compiled.
#pragma once

#include "kernels/kernel_set.hpp"

namespace faltung {

struct WinogradMatrices {
  using Matrix = double[most_points][most_points];

  Matrix input{};   ///< B^T: points x inputs.
  Matrix filter{};  ///< G: points x taps.
  Matrix output{};  ///< A^T: outputs x points.

  constexpr WinogradMatrices(int points, int outputs) {
    const int finite = points - 1;
    const int taps = points - outputs + 1;
    for (int row = 0; row < points; ++row) {
      // The row of B^T holds the polynomial that vanishes at all other finite points, and `scale`
      // is its value at this point.
      input[row][0] = 1;
      double scale = 1;
      for (int other = 0; other < finite; ++other) {
        if (other == row) continue;
        const double root = point(points, other);
        for (int power = finite; power >= 0; --power) {
          input[row][power] = (power > 0 ? input[row][power - 1] : 0) - root * input[row][power];
        }
        if (row < finite) scale *= point(points, row) - root;
      }
      if (row == finite) break;
      double power = 1;
      for (int at = 0; at < points; ++at, power *= point(points, row)) {
        if (at < taps) filter[row][at] = power / scale;
        if (at < outputs) output[at][row] = power;
      }
    }
    filter[finite][taps - 1] = output[outputs - 1][finite] = 1;
  }

  /// Returns the squared error of one output, in units of the squared rounding error of one
  /// product, if the inputs and the taps are random noise.
  constexpr double noise_gain(int row) const {
    double gain = 0;
    for (int point = 0; point < most_points; ++point) {
      double taps = 0;
      double inputs = 0;
      for (int at = 0; at < most_points; ++at) {
        taps += filter[point][at] * filter[point][at];
        inputs += input[point][at] * input[point][at];
      }
      gain += output[row][point] * output[row][point] * taps * inputs;
    }
    return gain;
  }

 private:
  /// Returns one of the finite points. Those near 1 in size, with their inverses, err least. They
  /// have few bits, so that B^T and A^T are exact in float32.
  static constexpr double point(int points, int index) {
    constexpr double positive[][3] = {{1}, {0.625, 1.5}, {0.5, 1, 2}};
    if (index == 0) return 0;
    const double size = positive[points / 2 - 2][(index - 1) / 2];
    return index % 2 == 1 ? size : -size;
  }
};

}  // namespace faltung
