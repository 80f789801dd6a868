// The kernels of a weight gradient by slabs. ChannelSums sums a slab for a bias, and TapSums for a
// weight. SlabSums then adds the slabs, if there are several.
#include "cuda/kernels/reduction.hpp"

#include "cuda/kernels/definition.hpp"
#include "cuda/kernels/slabs.hpp"
#include "cuda/kernels/strip.hpp"

namespace faltung::cuda {
namespace {

/// Sums each channel of grad_output, in strips along its channels or along its rows.
template <class T>
struct ChannelSums : FirstStage<T> {
  static constexpr int threads = Reduction::threads;
  static constexpr int length = strip_length<T>;
  /// More loads in flight hide the memory's latency, and cost registers.
  static constexpr int strips = 4;

  FALTUNG_DEVICE StripPlace place_of(unsigned number, Index channel) const {
    const ImageStrides& strides = this->p.output;
    const ThreadShares::Position at = this->shares[number];
    const Index row = offset_of(strides, at.image, channel, {at.z, at.y, 0});
    if (this->r.channels_last) {
      return {row + at.x * strides.spatial[2], strides.channel, 0,
              strip_end<T>(this->channels - channel)};
    }
    // Where the row has a strip to spare, its strips start at aligned addresses.
    const Index width = this->p.axes[2].output;
    const int shift = misalignment(this->grad_output, row);
    const Index x =
        Index{at.x} * length - (width + shift <= this->r.row_positions * length ? shift : 0);
    return {row + x * strides.spatial[2], strides.spatial[2], x < 0 ? static_cast<int>(-x) : 0,
            strip_end<T>(width - x)};
  }

  FALTUNG_DEVICE void sum(unsigned slab, Index channel, int thread, LongSum (&sums)[length]) const {
    const ThreadShares& shares = this->shares;
    const unsigned end = channel < this->channels ? shares.end(slab) : 0;
    for (unsigned next = shares.first(slab, thread); next < end;) {
      Strip<T> loaded[strips];
      FALTUNG_UNROLL
      for (Strip<T>& strip : loaded) {
        if (next < end) strip.load(this->grad_output, place_of(next, channel));
        next += shares.position_lanes();
      }
      FALTUNG_UNROLL
      for (int i = 0; i < length; ++i) {
        float part = 0;
        FALTUNG_UNROLL
        for (const Strip<T>& strip : loaded) part += strip[i];
        sums[i].add(part);
      }
    }
  }

  FALTUNG_DEVICE void operator()(Block& block) const {
    const ThreadShares& shares = this->shares;
    auto* totals = block.shared<float>();
    unsigned slab = block.index();
    const Index first_lane = Index{this->channel_blocks.divmod(slab)} * shares.channel_lanes();
    const int count = this->r.channels_last ? length : 1;
    const auto channel_of = [&](int thread) {
      return (first_lane + shares.channel_lane(thread)) * count;
    };
    block.step([&](int thread) {
      LongSum sums[length];
      sum(slab, channel_of(thread), thread, sums);
      float all = 0;
      FALTUNG_UNROLL
      for (int i = 0; i < length; ++i) {
        totals[i * threads + thread] = sums[i].value();
        all += sums[i].value();
      }
      if (count == 1) totals[thread] = all;
    });
    shares.add(block, count);
    block.step([&](int thread) {
      if (shares.position_lane(thread) != 0) return;
      const Index channel = channel_of(thread);
      for (int i = 0; i < count && channel + i < this->channels; ++i) {
        this->gradient.write_slab(slab, static_cast<unsigned>(channel + i),
                                  totals[i * threads + thread] * widened(*this->input));
      }
    });
  }
};

/// A thread sums a tile of taps for several output channels, which share the work on indices and,
/// without groups, the loads of the input. Overlapping windows read the input again from the cache.
template <class T, int Rows>
struct TapSums : FirstStage<T> {
  static constexpr int threads = Reduction::threads;
  static constexpr int resident_blocks = Reduction::resident_blocks;
  static constexpr int outs = Reduction::tile_channels;
  static constexpr int columns = Reduction::tile_columns(Rows);
  static constexpr int taps = Rows * columns;

  Divisor column_tiles{blocks_for(this->p.axes[2].kernel, columns)};
  Divisor row_tiles{blocks_for(this->p.axes[1].kernel, Rows)};
  Divisor planes{this->p.axes[0].kernel};
  Divisor ins{this->p.in_channels};
  Divisor group_outs{this->p.out_channels};

