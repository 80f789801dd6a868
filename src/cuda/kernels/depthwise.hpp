// The depthwise kernel, which convolves each channel by itself. A block copies the patch of input
// under its tile of the result into shared memory, each thread slides a window of registers along a
// row of it, and the sums leave through shared memory too. So only the two copies depend on the
// arrays' layouts.
#pragma once

#include <array>
#include <cstdlib>

#include "core/plan.hpp"
#include "core/problem.hpp"

namespace faltung::cuda {

/// One number for the channels, followed by one for each spatial axis.
using Box = std::array<int, 1 + spatial_axes>;

constexpr int volume(const Box& box) { return box[0] * box[1] * box[2] * box[3]; }

/// Returns an axis as that of a forward convolution. A transposed convolution is a forward one with
/// the kernel flipped, over an input that has zeros between its elements.
inline Window as_forward(const ConvProblem& p, int axis) {
  Window w = p.axes[axis];
  if (w.kernel == 1) w.dilation = 1;
  if (p.pass == Pass::forward) return w;
  return {(w.input - 1) * w.stride + 1, w.output, w.kernel, 1, w.dilation, w.span() - 1 - w.pad};
}

/// A box of floats in shared memory. Each row is de-interleaved into `period` phases, so that a
/// stride or a dilation along it becomes a step of 1.
struct SharedBox {
  Box size{};
  int period = 1;
  Box pitch{};
  int phase_pitch = 0;

  SharedBox() = default;

  /// Rows and channels lie an odd number of quads apart, which spreads them over the banks.
  SharedBox(const Box& box, int phases, int row_floats) : size(box), period(phases) {
    const int row = row_floats | 4;
    phase_pitch = row * box[2] * box[1];
    pitch = {phase_pitch * phases | 4, row * box[2], row, 1};
  }

  int floats() const { return size[0] * pitch[0]; }

  /// Returns the axis along which one thread walks when the box is copied. The axis that is
  /// contiguous in global memory is left to neighbouring threads, so that their accesses coalesce.
  int walked_axis(bool channels_last) const {
    const int other = channels_last ? 3 : 0;
    const int longer = size[1] > size[2] ? 1 : 2;
    return size[other] > size[longer] && (other == 0 || period == 1) ? other : longer;
  }
};

struct DepthwiseTiling {
  static constexpr int threads = 128;
  static constexpr int strip = 8;  ///< A thread forms so many sums of a row at a time.

  /// A thread starts so many loads of 16-bit elements before it waits for one; see fetch_all().
  static constexpr int fetch_batch = 9;

  bool input_channels_last = false;
  bool output_channels_last = false;
  int strips = 0;       ///< One phase of a row of the tile has so many strips.
  int phase_quads = 0;  ///< The taps in one phase of a row of the kernel fill so many quads.
  int filter_floats = 0;
  /// A thread forms the same strip in so many channels, one in each round. The number divides the
  /// tile's channels.
  int rounds = 1;
  SharedBox patch;
  SharedBox sums;  ///< This box has the size of the tile.

  DepthwiseTiling() = default;

  /// The last axis must not have both a stride and a dilation.
  DepthwiseTiling(const ConvProblem& p, const Box& tile)
      : input_channels_last(is_channels_last(p.input)),
        output_channels_last(is_channels_last(p.output)) {
    Box reach = tile;
    for (int axis = 0; axis < spatial_axes; ++axis) {
      reach[axis + 1] = static_cast<int>(as_forward(p, axis).reach(tile[axis + 1]));
    }
    const Window x = as_forward(p, 2);
    const int stride = static_cast<int>(x.stride);
    const int dilation = static_cast<int>(x.dilation);
    strips = (tile[3] - 1) / (dilation * strip) + 1;
    phase_quads = static_cast<int>(x.kernel - 1) / (4 * stride) + 1;
    filter_floats =
        static_cast<int>(p.axes[0].kernel * p.axes[1].kernel) * stride * 4 * phase_quads;
    patch = SharedBox(reach, stride * dilation, strips * strip + 4 * phase_quads);
    sums = SharedBox(tile, dilation, strips * strip);
  }

  const Box& tile() const { return sums.size; }

  /// Returns the work of one round: its channels, strips of a row, planes and rows.
  Box round() const { return {tile()[0] / rounds, sums.period * strips, tile()[1], tile()[2]}; }

  Index blocks(const ConvProblem& p) const {
    Index count = p.batch * p.out_channels * ((p.groups - 1) / tile()[0] + 1);
    for (int axis = 0; axis < spatial_axes; ++axis) {
      count *= (p.axes[axis].output - 1) / tile()[axis + 1] + 1;
    }
    return count;
  }

  /// Shared memory holds the patch, the sums, and each channel's filter and bias.
  std::size_t shared_bytes() const {
    return sizeof(float) * (patch.floats() + sums.floats() + tile()[0] * (filter_floats + 1));
  }

 private:
  static bool is_channels_last(const ImageStrides& strides) {
    return strides.channel != 0 &&
           (strides.spatial[2] == 0 || std::abs(strides.channel) < std::abs(strides.spatial[2]));
  }
};

/// The problem must have one input channel a group, padding with zeros, no pooling, and offsets
/// that fit in 32 bits. If it is transposed, its strides must be powers of two.
void launch_depthwise(const ConvProblem& problem, const DepthwiseTiling& tiling,
                      const Operands& operands, GpuStream stream);

}  // namespace faltung::cuda
