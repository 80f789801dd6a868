// Depthwise convolution with the lanes along a row of pixels. A tile is one vector of several rows
// of the output; each input vector is loaded once for all of the rows that it meets.
#pragma once

#include "kernels/copy_loops.hpp"
#include "kernels/post_ops.hpp"

namespace faltung::FALTUNG_ISA {

template <class Stored, class T = SumType<Stored>>
class PlaneFilter {
 public:
  using V = Vector<T>;
  static constexpr int height = PlaneRun<T>::tile_rows;

  /// The taps of a column are taken so many at a time, which leaves registers for the sums.
  static constexpr int most_run = 5;

  explicit PlaneFilter(const PlaneRun<T>& run)
      : r_(run), patch_row_(run.columns.stride * run.pitch) {
    for (Index tap = 0; tap < r_.columns.kernel; ++tap) {
      const Index shift = tap * r_.columns.dilation - r_.columns.pad;
      offsets_[tap] =
          r_.lead + (r_.columns.stride == 1 ? shift : (shift & 1) * r_.pitch + (shift >> 1));
    }
  }

  template <int Stride>
  void run() {
    const Index tiles = (r_.row_count + height - 1) / height;
    const Index size = ((tiles * height - 1) * Stride + r_.rows.kernel) * patch_row_;
    for (Index at = 0; at < size; at += lanes<T>) AllLanes<T>{}.store(r_.patch + at, V{});
    for (Index plane = 0; plane < r_.planes; ++plane) {
      copy_band(static_cast<const Stored*>(r_.input) + plane * r_.input_plane);
      for (Index filter = 0; filter < r_.filters; ++filter) {
        read_weights(static_cast<const Stored*>(r_.weights) + plane * r_.weight_plane +
                     filter * r_.weight_filter);
        filter_band<Stride>(plane * r_.filters + filter);
      }
    }
  }

 private:
  /// Copies the rows of the band that are not padding. The patch's other elements stay 0.
  [[gnu::noinline, gnu::flatten]] void copy_band(const Stored* plane) const {
    const Index top = r_.first_row * r_.rows.stride - r_.rows.pad;
    const Index end =
        min(r_.rows.input, top + (r_.row_count - 1) * r_.rows.stride + r_.rows.kernel);
    const Index width = r_.columns.input;
    const Index next_plane = r_.input_plane;
    for (Index row = top < 0 ? 0 : top; row < end; ++row) {
      const Stored* const from = plane + row * r_.input_row;
      T* const to = r_.patch + (row - top) * patch_row_ + r_.lead;
      if (r_.columns.stride == 1) {
        for_each_vector<T>(width, [&](Index at, auto part) {
          __builtin_prefetch(from + next_plane + at, 0, 2);
          AllLanes<T>{}.store(to + at, load(from + at, part));
        });
        continue;
      }
      for (Index at = 0; 2 * at < width; at += lanes<T>) {
        __builtin_prefetch(from + next_plane + 2 * at, 0, 2);
        const V low = load_every<1>(from + 2 * at, width - 2 * at);
        const V high = load_every<1>(from + 2 * at + lanes<T>, width - 2 * at - lanes<T>);
        AllLanes<T>{}.store(to + at, every_other<0>(low, high));
        AllLanes<T>{}.store(to + r_.pitch + at, every_other<1>(low, high));
      }
    }
  }

  /// Orders a filter's taps by column.
  void read_weights(const Stored* filter) {
    T* to = weights_;
    for (Index column = 0; column < r_.columns.kernel; ++column) {
      for (Index row = 0; row < r_.rows.kernel; ++row)
        *to++ = load_one(filter + row * r_.weight_taps.row + column * r_.weight_taps.column);
    }
  }

  template <int Stride, int Taps = most_run>
  FALTUNG_INLINE void add_run(V (&sums)[height], const T* from, const T* weights,
                              Index taps) const {
    if constexpr (Taps > 1) {
      if (taps < Taps) return add_run<Stride, Taps - 1>(sums, from, weights, taps);
    }
    V w[Taps];
    FALTUNG_UNROLL for (int tap = 0; tap < Taps; ++tap) w[tap] = splat(weights[tap]);
    FALTUNG_UNROLL for (int at = 0; at < (height - 1) * Stride + Taps; ++at, from += patch_row_) {
      // This makes GCC step one address register, rather than hold an offset for each input.
      asm("" : "+r"(from));
      if (at % Stride >= Taps) continue;
      const V x = in_register(AllLanes<T>{}.load(from));
      FALTUNG_UNROLL for (int tap = at % Stride; tap < Taps; tap += Stride) {
        const int row = (at - tap) / Stride;
        if (at >= tap && row < height) sums[row] = add_product(sums[row], x, w[tap]);
      }
    }
  }

  template <int Stride>
  [[gnu::noinline, gnu::flatten]] void filter_band(Index plane) const {
    const PostOps<T>& ops = r_.post_ops;
    const V bias = ops.bias != nullptr ? splat(ops.bias[plane * ops.strides.row]) : V{};
    const Rectifier<T> rectify(ops.activation.kind);
    const Index width = r_.columns.output;
    const Index step = r_.output_row;
    const Index taps = r_.rows.kernel;
    Stored* const first =
        static_cast<Stored*>(r_.output) + plane * r_.output_plane + r_.first_row * step;
    for (Index row = 0; row < r_.row_count; row += height) {
      const Index rows = r_.row_count - row;
      for (Index next = 0; next < width; next += lanes<T>) {
        // The last vector moves back until it is whole, if it can.
        const Index at = width < lanes<T> ? 0 : min(next, width - lanes<T>);
        const T* const corner = r_.patch + row * Stride * patch_row_ + at;
        V sums[height];
        FALTUNG_UNROLL for (V& sum : sums) sum = bias;
        for (Index column = 0; column < r_.columns.kernel; ++column) {
          for (Index tap = 0; tap < taps; tap += most_run) {
            add_run<Stride>(sums, corner + offsets_[column] + tap * patch_row_,
                            weights_ + column * taps + tap, taps - tap);
          }
        }
        const auto store_all = [&](auto part) {
          Stored* to = first + row * step + at;
          FALTUNG_UNROLL for (int r = 0; r < height; ++r, to += step) {
            if (r < rows) store(to, rectify(sums[r]), part);
          }
        };
        width < lanes<T> ? store_all(FirstLanes<T>(static_cast<int>(width)))
                         : store_all(AllLanes<T>{});
      }
    }
    if constexpr (std::is_same_v<Stored, T>) {
      if (!fits_in_registers(ops.activation))
        activate<T>(ops.activation, {first, step}, r_.row_count, width);
    }
  }

  PlaneRun<T> r_;
  Index patch_row_;
  Index offsets_[PlaneRun<T>::most_taps];  ///< They lead to the first input of each column of taps.
  T weights_[PlaneRun<T>::most_taps];
};

template <class Stored>
void filter_planes(const PlaneRun<SumType<Stored>>& run) {
  PlaneFilter<Stored> filter(run);
  run.rows.stride == 1 ? filter.template run<1>() : filter.template run<2>();
}

}  // namespace faltung::FALTUNG_ISA
