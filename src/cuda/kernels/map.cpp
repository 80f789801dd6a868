// The kernels of launch_map(). The host sorts and merges the axes, and picks one of two kernels:
// one that streams, and one that transposes tiles in shared memory where the input and the output
// are contiguous along different axes.
#include "cuda/kernels/map.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "core/merge_axes.hpp"
#include "cuda/kernels/grid.hpp"
#include "cuda/kernels/strip.hpp"

namespace faltung::cuda {
namespace {

/// Along a shorter axis, a tile would leave most of its threads idle.
constexpr Index shortest_tiled_axis = 8;

/// A row whose strips may be cut at both ends must be this many strips long to repay vector
/// accesses.
constexpr Index fewest_ragged_strips = 4;

/// An offset or a stride for each operand.
struct Offsets {
  Index input = 0;
  Index bias = 0;
  Index residual = 0;
  Index output = 0;

  constexpr void advance(const MapAxis& axis, Index steps) {
    input += steps * axis.input;
    bias += steps * axis.bias;
    residual += steps * axis.residual;
    output += steps * axis.output;
  }
};

/// Where one strip lies in each of the operands.
struct Place {
  Offsets start;
  Offsets step;
  int first = 0;
  int end = 0;

  FALTUNG_DEVICE StripPlace input() const { return {start.input, step.input, first, end}; }
  FALTUNG_DEVICE StripPlace bias() const { return {start.bias, step.bias, first, end}; }
  FALTUNG_DEVICE StripPlace residual() const { return {start.residual, step.residual, first, end}; }
  FALTUNG_DEVICE StripPlace output() const { return {start.output, step.output, first, end}; }
};

/// A map whose output has only positive strides, in rising order, and no axes that could be merged.
struct Layout {
  Offsets origin;
  int rank = 0;
  std::array<MapAxis, max_rank> axes{};

  Layout(const Map& map, const Operands& operands) {
    for (int at = 0; at < map.rank; ++at) {
      MapAxis axis = map.axes[at];
      if (axis.size == 1) continue;
      if (operands.input == nullptr) axis.input = 0;
      if (operands.bias == nullptr) axis.bias = 0;
      if (operands.residual == nullptr) axis.residual = 0;
      if (axis.output < 0) {
        origin.advance(axis, axis.size - 1);
        axis = {axis.size, -axis.input, -axis.bias, -axis.residual, -axis.output};
      }
      int slot = rank++;
      for (; slot > 0 && axes[slot - 1].output > axis.output; --slot) axes[slot] = axes[slot - 1];
      axes[slot] = axis;
    }
    rank = std::max(
        1, merge_axes<&MapAxis::input, &MapAxis::bias, &MapAxis::residual, &MapAxis::output>(
               axes.data(), rank));
  }

  /// Returns the axis along which the input has its smallest stride other than 0. It returns axis 0
  /// if the input is broadcast along that.
  int input_axis() const {
    int found = 0;
    for (int at = 1; at < rank && axes[0].input != 0; ++at) {
      if (axes[at].input != 0 && std::abs(axes[at].input) < std::abs(axes[found].input)) found = at;
    }
    return found;
  }

  void move(int from, int to) {
    std::rotate(axes.begin() + to, axes.begin() + from, axes.begin() + from + 1);
  }

  Grid<max_rank>::Sizes sizes() const {
    Grid<max_rank>::Sizes all{};
    for (int at = 0; at < rank; ++at) all[at] = axes[at].size;
    return all;
  }

  /// Returns whether all rows of an operand along this axis are contiguous and aligned.
  template <class T>
  bool has_aligned_rows(const T* data, Index start, Index MapAxis::*stride, int along) const {
    Index starts = static_cast<Index>(reinterpret_cast<std::uintptr_t>(data) / sizeof(T)) + start;
    for (int at = 0; at < rank; ++at) starts |= at == along ? 0 : axes[at].*stride;
    return axes[along].*stride == 1 && starts % strip_length<T> == 0;
  }
};

template <class T>
struct Arrays {
  const T* input;
  T* output;
  GpuPostOps<T> post_ops;

  FALTUNG_DEVICE void finish(typename Strip<T>::Values& values, const Strip<T>& residuals,
                             const Place& place) const {
    post_ops(values, place.bias(), residuals);
    Strip<T>::rounded(values).store(output, place.output());
  }
};

/// The streaming kernel. Strips lie along the axis `along`, on which the grid has one position for
/// each strip. If `spacing` is 0, a strip's elements are adjacent, and it starts where the output
/// is aligned. Otherwise they are `spacing` apart, and neighbouring threads have adjacent elements.
template <class T>
struct Streamer {
  static constexpr int threads = 256;
  /// More loads in flight hide the memory's latency, and cost registers.
  static constexpr int strips = 2;
  static constexpr int length = strip_length<T>;

