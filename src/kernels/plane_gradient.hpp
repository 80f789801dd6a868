// The weight gradient of a depthwise convolution, with the lanes along a row of pixels. Each tap
// has an accumulator, which goes down one vector of the columns of a band.
#pragma once

#include "kernels/plane_patches.hpp"

namespace faltung::FALTUNG_ISA {

/// So many taps are summed at once. Each takes an accumulator and an address register.
inline constexpr int gradient_taps = 9;

/// Adds the terms of one band to the `sums` of some taps, which meet the patch at these offsets. It
/// counts `Taps` down until that equals `taps`.
template <int Taps, class Stored, class T>
[[gnu::noinline, gnu::flatten]] void add_plane_taps(const PlaneRun<T>& run, const Stored* gradient,
                                                    const T* patch, const Index* offsets,
                                                    Index taps, T* sums) {
  if constexpr (Taps > 1) {
    if (taps < Taps) return add_plane_taps<Taps - 1>(run, gradient, patch, offsets, taps, sums);
  }
  using V = Vector<T>;
  constexpr AllLanes<T> all{};
  const Index step = run.rows.stride * run.columns.stride * run.pitch;
  const Index gradient_step = run.output_row;
  const Index width = run.columns.output;
  V numbers;
  FALTUNG_UNROLL for (int lane = 0; lane < lanes<T>; ++lane) numbers[lane] = lane;
  for_each_vector<T>(width, [&](Index at, auto part) {
    V totals[Taps] = {};
    const Stored* from = gradient + at;
    const T* inputs = patch + at;
    for (Index left = run.row_count; left > 0; --left, from += gradient_step, inputs += step) {
      __builtin_prefetch(from + run.output_plane);
      const V factor = load(from, part);
      FALTUNG_UNROLL for (int tap = 0; tap < Taps; ++tap) totals[tap] =
          fma(all.load(inputs + offsets[tap]), factor, totals[tap]);
    }
    // A surplus lane is dropped: its factor of 0 would turn an infinite input into NaN.
    const auto exists = numbers < static_cast<T>(width - at);
    FALTUNG_UNROLL for (int tap = 0; tap < Taps; ++tap) {
      T* const to = sums + tap * lanes<T>;
      all.store(to, all.load(to) + (exists ? totals[tap] : V{}));
    }
  });
}

template <class Stored, class T = SumType<Stored>>
void planes_gradient(const PlaneRun<T>& run, T* sums) {
  const PlanePatches<Stored> patches(run);
  Index offsets[PlaneRun<T>::most_taps];
  Index taps = 0;
  for (Index row = 0; row < run.rows.kernel; ++row) {
    for (Index column = 0; column < run.columns.kernel; ++column)
      offsets[taps++] = row * patches.row() + patches.offset_of(column);
  }
  const Stored* gradient = static_cast<const Stored*>(run.output) + run.first_row * run.output_row;
  patches.for_each([&](Index /*plane*/, const T* patch) {
    for (Index filter = 0; filter < run.filters; ++filter) {
      for (Index tap = 0; tap < taps; tap += gradient_taps) {
        add_plane_taps<gradient_taps>(run, gradient, patch, offsets + tap, taps - tap,
                                      sums + tap * lanes<T>);
      }
      gradient += run.output_plane;
      sums += taps * lanes<T>;
    }
  });
}

}  // namespace faltung::FALTUNG_ISA