  /// A block's first tap and output channel.
  struct Tile {
    int x = 0;
    int y = 0;
    int z = 0;
    int in = 0;
    int channel = 0;
    unsigned slab = 0;
  };

  /// A thread's output channels, which are channel_lanes() apart, and the input channel of each.
  struct Channels {
    int first = 0;
    int count = 0;
    int inputs[outs]{};
  };

  /// Returns where a tap reads along one axis, or -1 if it meets a zero or is past the kernel's
  /// end.
  FALTUNG_DEVICE int source(int axis, int position, int tap) const {
    const Window& w = this->p.axes[axis];
    const auto narrow = [](Index value) { return static_cast<int>(value); };
    if (tap >= narrow(w.kernel)) return -1;
    return unpadded(position * narrow(w.stride) + tap * narrow(w.dilation) - narrow(w.pad),
                    narrow(w.input), this->p.padding_mode);
  }

  FALTUNG_DEVICE void add_pixel(const Tile& tile, const ThreadShares::Position& at,
                                const Channels& own, float (&sums)[outs][taps]) const {
    const ConvProblem& p = this->p;
    const int z = source(0, at.z, tile.z);
    if (z < 0) return;
    const Index pixel = offset_of(p.output, at.image, own.first, {at.z, at.y, at.x});
    const Index plane = offset_of(p.input, at.image, 0, {z, 0, 0});
    int xs[columns];
    FALTUNG_UNROLL
    for (int column = 0; column < columns; ++column) xs[column] = source(2, at.x, tile.x + column);
    int offsets[taps];
    bool inside[taps];
    FALTUNG_UNROLL
    for (int tap = 0; tap < taps; ++tap) {
      const int y = source(1, at.y, tile.y + tap / columns);
      inside[tap] = y >= 0 && xs[tap % columns] >= 0;
      offsets[tap] = y * static_cast<int>(p.input.spatial[1]) +
                     xs[tap % columns] * static_cast<int>(p.input.spatial[2]);
    }
    float values[taps] = {};
    FALTUNG_UNROLL
    for (int out = 0; out < outs; ++out) {
      if (out >= own.count) break;
      const float factor =
          widened(this->grad_output[pixel + out * this->shares.channel_lanes() * p.output.channel]);
      const T* from = this->input + (plane + own.inputs[out] * p.input.channel);
      FALTUNG_UNROLL
      for (int tap = 0; tap < taps; ++tap) {
        if ((out == 0 || p.groups > 1) && inside[tap]) values[tap] = widened(from[offsets[tap]]);
      }
      FALTUNG_UNROLL
      for (int tap = 0; tap < taps; ++tap) {
        if (inside[tap]) sums[out][tap] += factor * values[tap];
      }
    }
  }

  FALTUNG_DEVICE int channel_of(const Tile& tile, int thread, int out) const {
    return tile.channel + out * this->shares.channel_lanes() + this->shares.channel_lane(thread);
  }

  /// The totals are volatile, or else the compiler would keep them in registers too.
  FALTUNG_DEVICE void sum(const Tile& tile, int thread, volatile float* totals) const {
    const ThreadShares& shares = this->shares;
    Channels own = {.first = channel_of(tile, thread, 0)};
    FALTUNG_UNROLL
    for (int out = 0; out < outs; ++out) {
      auto group = static_cast<unsigned>(channel_of(tile, thread, out));
      if (group < this->channels) own.count = out + 1;
      group_outs.divmod(group);
      own.inputs[out] = static_cast<int>(group) * ins.value() + tile.in;
    }
    for (int at = 0; at < outs * taps; ++at) totals[at * threads] = 0;
    const unsigned end = own.count > 0 ? shares.end(tile.slab) : 0;
    for (unsigned next = shares.first(tile.slab, thread); next < end;) {
      float sums[outs][taps] = {};
      FALTUNG_NO_UNROLL
      for (int term = 0; term < Reduction::round_terms && next < end; ++term) {
        add_pixel(tile, shares[next], own, sums);
        next += shares.position_lanes();
      }
      FALTUNG_UNROLL
      for (int at = 0; at < outs * taps; ++at)
        totals[at * threads] = totals[at * threads] + sums[at / taps][at % taps];
    }
  }