  Arrays<T> arrays;
  Layout layout;
  int along = 0;
  Index spacing = 0;
  Offsets step{};
  Grid<max_rank> grid{};

  FALTUNG_DEVICE Place place_of(unsigned number) const {
    Place place = {layout.origin, step};
    Index position = 0;
    grid.locate(number, [&](int axis, Index at) {
      if (axis == along) {
        position = at;
      } else {
        place.start.advance(layout.axes[axis], at);
      }
    });
    const MapAxis& axis = layout.axes[along];
    if (spacing == 0) {
      position = position * length - misalignment(arrays.output, place.start.output);
      place.first = position < 0 ? static_cast<int>(-position) : 0;
      place.end = strip_end<T>(axis.size - position);
    } else {
      FALTUNG_UNROLL
      for (int at = 0; at < length; ++at) place.end += position + at * spacing < axis.size ? 1 : 0;
    }
    place.start.advance(axis, position);
    return place;
  }

  FALTUNG_DEVICE void operator()(Block& block) const {
    block.step([&](int thread) {
      const unsigned first = block.index() * (threads * strips) + thread;
      Place places[strips];
      Strip<T> inputs[strips];
      Strip<T> residuals[strips];
      FALTUNG_UNROLL
      for (int at = 0; at < strips; ++at) {
        if (first + at * threads >= grid.count()) break;
        places[at] = place_of(first + at * threads);
        if (arrays.input != nullptr) inputs[at].load(arrays.input, places[at].input());
        if (arrays.post_ops.residual != nullptr)
          residuals[at].load(arrays.post_ops.residual, places[at].residual());
      }
      FALTUNG_UNROLL
      for (int at = 0; at < strips; ++at) {
        if (first + at * threads >= grid.count()) break;
        float values[length];
        FALTUNG_UNROLL
        for (int i = 0; i < length; ++i) values[i] = arrays.input != nullptr ? inputs[at][i] : -0.F;
        // This shows the compiler that the copy of `step` needs no registers.
        places[at].step = step;
        arrays.finish(values, residuals[at], places[at]);
      }
    });
  }
};

/// The transposing kernel. The output is contiguous along axis 0, and the input along axis 1. A
/// block takes one tile.
template <class T>
struct Transposer {
  static constexpr int threads = 256;
  static constexpr int tile_bits = 12;
  static constexpr int length = strip_length<T>;
  static constexpr int strips = (1 << tile_bits) / length / threads;

  /// How the threads share a tile when they read or write it. Neighbouring threads always lie along
  /// the array's contiguous axis. A strip lies along it too only if one instruction can move the
  /// strip.
  struct Side {
    int contiguous = 0;
    bool packed = false;
  };

  /// A strip, and where its elements are in shared memory.
  struct Cell {
    Place place;
    int start = 0;
    int step = 0;
  };

  Arrays<T> arrays;
  Layout layout;
  int bits[2]{};  ///< These are log2 of the tile's two sides.
  bool packed_input = false;
  bool packed_output = false;
  Grid<max_rank> grid{};

  /// An odd pitch spreads a column over the banks.
  constexpr int pitch() const { return (1 << bits[0]) + 1; }

  struct Tile {
    Offsets corner;
    int width = 0;  ///< The width is along axis 0, and leaves out what lies past the end.
    int height = 0;
  };

  FALTUNG_DEVICE Tile tile_of(unsigned number) const {
    Tile tile = {layout.origin};
    grid.locate(number, [&](int axis, Index at) {
      if (axis < 2) {
        at <<= bits[axis];
        const Index left = layout.axes[axis].size - at;
        (axis == 0 ? tile.width : tile.height) =
            left < 1 << bits[axis] ? static_cast<int>(left) : 1 << bits[axis];
      }
      tile.corner.advance(layout.axes[axis], at);
    });
    return tile;
  }

  FALTUNG_DEVICE Cell cell_of(const Tile& tile, Side side, int number) const {
    const int row_bits = bits[side.contiguous];
    const int element = side.packed ? number * length : number;
    const int near = element & ((1 << row_bits) - 1);
    const int far = (element >> row_bits) * (side.packed ? 1 : length);
    const int x = side.contiguous == 0 ? near : far;
    const int y = side.contiguous == 0 ? far : near;
    const bool along_x = side.packed == (side.contiguous == 0);
    Cell cell = {{tile.corner, {}}, y * pitch() + x, along_x ? 1 : pitch()};
    cell.place.start.advance(layout.axes[0], x);
    cell.place.start.advance(layout.axes[1], y);
    cell.place.step.advance(layout.axes[along_x ? 0 : 1], 1);
    if (x < tile.width && y < tile.height)
      cell.place.end = strip_end<T>(along_x ? tile.width - x : tile.height - y);
    return cell;
  }

