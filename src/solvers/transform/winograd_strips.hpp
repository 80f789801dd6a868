// The products of a Winograd convolution with paired sums. The paired kernel reads only what it has
// balanced itself, so the transformed tiles are packed into a strip for each chunk and point.
#pragma once

#include "solvers/transform/winograd_grid.hpp"

namespace faltung {

template <class T>
class WinogradStrips {
 public:
  /// The tiling must outlive the object.
  WinogradStrips(const WinogradTiling& tiling, const Kernels<T>& kernels)
      : t_(tiling), kernel_(*kernels.packed[static_cast<int>(Summation::paired)]) {}

  const PackedKernel<T>& kernel() const { return kernel_; }

  /// Packs some `tiles`, whose points are in `batch`. They hold these `values`, which are whole
  /// chunks.
  void pack(const T* batch, Range tiles, Range values, T* strips) const {
    for (Index done = 0; done < values.size; done += t_.depth.size) {
      const Index number = (values.first + done) / t_.depth.size;
      const Index terms = t_.depth[number].size;
      T* strip = strips + number * t_.points * t_.strip_size;
      for (Index point = 0; point < t_.points; ++point, strip += t_.strip_size) {
        kernel_.pack_rows(
            {{batch + point * t_.input_point_stride + done, t_.input_row_stride},
             strip + t_.notes_size + tiles.first * round_up(terms, t_.kernel.group_terms),
             reinterpret_cast<TileNotes<T>*>(strip) + tiles.first / TileNotes<T>::rows,
             tiles.size,
             terms});
      }
    }
  }

  /// Forms the products of one chunk at all points. `all` gives their sizes, the weights and the
  /// result, as it would to a micro-kernel.
  void multiply(const T* strips, Index chunk, const Product<T>& all) const {
    const Index panel_size = t_.panel_size(all.depth);
    StripProduct<T> product;
    product.rows = all.rows;
    product.depth = all.depth;
    product.accumulate = all.accumulate;
    const T* strip = strips + chunk * t_.points * t_.strip_size;
    for (Index point = 0; point < t_.points; ++point, strip += t_.strip_size) {
      product.notes = reinterpret_cast<const TileNotes<T>*>(strip);
      product.strip = strip + t_.notes_size;
      product.panel = all.b.data + point * all.repeat.b;
      for (Index out = 0; out < all.columns; out += t_.panel, product.panel += panel_size) {
        product.columns = std::min(t_.panel, all.columns - out);
        product.c = {all.c.data + point * all.repeat.c + out, all.c.stride};
        product.next = {product.panel + panel_size, 1, panel_size * Index{sizeof(T)}};
        kernel_.multiply(product);
      }
    }
  }

 private:
  const WinogradTiling& t_;
  const PackedKernel<T>& kernel_;
};

}  // namespace faltung