  FALTUNG_DEVICE void operator()(Block& block) const {
    const ConvProblem& p = this->p;
    const ThreadShares& shares = this->shares;
    auto* totals = block.shared<float>();
    // Blocks that read the same slab are neighbours, so that they meet in the cache.
    Tile tile = {.slab = block.index()};
    tile.x = column_tiles.divmod(tile.slab) * columns;
    tile.y = row_tiles.divmod(tile.slab) * Rows;
    tile.z = planes.divmod(tile.slab);
    tile.in = ins.divmod(tile.slab);
    tile.channel = this->channel_blocks.divmod(tile.slab) * shares.channel_lanes() * outs;
    block.step([&](int thread) { sum(tile, thread, totals + thread); });
    shares.add(block, outs * taps);
    block.step([&](int thread) {
      const int first_lane = thread - shares.position_lane(thread) * shares.position_stride();
      for (int at = shares.position_lane(thread); at < outs * taps; at += shares.position_lanes()) {
        const int channel = channel_of(tile, thread, at / taps);
        const int y = tile.y + at % taps / columns;
        const int x = tile.x + at % columns;
        if (channel >= this->channels || y >= p.axes[1].kernel || x >= p.axes[2].kernel) continue;
        const Index plane = (channel * p.in_channels + tile.in) * p.axes[0].kernel + tile.z;
        this->gradient.write_slab(
            tile.slab, static_cast<unsigned>((plane * p.axes[1].kernel + y) * p.axes[2].kernel + x),
            totals[at * threads + first_lane]);
      }
    });
  }
};

template <class T>
struct SlabSums {
  static constexpr int threads = Reduction::threads;
  /// A block adds so many weights, which are one sector of each slab.
  static constexpr int weights = 8;
  static constexpr int lanes = threads / weights;

  SlabTotals<T> gradient;

  FALTUNG_DEVICE void operator()(Block& block) const {
    auto* totals = block.shared<float>();
    const unsigned count = gradient.weights.count();
    const unsigned first = block.index() * weights;
    block.step([&](int thread) {
      const unsigned number = first + thread % weights;
      LongSum sum;
      for (Index slab = thread / weights; number < count && slab < gradient.slabs; slab += lanes)
        sum.add(gradient.partial[slab * count + number]);
      totals[thread] = sum.value();
    });
    add_lanes(block, 1, lanes, weights);
    block.step([&](int thread) {
      if (thread < weights && first + thread < count)
        gradient.write(first + thread, totals[thread]);
    });
  }
};

}  // namespace

void launch_reduction(const ConvProblem& p, const Reduction& r, const Operands& operands,
                      float* partial, GpuStream stream) {
  with_element(p.types.input, [&]<class T>(T) {
    const Extent& taps = p.weight.spatial;
    SlabTotals<T> gradient = {
        static_cast<T*>(operands.output),
        partial,
        r.slabs,
        {taps[2], taps[1], taps[0], p.weight.channel, p.weight.outer, p.weight_group}};
    using Weights = decltype(gradient.weights);
    Weights::cover({p.axes[2].kernel, p.axes[1].kernel, p.axes[0].kernel, p.in_channels,
                    p.out_channels, p.groups},
                   spatial_axes + 3, [&](const Weights& all) { gradient.weights = all; });
    const FirstStage<T> stage = {p,
                                 r,
                                 ThreadShares(p, r),
                                 static_cast<const T*>(operands.input),
                                 static_cast<const T*>(operands.weight),
                                 gradient,
                                 p.groups * p.out_channels,
                                 Divisor(r.channel_blocks)};
    const Index blocks = r.tiles * r.channel_blocks * r.slabs;
    constexpr std::size_t floats = Reduction::threads * sizeof(float);
    const std::size_t tiles = floats * Reduction::tile_channels * r.tile_taps();
    if (r.only_sums) {
      launch(ChannelSums<T>{stage}, blocks, floats * strip_length<T>, stream);
    } else if (r.tile_rows == 1) {
      launch(TapSums<T, 1>{stage}, blocks, tiles, stream);
    } else {
      launch(TapSums<T, Reduction::square_rows>{stage}, blocks, tiles, stream);
    }
    if (r.slabs > 1) {
      launch(SlabSums<T>{gradient}, blocks_for(gradient.weights.count(), SlabSums<T>::weights),
             floats, stream);
    }
  });
}

}  // namespace faltung::cuda
