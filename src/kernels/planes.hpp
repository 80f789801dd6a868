// Depthwise convolution with the lanes along a row of pixels. A tile is one vector of several rows
// of the output; each input vector is loaded once for all of the rows that it meets.
#pragma once

#include "kernels/plane_patches.hpp"
#include "kernels/post_ops.hpp"

namespace faltung::FALTUNG_ISA {

template <class Stored, class T = SumType<Stored>>
class PlaneFilter {
 public:
  using V = Vector<T>;
  static constexpr int height = PlaneRun<T>::tile_rows;

  /// The taps of a column are taken so many at a time, which leaves registers for the sums.
  static constexpr int most_run = 5;

  explicit PlaneFilter(const PlaneRun<T>& run) : r_(run), patches_(r_), patch_row_(patches_.row()) {
    for (Index tap = 0; tap < r_.columns.kernel; ++tap) offsets_[tap] = patches_.offset_of(tap);
    if (r_.column_spread.stride == 1) {
      list_taps({0, r_.rows.kernel, 0}, 1, {0, r_.columns.kernel, 0}, 1);
      return;
    }
    for (Index phase = 0; phase < r_.row_spread.stride; ++phase) {
      for (const PlanePhase& columns : r_.column_spread.phases)
        list_taps(r_.row_spread.phases[phase], -r_.row_spread.stride, columns, -2);
    }
  }

  void run() {
    const auto form = r_.column_spread.stride > 1 ? &PlaneFilter::spread_band
                      : r_.rows.stride > 1        ? &PlaneFilter::filter_band<2>
                                                  : &PlaneFilter::filter_band<1>;
    patches_.for_each([&](Index plane, const T* patch) {
      for (Index filter = 0; filter < r_.filters; ++filter) {
        const Stored* const given = static_cast<const Stored*>(r_.weights) +
                                    plane * r_.weight_plane + filter * r_.weight_filter;
        for (Index tap = 0; tap < taps_; ++tap) weights_[tap] = load_one(given + sources_[tap]);
        (this->*form)(patch, plane * r_.filters + filter);
      }
    });
  }