  FALTUNG_DEVICE void operator()(Block& block) const {
    auto* shared = block.shared<float>();
    const Tile tile = tile_of(block.index());
    block.step([&](int thread) {
      Cell cells[strips];
      Strip<T> inputs[strips];
      FALTUNG_UNROLL
      for (int at = 0; at < strips; ++at) {
        cells[at] = cell_of(tile, {1, packed_input}, at * threads + thread);
        inputs[at].load(arrays.input, cells[at].place.input());
      }
      FALTUNG_UNROLL
      for (int at = 0; at < strips; ++at) {
        FALTUNG_UNROLL
        for (int i = 0; i < length; ++i)
          shared[cells[at].start + i * cells[at].step] = inputs[at][i];
      }
    });
    block.step([&](int thread) {
      FALTUNG_NO_UNROLL
      for (int at = 0; at < strips; ++at) {
        const Cell cell = cell_of(tile, {0, packed_output}, at * threads + thread);
        if (cell.place.end == 0) continue;
        Strip<T> residuals;
        if (arrays.post_ops.residual != nullptr)
          residuals.load(arrays.post_ops.residual, cell.place.residual());
        float values[length];
        FALTUNG_UNROLL
        for (int i = 0; i < length; ++i) values[i] = shared[cell.start + i * cell.step];
        arrays.finish(values, residuals, cell.place);
      }
    });
  }
};

template <class T>
void launch_transposer(const Arrays<T>& arrays, const Layout& layout, GpuStream stream) {
  constexpr int tile_bits = Transposer<T>::tile_bits;
  Transposer<T> kernel = {arrays, layout};
  auto sizes = layout.sizes();
  const int shorter = sizes[0] < sizes[1] ? 0 : 1;
  const auto needed =
      static_cast<int>(std::bit_width(static_cast<std::size_t>(sizes[shorter] - 1)));
  kernel.bits[shorter] = std::min(needed, tile_bits / 2);
  kernel.bits[1 - shorter] = tile_bits - kernel.bits[shorter];
  for (const int axis : {0, 1}) sizes[axis] = blocks_for(sizes[axis], 1 << kernel.bits[axis]);
  kernel.packed_input =
      layout.has_aligned_rows(arrays.input, layout.origin.input, &MapAxis::input, 1);
  kernel.packed_output =
      layout.has_aligned_rows(arrays.output, layout.origin.output, &MapAxis::output, 0);
  Grid<max_rank>::cover(sizes, layout.rank, [&](const Grid<max_rank>& grid) {
    kernel.grid = grid;
    launch(kernel, grid.count(), sizeof(float) * kernel.pitch() << kernel.bits[1], stream);
  });
}

template <class T>
void launch_streamer(const Arrays<T>& arrays, const Layout& layout, GpuStream stream) {
  constexpr int length = strip_length<T>;
  Streamer<T> kernel = {arrays, layout};
  auto sizes = layout.sizes();
  const bool aligned =
      layout.has_aligned_rows(arrays.output, layout.origin.output, &MapAxis::output, 0);
  if (layout.axes[0].output == 1 &&
      (sizes[0] >= fewest_ragged_strips * length || (aligned && sizes[0] % length == 0))) {
    sizes[0] = blocks_for(sizes[0] + (aligned ? 0 : length - 1), length);
  } else {
    kernel.along = static_cast<int>(std::max_element(sizes.begin(), sizes.begin() + layout.rank) -
                                    sizes.begin());
    kernel.spacing = sizes[kernel.along] = blocks_for(sizes[kernel.along], length);
  }
  kernel.step.advance(layout.axes[kernel.along], std::max<Index>(kernel.spacing, 1));
  Grid<max_rank>::cover(sizes, layout.rank, [&](const Grid<max_rank>& grid) {
    kernel.grid = grid;
    launch(kernel, blocks_for(grid.count(), Streamer<T>::threads * Streamer<T>::strips), 0, stream);
  });
}

}  // namespace

void launch_map(const Map& map, const Operands& operands, GpuStream stream) {
  Layout layout(map, operands);
  const int input_axis = layout.input_axis();
  const bool is_short = layout.axes[input_axis].size < shortest_tiled_axis;
  const bool tiled = input_axis != 0 && !is_short && layout.axes[0].size >= shortest_tiled_axis;
  // Without tiles, the shorter of the two axes goes first, so that a warp spans both.
  if (input_axis != 0) layout.move(input_axis, is_short ? 0 : 1);
  const bool biased = operands.bias != nullptr || operands.input == nullptr || operands.number != 0;
  const Epilogue epilogue = {biased ? BiasKind::vector : BiasKind::none, true, map.activation};
  with_element(map.dtype, [&]<class T>(T) {
    const Arrays<T> arrays = {static_cast<const T*>(operands.input),
                              static_cast<T*>(operands.output), GpuPostOps<T>(epilogue, operands)};
    (tiled ? launch_transposer<T> : launch_streamer<T>)(arrays, layout, stream);
  });
}

}  // namespace faltung::cuda
