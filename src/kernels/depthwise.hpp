// Depthwise convolution with the lanes along the channels. A tile is some neighbouring outputs of a
// row; each input vector is loaded once for all of the taps that meet it.
#pragma once

#include "kernels/post_ops.hpp"
#include "kernels/stored.hpp"

namespace faltung::FALTUNG_ISA {

/// Returns whether the activation is one pass over the stored outputs of all channels, which is
/// faster than one for each vector of channels.
template <class Stored, class T>
bool activates_after(const DepthwiseRun<T>& run) {
  return std::is_same_v<Stored, T> && !fits_in_registers(run.post_ops.activation) &&
         run.blend == nullptr && !run.stream;
}

/// Only an `Edge` tile can reach into the padding, or fall short of its outputs.
template <class Stored, int Stride, bool Edge>
class DepthwiseTile {
 public:
  using T = SumType<Stored>;
  using V = Vector<T>;
  static constexpr int size = DepthwiseRun<T>::most_outputs;

  /// Computes and stores the tile's outputs, for one vector of channels.
  template <class Part>
  FALTUNG_INLINE void form(const DepthwiseRun<T>& run, Index channel, Part part) {
    const PostOps<T>& ops = run.post_ops;
    const auto of_channel = [&](const T* values) {
      return per_column(values, ops.strides.column, channel, part);
    };
    const V start = ops.bias != nullptr && ops.scale == nullptr ? of_channel(ops.bias) : V{};
    FALTUNG_UNROLL for (V& sum : sums_) sum = start;
    for (const TapRun* taps = run.taps; taps != run.taps + run.tap_runs; ++taps) {
      add<TapRun::most_taps>(run, *taps, channel, part);
    }
    if (ops.scale != nullptr) [[unlikely]] {
      const V scale = of_channel(ops.scale);
      const V bias = of_channel(ops.bias);
      FALTUNG_UNROLL for (V& sum : sums_) sum = sum * scale + bias;
    }
    if (run.residual != nullptr) {
      const Stored* from = static_cast<const Stored*>(run.residual) + channel;
      each(run, [&](int at, V& sum) { sum += load(from + at * run.residual_step, part); });
    }
    if (!activates_after<Stored>(run)) apply_activation(ops.activation);
    Stored* to = static_cast<Stored*>(run.output) + channel;
    if (run.blend != nullptr) [[unlikely]] {
      const Blender<T> blend(*run.blend);
      each(run, [&](int at, V& sum) { sum = blend(sum, to + at * run.output_step, part); });
    }
    if constexpr (std::is_same_v<Stored, T> && std::is_same_v<Part, AllLanes<T>>) {
      if (run.stream) {
        each(run, [&](int at, V& sum) { stream(to + at * run.output_step, sum); });
        return;
      }
    }
    each(run, [&](int at, V& sum) { store(to + at * run.output_step, sum, part); });
  }

  /// Adds the tile's terms to the weight gradient. The tile holds the gradients of its outputs, and
  /// each tap gets one sum over them.
  template <class Part>
  FALTUNG_INLINE void form_gradient(const DepthwiseRun<T>& run, Index channel, Part part) {
    const Stored* from = static_cast<const Stored*>(run.residual) + channel;
    if (Edge) {
      FALTUNG_UNROLL for (V& held : sums_) held = V{};
    }
    each(run, [&](int at, V& held) { held = load(from + at * run.residual_step, part); });
    for (const TapRun* taps = run.taps; taps != run.taps + run.tap_runs; ++taps) {
      add_to_taps<TapRun::most_taps>(run, *taps, channel, part);
    }
  }

 private:
  /// Calls meet(input, tap, output) for each term of the tile's sums.
  template <int Taps, class Part, class Meet>
  FALTUNG_INLINE void for_each_term(const DepthwiseRun<T>& run, const TapRun& taps, Index channel,
                                    Part part, const Meet& meet) {
    const Stored* from = static_cast<const Stored*>(run.input) + taps.input + channel;
    FALTUNG_UNROLL for (int at = 0; at < (size - 1) * Stride + Taps; ++at, from += run.input_step) {
      // This makes GCC step one address register, rather than hold an offset for each input.
      asm("" : "+r"(from));
      if (at % Stride >= Taps || (Edge && (taps.inside >> at & 1) == 0)) continue;
      const V x = in_register(load(from, part));
      FALTUNG_UNROLL for (int tap = at % Stride; tap < Taps; tap += Stride) {
        const int output = (at - tap) / Stride;
        if (at >= tap && output < size) meet(x, tap, output);
      }
    }
  }

