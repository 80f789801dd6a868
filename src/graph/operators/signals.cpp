// Defines the Fourier transforms, their windows and the matrix of mel filters.
#include <cmath>
#include <numbers>

#include "graph/operators/operator.hpp"

namespace faltung::graph {
namespace {

/// The tables of a longer transform would take gigabytes.
constexpr Index longest_transform = Index{1} << 24;

/// Transforms along `axis`. The last axis holds the parts of a number.
Slot transformed(Emitter& emitter, const Slot& x, int axis, Index length, bool inverse,
                 bool onesided) {
  const int last = x.rank() - 1;
  if (axis == last || x.shape[last] < 1 || x.shape[last] > 2)
    fail("its last axis must hold a real number, or the two parts of a complex one");
  if (length < 1 || length > longest_transform)
    fail("its length is ", length, "; it must be from 1 to ", longest_transform);
  const Order order = with_innermost(with_innermost(plain_order(x.rank()), axis), last);
  Dims shape = x.shape;
  shape[axis] = onesided && !inverse ? length / 2 + 1 : length;
  shape[last] = onesided && inverse ? 1 : 2;
  const Slot to = emitter.temporary(x.type, shape, order);
  const Slot from = x.permuted(order);
  const Index lines = size_of_axes(from.shape, 0, last - 1);
  fourier(emitter, to.permuted(order).split({lines, shape[axis], shape[last]}),
          reshaped(emitter, from, {lines, x.shape[axis], x.shape[last]}), length,
          !inverse   ? Transform::forward
          : onesided ? Transform::inverse_of_half
                     : Transform::inverse);
  return to;
}

void discrete_fourier(Call& call) {
  const Slot& x = call.reals(0, 2);
  const int axis = to_axis(call.has(2) ? call.known_integer(2) : -2, x.rank());
  const bool inverse = call.node.integer("inverse", 0) != 0;
  const bool onesided = call.node.integer("onesided", 0) != 0;
  const Index length = call.has(1)           ? call.known_integer(1)
                       : inverse && onesided ? 2 * (x.shape[axis] - 1)
                                             : x.shape[axis];
  call.alias(transformed(call.emitter, x, axis, length, inverse, onesided));
}

void short_time_fourier(Call& call) {
  Slot frames = call.reals(0, 2);
  // PyTorch's exporter leaves out the axis of a real signal's parts.
  frames = frames.rank() == 2 ? frames.split(spliced(frames.shape, 2, 2, {1})) : call.of_rank(0, 3);
  const Index samples = frames.shape[1];
  const Index hop = bounded(call.known_integer(1), "frame_step", 1);
  const Index length = call.has(3)   ? call.known_integer(3)
                       : call.has(2) ? call[2].count()
                                     : samples;
  if (length < 1 || length > samples)
    fail("a frame has ", length, " samples, and the signal ", samples);
  frames.shape = spliced(frames.shape, 1, 2, {(samples - length) / hop + 1, length});
  frames.strides = spliced(frames.strides, 1, 1, {std::min(hop, samples) * frames.strides[1]});
  count_bytes(frames.type, frames.shape);
  if (call.has(2)) {
    const Slot weighted = call.emitter.temporary(frames.type, frames.shape);
    map(call.emitter, weighted, Map::multiply, {frames, call[2].split({length, 1})});
    frames = weighted;
  }
  call.alias(
      transformed(call.emitter, frames, 2, length, false, call.node.integer("onesided", 1) != 0));
}

/// Gives the window a0 - a1 cos(t) + a2 cos(2 t).
void cosine_window(Call& call, double a0, double a1, double a2) {
  const Index size = call.known_integer(0);
  if (size < 0 || size > longest_transform)
    fail("its size is ", size, "; it must be from 0 to ", longest_transform);
  const double period = real(call.node.integer("periodic", 1) != 0 ? size : size - 1);
  call.alias(call.emitter.table_of_reals(
      call.type_in("output_datatype", DType::float32), {size}, [&](double* to) {
        for (Index at = 0; at < size; ++at) {
          const double t = 2 * std::numbers::pi * real(at) / period;
          to[at] = a0 - a1 * std::cos(t) + a2 * std::cos(2 * t);
        }
      }));
}

void hann_window(Call& call) { cosine_window(call, 0.5, 0.5, 0); }
void blackman_window(Call& call) { cosine_window(call, 0.42, 0.5, 0.08); }
void hamming_window(Call& call) {
  cosine_window(call, call.node.real("alpha", 0.54), call.node.real("beta", 0.46), 0);
}

/// Each filter is a triangle between the corners of its neighbours, which ONNX rounds down to bins.
void mel_weights(Call& call) {
  const Index filters = bounded(call.known_integer(0), "num_mel_bins", 0);
  const Index length = bounded(call.known_integer(1), "dft_length", 0);
  const Index bins = length / 2 + 1;
  const double rate = call.known_number(2);
  const double low = std::log1p(call.known_number(3) / 700);
  const double high = std::log1p(call.known_number(4) / 700);
  const auto corner = [&](Index number) {
    const double hertz = 700 * std::expm1(low + (high - low) * real(number) / real(filters + 2));
    const double bin = std::floor(real(length + 1) * hertz / rate);
    if (!(bin >= 0 && bin <= real(bins) && low <= high))
      fail("its edges must ascend from 0 to half of the sample rate");
    return static_cast<Index>(bin);
  };
  const DType type = call.type_in("output_datatype", DType::float32);
  const Slot matrix = call.emitter.table_of_reals(type, {bins, filters}, [&](double* to) {
    for (Index filter = 0; filter < filters; ++filter) {
      const Index left = corner(filter);
      const Index peak = corner(filter + 1);
      const Index right = corner(filter + 2);
      for (Index bin = 0; bin < bins; ++bin) {
        to[bin * filters + filter] = bin == peak                   ? 1
                                     : bin <= left || bin >= right ? 0
                                     : bin < peak ? real(bin - left) / real(peak - left)
                                                  : real(right - bin) / real(right - peak);
      }
    }
  });
  call.alias(matrix);
}

}  // namespace

Operators signal_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"DFT", discrete_fourier, 1, 3, "inverse onesided", 0b110},
      {"STFT", short_time_fourier, 2, 4, "onesided", 0b1010},
      {"HannWindow", hann_window, 1, 1, "output_datatype periodic", 0b1},
      {"HammingWindow", hamming_window, 1, 1, "alpha beta output_datatype periodic", 0b1},
      {"BlackmanWindow", blackman_window, 1, 1, "output_datatype periodic", 0b1},
      {"MelWeightMatrix", mel_weights, 5, 5, "output_datatype", 0b11111},
  });
  return operators;
}

}  // namespace faltung::graph
