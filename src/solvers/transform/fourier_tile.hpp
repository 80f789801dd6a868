// The Fourier transform of a whole tile, from transforms down columns. Its frequencies come out in
// an order of their own, which an element-wise product does not mind.
#pragma once

#include <cmath>
#include <numbers>
#include <vector>

#include "solvers/transform/fft_tiling.hpp"

namespace faltung {

template <class T>
Split<const T> as_const(Split<T> z) {
  return {z.re, z.im};
}

template <class T>
class FourierTile {
 public:
  FourierTile(const Kernels<T>& kernels, const FftTiling& tiling)
      : kernels_(kernels),
        planes_(tiling.lengths[0]),
        rows_(tiling.rows),
        columns_(tiling.columns),
        plane_roots_(roots_of(planes_)),
        row_roots_(roots_of(rows_)),
        column_roots_(roots_of(columns_)) {
    if (!tiling.folded) return;
    // The folded axis is transformed in Cooley and Tukey's two steps, with these factors between.
    twiddles_ = table(rows_ * columns_, [&](Index at) {
      return real(reversed(at / columns_, rows_) * (at % columns_)) / real(rows_ * columns_);
    });
  }

  /// Overwrites `tile`.
  void forward(Split<T> tile, Split<T> spectrum) const {
    each_plane(kernels_.transforms.forward, tile, rows_, columns_, row_roots_);
    if (!twiddles_.re.empty()) twiddle(tile);
    transpose(tile, spectrum, rows_, columns_);
    each_plane(kernels_.transforms.forward, spectrum, columns_, rows_, column_roots_);
    kernels_.transforms.forward({spectrum, planes_, area(), area(), plane_roots_.view()});
  }

  /// Overwrites `spectrum`. The result is too large by the tile's size.
  void backward(Split<T> spectrum, Split<T> tile) const {
    kernels_.transforms.backward({spectrum, planes_, area(), area(), plane_roots_.view()});
    each_plane(kernels_.transforms.backward, spectrum, columns_, rows_, column_roots_);
    transpose(spectrum, tile, columns_, rows_);
    // Exchanging the parts before and after a product conjugates the other factor.
    if (!twiddles_.re.empty()) twiddle({tile.im, tile.re});
    each_plane(kernels_.transforms.backward, tile, rows_, columns_, row_roots_);
  }

 private:
  struct Table {
    std::vector<T> re;
    std::vector<T> im;

    Split<const T> view() const { return {re.data(), im.data()}; }
  };

  /// exp(-2 pi i turns(j)).
  template <class Turns>
  static Table table(Index count, const Turns& turns) {
    Table made;
    for (Index at = 0; at < count; ++at) {
      const double angle = -2 * std::numbers::pi * turns(at);
      made.re.push_back(static_cast<T>(std::cos(angle)));
      made.im.push_back(static_cast<T>(std::sin(angle)));
    }
    return made;
  }

  static Table roots_of(Index length) {
    return table(length / 2, [&](Index at) { return real(at) / real(length); });
  }

  static Index reversed(Index bits, Index length) {
    Index result = 0;
    for (; length > 1; length /= 2, bits /= 2) result = 2 * result + bits % 2;
    return result;
  }

  Index area() const { return rows_ * columns_; }

  void each_plane(void (*transform)(const Columns<T>&), Split<T> data, Index height, Index width,
                  const Table& roots) const {
    for (Index at = 0; at < planes_ * area(); at += area()) {
      transform({{data.re + at, data.im + at}, height, width, width, roots.view()});
    }
  }

  void twiddle(Split<T> data) const {
    kernels_.transforms.multiply_complex(as_const(data), twiddles_.view(), data, area(), false);
  }

  void transpose(Split<T> from, Split<T> to, Index height, Index width) const {
    copy(kernels_, from.re, to.re,
         {{2, from.im - from.re, to.im - to.re},
          {planes_, area(), area()},
          {height, width, 1},
          {width, 1, height}});
  }

  const Kernels<T>& kernels_;
  Index planes_;
  Index rows_;
  Index columns_;
  Table plane_roots_;
  Table row_roots_;
  Table column_roots_;
  Table twiddles_;
};

}  // namespace faltung
