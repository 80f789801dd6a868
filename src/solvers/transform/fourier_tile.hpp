// The FFT of a whole tile. The kernels transform down the columns of a matrix, with the lanes along
// its rows, so a tile is transposed between its two innermost axes. The frequencies come out in a
// permuted order, which does not matter to an element-wise product.
#pragma once

#include <bit>
#include <cmath>
#include <memory>
#include <numbers>
#include <vector>

#include "runtime/lock.hpp"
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
      : FourierTile(kernels, {tiling.lengths[0], tiling.rows, tiling.columns}, tiling.folded) {}

  /// Makes the transform of a single axis, whose length is a power of two from 256 on.
  FourierTile(const Kernels<T>& kernels, Index length)
      : FourierTile(kernels, {1, folded_rows(length), length / folded_rows(length)}, true) {}

  /// Transforms `tile` into `spectrum`, and destroys `tile`.
  void forward(Split<T> tile, Split<T> spectrum) const {
    each_plane(kernels_.transforms.forward, tile, rows_, columns_, *row_roots_);
    if (twiddles_) twiddle(tile);
    transpose(tile, spectrum, rows_, columns_);
    each_plane(kernels_.transforms.forward, spectrum, columns_, rows_, *column_roots_);
    kernels_.transforms.forward({spectrum, planes_, area(), area(), plane_roots_->view()});
  }

  /// Transforms `spectrum` into `tile`, and destroys `spectrum`. The result is not normalized: it
  /// is too large by a factor of the tile's size.
  void backward(Split<T> spectrum, Split<T> tile) const {
    kernels_.transforms.backward({spectrum, planes_, area(), area(), plane_roots_->view()});
    each_plane(kernels_.transforms.backward, spectrum, columns_, rows_, *column_roots_);
    transpose(spectrum, tile, columns_, rows_);
    // To exchange the real and imaginary parts before and after a product conjugates the other
    // factor.
    if (twiddles_) twiddle({tile.im, tile.re});
    each_plane(kernels_.transforms.backward, tile, rows_, columns_, *row_roots_);
  }

 private:
  FourierTile(const Kernels<T>& kernels, const Extent& sides, bool folded)
      : kernels_(kernels),
        planes_(sides[0]),
        rows_(sides[1]),
        columns_(sides[2]),
        plane_roots_(roots_of(planes_)),
        row_roots_(roots_of(rows_)),
        column_roots_(roots_of(columns_)),
        twiddles_(folded ? twiddles_of(rows_, columns_) : nullptr) {}

  struct Table {
    std::vector<T> re;
    std::vector<T> im;

    Split<const T> view() const { return {re.data(), im.data()}; }
  };

  using TablePtr = std::shared_ptr<const Table>;

  /// The tables of one kind that some plan holds, indexed by the logarithm of their size. Plans
  /// share them, because computing one can take longer than the call.
  using TableCache = std::array<std::weak_ptr<const Table>, 64>;

  /// Returns the table of exp(-2 pi i turns(j)) for j below `count`. Each type of `turns` has a
  /// cache of its own.
  template <class Turns>
  static TablePtr table(Index count, const Turns& turns) {
    // The cache is never destroyed, since calls may outlast main().
    static TableCache* cache = nullptr;
    const auto entry = [&]() -> std::weak_ptr<const Table>& {
      if (cache == nullptr) cache = new TableCache;
      return (*cache)[std::bit_width<std::uint64_t>(count)];
    };
    if (const auto lock = lock_shared_state(); TablePtr known = entry().lock()) return known;
    const auto made = std::make_shared<Table>();
    for (Index at = 0; at < count; ++at) {
      const double angle = -2 * std::numbers::pi * turns(at);
      made->re.push_back(static_cast<T>(std::cos(angle)));
      made->im.push_back(static_cast<T>(std::sin(angle)));
    }
    const auto lock = lock_shared_state();
    entry() = made;
    return made;
  }

  static TablePtr roots_of(Index length) {
    return table(length / 2, [&](Index at) { return real(at) / real(length); });
  }

  /// Returns the twiddle factors between the two steps of Cooley and Tukey's algorithm, by which a
  /// folded axis is transformed. Its length decides `rows`, so the length is enough as a key.
  static TablePtr twiddles_of(Index rows, Index columns) {
    return table(rows * columns, [&](Index at) {
      return real(reversed(at / columns, rows) * (at % columns)) / real(rows * columns);
    });
  }

  /// Returns the bit-reversed index in a transform of this length.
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
    kernels_.transforms.multiply_complex(as_const(data), twiddles_->view(), data, area(), false);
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
  TablePtr plane_roots_;
  TablePtr row_roots_;
  TablePtr column_roots_;
  TablePtr twiddles_;
};

}  // namespace faltung