 private:
  /// Lists some taps by column, in the order in which add_taps() takes them.
  void list_taps(const PlanePhase& rows, Index row_step, const PlanePhase& columns,
                 Index column_step) {
    for (Index column = 0; column < columns.taps; ++column) {
      for (Index row = 0; row < rows.taps; ++row) {
        sources_[taps_++] = (rows.tap + row * row_step) * r_.weight_taps.row +
                            (columns.tap + column * column_step) * r_.weight_taps.column;
      }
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

  /// Forms a tile's sums, from the bias and these taps.
  template <int Stride>
  FALTUNG_INLINE void add_taps(V (&sums)[height], V bias, const T* corner, const T* weights,
                               const PlanePhase& rows, const PlanePhase& columns) const {
    FALTUNG_UNROLL for (V& sum : sums) sum = bias;
    for (Index column = 0; column < columns.taps; ++column, weights += rows.taps) {
      const T* const top = corner + offsets_[columns.first + column] + rows.first * patch_row_;
      for (Index tap = 0; tap < rows.taps; tap += most_run)
        add_run<Stride>(sums, top + tap * patch_row_, weights + tap, rows.taps - tap);
    }
  }

  /// Calls visit(row, column, corner in the patch) for each tile of the band. The last vector of a
  /// row moves back until it is whole, if it can.
  template <int Stride, class Visit>
  FALTUNG_INLINE void for_each_tile(const T* patch, const Visit& visit) const {
    const Index width = r_.columns.output;
    for (Index row = 0; row < r_.row_count; row += height) {
      for (Index next = 0; next < width; next += lanes<T>) {
        const Index at = width < lanes<T> ? 0 : min(next, width - lanes<T>);
        visit(row, at, patch + row * Stride * patch_row_ + at);
      }
    }
  }

  V bias_of(Index plane) const {
    const PostOps<T>& ops = r_.post_ops;
    return ops.bias != nullptr ? splat(ops.bias[plane * ops.strides.row]) : V{};
  }

  /// Applies an activation that the tiles have not, to some rows that were just stored.
  void activate_rows(Stored* first, Index rows, Index width) const {
    if constexpr (std::is_same_v<Stored, T>) {
      if (!fits_in_registers(r_.post_ops.activation))
        activate<T>(r_.post_ops.activation, {first, r_.output_row}, rows, width);
    }
  }

  template <int Stride>
  [[gnu::noinline, gnu::flatten]] void filter_band(const T* patch, Index plane) const {
    const V bias = bias_of(plane);
    const Rectifier<T> rectify(r_.post_ops.activation.kind);
    const Index width = r_.columns.output;
    const Index step = r_.output_row;
    const FirstLanes<T> narrow(static_cast<int>(min(width, lanes<T>)));
    Stored* const first =
        static_cast<Stored*>(r_.output) + plane * r_.output_plane + r_.first_row * step;
    // A short row is stored as a whole vector too, if the band's next rows overwrite the surplus.
    const bool is_wide = width >= lanes<T>;
    const Index room = r_.row_count * width - lanes<T>;
    for_each_tile<Stride>(patch, [&](Index row, Index at, const T* corner) {
      V sums[height];
      add_taps<Stride>(sums, bias, corner, weights_, {0, r_.rows.kernel}, {0, r_.columns.kernel});
      const Index rows = r_.row_count - row;
      Stored* to = first + row * step + at;
      FALTUNG_UNROLL for (int r = 0; r < height; ++r, to += step) {
        if (r >= rows) continue;
        is_wide || (step == width && to - first <= room)
            ? store(to, rectify(sums[r]), AllLanes<T>{})
            : store(to, rectify(sums[r]), narrow);
      }
    });
    activate_rows(first, r_.row_count, width);
  }

  /// Forms the even and the odd columns of a transposed convolution, and interleaves them.
  [[gnu::noinline, gnu::flatten]] void spread_band(const T* patch, Index plane) const {
    const V bias = bias_of(plane);
    const Rectifier<T> rectify(r_.post_ops.activation.kind);
    const PlaneSpread& down = r_.row_spread;
    const PlanePhase& even = r_.column_spread.phases[0];
    const PlanePhase& odd = r_.column_spread.phases[1];
    const Index width = r_.column_spread.output;
    const Index step = r_.output_row;
    const Index rows = min(r_.row_count * down.stride, down.output - r_.first_row * down.stride);
    Stored* const first = static_cast<Stored*>(r_.output) + plane * r_.output_plane +
                          r_.first_row * down.stride * step;
    for_each_tile<1>(patch, [&](Index row, Index at, const T* corner) {
      const Index count = min(2 * lanes<T>, width - 2 * at);
      const FirstLanes<T> last(static_cast<int>(count > lanes<T> ? count - lanes<T> : count));
      const T* weights = weights_;
      for (Index phase = 0; phase < down.stride; ++phase) {
        const PlanePhase& taps = down.phases[phase];
        V evens[height], odds[height];
        add_taps<1>(evens, bias, corner, weights, taps, even);
        add_taps<1>(odds, bias, corner, weights += taps.taps * even.taps, taps, odd);
        weights += taps.taps * odd.taps;
        const Index top = row * down.stride + phase;
        Stored* to = first + top * step + 2 * at;
        FALTUNG_UNROLL for (int r = 0; r < height; ++r, to += down.stride * step) {
          if (top + r * down.stride >= rows) continue;
          __builtin_prefetch(to + r_.output_plane, 1, 2);
          const V low = rectify(shuffle<interleaved_lanes<0>>(evens[r], odds[r]));
          const V high = rectify(shuffle<interleaved_lanes<1>>(evens[r], odds[r]));
          if (count > lanes<T>) store(to, low, AllLanes<T>{});
          count > lanes<T> ? store(to + lanes<T>, high, last) : store(to, low, last);
        }
      }
    });
    activate_rows(first, rows, width);
  }

  PlaneRun<T> r_;
  PlanePatches<Stored> patches_;
  Index patch_row_;
  Index offsets_[PlaneRun<T>::most_taps];  ///< They lead to the first input of each column of taps.
  Index taps_ = 0;
  Index
      sources_[PlaneRun<T>::most_taps];  ///< They lead to the taps of one of the caller's filters.
  T weights_[PlaneRun<T>::most_taps];
};

template <class Stored>
void filter_planes(const PlaneRun<SumType<Stored>>& run) {
  PlaneFilter<Stored>(run).run();
}

}  // namespace faltung::FALTUNG_ISA