  template <int Taps, class Part>
  FALTUNG_INLINE void add_to_taps(const DepthwiseRun<T>& run, const TapRun& taps, Index channel,
                                  Part part) {
    if constexpr (Taps > 1) {
      if (taps.count < Taps) return add_to_taps<Taps - 1>(run, taps, channel, part);
    }
    V totals[Taps] = {};
    for_each_term<Taps>(run, taps, channel, part, [&](V x, int tap, int output) {
      // A missing output is skipped: its 0 would turn an infinite input into NaN.
      if (!Edge || output < run.outputs) totals[tap] = fma(x, sums_[output], totals[tap]);
    });
    T* to = static_cast<T*>(run.output) + taps.weight + channel;
    FALTUNG_UNROLL for (int tap = 0; tap < Taps; ++tap, to += run.weight_step) {
      AllLanes<T>{}.store(to, AllLanes<T>{}.load(to) + totals[tap]);
    }
  }

  template <class Visit>
  FALTUNG_INLINE void each(const DepthwiseRun<T>& run, const Visit& visit) {
    FALTUNG_UNROLL for (int at = 0; at < size; ++at) {
      if (!Edge || at < run.outputs) visit(at, sums_[at]);
    }
  }

  template <int Taps, class Part>
  FALTUNG_INLINE void add(const DepthwiseRun<T>& run, const TapRun& taps, Index channel,
                          Part part) {
    if constexpr (Taps > 1) {
      if (taps.count < Taps) return add<Taps - 1>(run, taps, channel, part);
    }
    V weights[Taps];
    FALTUNG_UNROLL for (int tap = 0; tap < Taps; ++tap) {
      weights[tap] = part.load(run.weights + taps.weight + tap * run.weight_step + channel);
    }
    for_each_term<Taps>(run, taps, channel, part, [&](V x, int tap, int output) {
      sums_[output] = fma(x, weights[tap], sums_[output]);
    });
  }

  FALTUNG_INLINE void apply_activation(const Activation& activation) {
    if (activation.kind == Activation::none) return;
    if (fits_in_registers(activation)) {
      const V high = splat<T>(activation.kind == Activation::relu6 ? 6 : __builtin_inf());
      FALTUNG_UNROLL for (V& sum : sums_) sum = at_most(at_least(sum, V{}), high);
      return;
    }
    T held[size * lanes<T>];
    FALTUNG_UNROLL for (int at = 0; at < size; ++at) AllLanes<T>{}.store(held + at * lanes<T>,
                                                                         sums_[at]);
    activate<T>(activation, {held, 0}, 1, size * lanes<T>);
    FALTUNG_UNROLL for (int at = 0; at < size; ++at) sums_[at] =
        AllLanes<T>{}.load(held + at * lanes<T>);
  }

  V sums_[size];
};

template <class Stored, bool Gradient, int Stride, bool Edge>
[[gnu::flatten]] void depthwise_tiles(const DepthwiseRun<SumType<Stored>>& given) {
  const auto run = given;
  for_each_vector<SumType<Stored>>(
      run.channels, [&](Index channel, auto part) __attribute__((always_inline)) {
        DepthwiseTile<Stored, Stride, Edge> tile;
        if constexpr (Gradient) {
          tile.form_gradient(run, channel, part);
        } else {
          tile.form(run, channel, part);
        }
      });
  using T = SumType<Stored>;
  if (!Gradient && activates_after<Stored>(run)) {
    activate<T>(run.post_ops.activation, {static_cast<T*>(run.output), run.output_step},
                run.outputs, run.channels);
  }
}

template <class Stored, bool Gradient>
void depthwise(const DepthwiseRun<SumType<Stored>>& run) {
  if (run.stride == 1) {
    run.edge ? depthwise_tiles<Stored, Gradient, 1, true>(run)
             : depthwise_tiles<Stored, Gradient, 1, false>(run);
  } else {
    run.edge ? depthwise_tiles<Stored, Gradient, 2, true>(run)
             : depthwise_tiles<Stored, Gradient, 2, false>(run);
  }
}

}  // namespace faltung::FALTUNG_ISA
