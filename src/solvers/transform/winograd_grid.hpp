// The loops over the tiles of a box, and the transform of one tile along all its axes. The forward
// convolution and the weight gradient share them.
#pragma once

#include "solvers/transform/winograd_tiling.hpp"

namespace faltung {

/// A view of a tile, with a stride for each spatial axis. Each element is a contiguous run of
/// channels.
template <class T>
struct Grid {
  T* data;
  Extent strides;
};

inline Index dot(const Extent& a, const Extent& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

/// Returns the strides of a dense array of these sizes whose elements lie `unit` apart.
inline Extent strides_of(const Extent& sizes, Index unit) {
  return {sizes[1] * sizes[2] * unit, sizes[2] * unit, unit};
}

/// Calls visit(position) for each position of a box of these sizes.
template <class Visit>
void for_each_position(const Extent& sizes, const Visit& visit) {
  for (Index z = 0; z < sizes[0]; ++z) {
    for (Index y = 0; y < sizes[1]; ++y) {
      for (Index x = 0; x < sizes[2]; ++x) visit(Extent{z, y, x});
    }
  }
}

/// Calls visit(number, image, origin) for each tile of `covering`, a box of whole tiles. The image
/// and the origin count from its corner. Returns the number of tiles.
template <class Visit>
Index for_each_tile(const WinogradAxes& axes, const Box& covering, const Visit& visit) {
  const auto along = [&](int at, const auto& inner) {
    const WinogradAxis& axis = axes[at];
    const Index interleaved = axis.points == 1 ? 1 : axis.shift;
    for (Index start = 0; start < covering[at + 1].size; start += axis.pitch()) {
      for (Index phase = 0; phase < interleaved; ++phase) inner(start + phase);
    }
  };
  Index number = 0;
  for (Index image = 0; image < covering[0].size; ++image) {
    along(0, [&](Index z) {
      along(1, [&](Index y) {
        along(2, [&](Index x) { visit(number++, image, Extent{z, y, x}); });
      });
    });
  }
  return number;
}

/// The stages multiply by B^T, A^T and A, in this order. Only the weight gradient uses the last.
enum class Stage : std::uint8_t { inputs_to_points, points_to_outputs, outputs_to_points };

/// Returns whether one pass of a stage can take both inner axes.
template <Stage Which>
bool joins_inner_axes(const WinogradAxes& axes) {
  const auto& [z, y, x] = axes;
  if (Which == Stage::inputs_to_points) return y.points > 1 && x.points > 1;
  return Which == Stage::points_to_outputs && y.taps == x.taps && x.taps >= 3 &&
         x.taps <= TilePlane<float>::most_taps;
}

/// Transforms `width` channels of a tile, in one pass for each axis or for both inner ones. The
/// last pass writes to `to`, and the others to `buffer`. The width is rounded up to whole vectors,
/// since a load after a partial store has to wait for the cache. The surplus lanes stay in scratch,
/// and are overwritten or never read.
template <Stage Which, class T>
void transform_tile(const Kernels<T>& kernels, const WinogradAxes& axes, Grid<const T> from,
                    const Grid<T>& buffer, const Grid<T>& to, Index width) {
  const int last = axes[2].points > 1 ? 2 : axes[1].points > 1 ? 1 : 0;
  Extent sizes = each_axis(
      axes, Which == Stage::outputs_to_points ? &WinogradAxis::outputs : &WinogradAxis::points);
  width = (width + kernels.lanes - 1) & -kernels.lanes;
  const bool joins = joins_inner_axes<Which>(axes);
  for (int at = 0; at <= (joins ? 0 : last); ++at) {
    const auto points = static_cast<int>(axes[at].points);
    const auto outputs = static_cast<int>(axes[at].outputs);
    if (points == 1) continue;
    const Grid<T>& next = at == last ? to : buffer;
    const int across = at == 2 ? 1 : 2;
    const int outer = at == 0 ? 1 : 0;
    Lines<T> lines = {from.data,
                      next.data,
                      {1, from.strides[at], next.strides[at]},
                      {sizes[across], from.strides[across], next.strides[across]},
                      width};
    for (Index done = 0; done < sizes[outer]; ++done) {
      if constexpr (Which == Stage::inputs_to_points) {
        kernels.transforms.to_points(lines, points);
      } else if constexpr (Which == Stage::points_to_outputs) {
        kernels.transforms.from_points(lines, points, outputs);
      } else {
        kernels.transforms.outputs_to_points(lines, points, outputs);
      }
      lines.from += from.strides[outer];
      lines.to += next.strides[outer];
    }
    sizes[at] = Which == Stage::points_to_outputs ? outputs : points;
    from = {next.data, next.strides};
  }
  for (Index z = 0; joins && z < sizes[0]; ++z) {
    const TilePlane<T> plane = {from.data + z * from.strides[0],
                                to.data + z * to.strides[0],
                                {sizes[1], from.strides[1], to.strides[1]},
                                {sizes[2], from.strides[2], to.strides[2]},
                                width};
    if constexpr (Which == Stage::inputs_to_points) {
      kernels.transforms.plane_to_points(plane);
    } else {
      kernels.transforms.plane_from_points(plane, static_cast<int>(axes[2].taps));
    }
  }
}

/// The layout of transformed tiles. Each point has a matrix with a row for each tile, and in a row
/// the pieces lie side by side.
struct PointStrides {
  Index point;
  Index tile;
  Index piece;
};

/// Calls visit(offset in the patch, offset in a point's matrix) for each piece of each tile of
/// `covering`. Returns the number of tiles.
template <Stage Which, class Visit>
Index for_each_piece(const WinogradAxes& axes, const Box& covering, const PixelStrides& strides,
                     const PointStrides& to_strides, const Visit& visit) {
  const Extent pieces =
      Which == Stage::inputs_to_points ? each_axis(axes, &WinogradAxis::pieces) : Extent{1, 1, 1};
  const Extent positions = {strides.pixel[1], strides.pixel[2], strides.pixel[3]};
  Extent piece_steps;
  for (int at = 0; at < spatial_axes; ++at)
    piece_steps[at] = positions[at] * axes[at].shift * axes[at].taps;
  return for_each_tile(axes, covering, [&](Index tile, Index image, const Extent& origin) {
    const Index from = image * strides.pixel[0] + dot(origin, positions);
    Index row = tile * to_strides.tile;
    for_each_position(pieces, [&](const Extent& piece) {
      visit(from + dot(piece, piece_steps), row);
      row += to_strides.piece;
    });
  });
}

/// Returns a function transform(from, to), which takes the first `values` of each position of one
/// tile of a patch to points that lie `point_stride` apart. It works on one `slice` of them at a
/// time, for which `buffer` has room.
template <Stage Which, class T>
auto tile_transform(const Kernels<T>& kernels, const WinogradAxes& axes,
                    const PixelStrides& strides, Index values, Index slice, T* buffer,
                    Index point_stride) {
  const Extent points = each_axis(axes, &WinogradAxis::points);
  Extent steps;
  for (int at = 0; at < spatial_axes; ++at) steps[at] = strides.pixel[at + 1] * axes[at].shift;
  const Grid<T> between = {buffer, strides_of(points, slice)};
  const Extent point_strides = strides_of(points, point_stride);
  return [=, &kernels, &axes](const T* from, T* to) {
    for (Index done = 0; done < values; done += slice) {
      transform_tile<Which, T>(kernels, axes, {from + done, steps}, between,
                               {to + done, point_strides}, std::min(slice, values - done));
    }
  };
}

/// Transforms each piece of each tile of `covering`, as tile_transform() does. Returns the number
/// of tiles.
template <Stage Which, class T>
Index transform_patch(const Kernels<T>& kernels, const WinogradAxes& axes, const Box& covering,
                      const T* patch, const PixelStrides& strides, Index values, Index slice,
                      T* buffer, T* to, const PointStrides& to_strides) {
  const auto transform =
      tile_transform<Which>(kernels, axes, strides, values, slice, buffer, to_strides.point);
  return for_each_piece<Which>(axes, covering, strides, to_strides,
                               [&](Index from, Index row) { transform(patch + from, to + row); });
}

}  // namespace faltung
