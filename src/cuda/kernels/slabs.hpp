// How the threads of the reduction kernels share the positions of a slab, and add up their sums.
#pragma once

#include "cuda/kernels/grid.hpp"
#include "cuda/kernels/reduction.hpp"

namespace faltung::cuda {

/// Adds the sums of `lanes` threads, which are `stride` apart, into those of the first. Both
/// numbers are powers of two. Each thread has left `count` floats in shared memory, a block's width
/// apart.
FALTUNG_DEVICE void add_lanes(Block& block, int count, int lanes, int stride) {
  auto* shared = block.shared<float>();
  for (int half = lanes / 2; half > 0; half /= 2) {
    block.step([&](int thread) {
      if ((thread & (lanes - half) * stride) != 0) return;
      for (int at = thread; at < count * Reduction::threads; at += Reduction::threads)
        shared[at] += shared[at + half * stride];
    });
  }
}

/// The destination of a slab's sums: the workspace or, if there is only one slab, the weight's
/// gradient. The weights are numbered as in a dense array.
template <class T>
struct SlabTotals {
  T* data;
  float* partial;
  Index slabs;
  std::array<Index, spatial_axes + 3> strides;
  Grid<spatial_axes + 3> weights{};

  FALTUNG_DEVICE void write(unsigned number, float total) const {
    Index offset = 0;
    weights.locate(number, [&](int axis, Index at) { offset += at * strides[axis]; });
    round_to(data[offset], total);
  }

  FALTUNG_DEVICE void write_slab(Index slab, unsigned number, float total) const {
    if (slabs == 1) return write(number, total);
    partial[slab * weights.count() + number] = total;
  }
};

/// Assigns positions and channels to each thread of a kernel that sums a slab.
class ThreadShares {
 public:
  struct Position {
    int image = 0;
    int z = 0;
    int y = 0;
    int x = 0;
  };

  ThreadShares(const ConvProblem& p, const Reduction& r)
      : channel_lanes_(r.channel_lanes),
        position_lanes_(r.position_lanes()),
        channels_last_(r.channels_last),
        positions_(static_cast<unsigned>(r.positions)),
        slab_(static_cast<unsigned>(blocks_for(r.positions, r.slabs))),
        width_(r.row_positions),
        height_(p.axes[1].output),
        depth_(p.axes[0].output) {}

  constexpr int channel_lanes() const { return channel_lanes_; }
  constexpr int position_lanes() const { return position_lanes_; }
  constexpr int position_stride() const { return channels_last_ ? channel_lanes_ : 1; }

  FALTUNG_DEVICE int channel_lane(int thread) const {
    return channels_last_ ? thread % channel_lanes_ : thread / position_lanes_;
  }
  FALTUNG_DEVICE int position_lane(int thread) const {
    return channels_last_ ? thread / channel_lanes_ : thread % position_lanes_;
  }

  /// A thread has every position_lanes()-th position from first() up to end().
  FALTUNG_DEVICE unsigned first(unsigned slab, int thread) const {
    return slab * slab_ + position_lane(thread);
  }
  FALTUNG_DEVICE unsigned end(unsigned slab) const {
    return (slab + 1) * slab_ < positions_ ? (slab + 1) * slab_ : positions_;
  }

  FALTUNG_DEVICE Position operator[](unsigned number) const {
    const int x = width_.divmod(number);
    const int y = height_.divmod(number);
    const int z = depth_.divmod(number);
    return {static_cast<int>(number), z, y, x};
  }

  FALTUNG_DEVICE void add(Block& block, int count) const {
    add_lanes(block, count, position_lanes_, position_stride());
  }

 private:
  int channel_lanes_;
  int position_lanes_;
  bool channels_last_;
  unsigned positions_;
  unsigned slab_;
  Divisor width_;
  Divisor height_;
  Divisor depth_;
};

/// The arguments of either kernel that sums a slab.
template <class T>
struct FirstStage {
  ConvProblem p;
  Reduction r;
  ThreadShares shares;
  const T* input;
  const T* grad_output;
  SlabTotals<T> gradient;
  Index channels;
  Divisor channel_blocks;
};

}  // namespace faltung::cuda
