// How the threads of a kernel share a batch of images: each has a few channels of one pixel.
#pragma once

#include <cstdlib>

#include "core/problem.hpp"
#include "cuda/kernels/grid.hpp"

namespace faltung::cuda {

/// Returns whether an image's channels are closer together than its pixels.
inline bool has_channels_last(const ImageStrides& strides) {
  return std::ranges::all_of(strides.spatial, [&](Index stride) {
    return stride == 0 || std::abs(strides.channel) < std::abs(stride);
  });
}

struct ImageShape {
  Index batch = 1;
  Index channels = 1;
  Extent size{};
};

class ImageGrid {
 public:
  static constexpr int threads = 256;

  /// The pixel and the channels on which one thread works.
  struct WorkItem {
    Index image = 0;
    Index channel = 0;  ///< This is the first of the thread's channels.
    Extent pixel{};
  };

  /// Launches a kernel that has a member `grid`, reads `from` and writes `to`.
  template <class Kernel>
  static void launch_over(Kernel& kernel, const ImageShape& shape, int channels_a_thread,
                          const ImageStrides& from, const ImageStrides& to, GpuStream stream) {
    const Index strips = blocks_for(shape.channels, channels_a_thread);
    Index near = 1;
    if (has_channels_last(from) || has_channels_last(to))
      near =
          has_channels_last(from) && has_channels_last(to) ? strips : std::min(strips, near_strips);
    ImageGrid& self = kernel.grid;
    self.channels_ = shape.channels;
    self.near_step_ = channels_a_thread;
    self.far_step_ = channels_a_thread * near;
    Grid<rank>::cover(
        {near, shape.size[2], shape.size[1], shape.size[0], blocks_for(strips, near), shape.batch},
        rank, [&](const Grid<rank>& grid) {
          self.grid_ = grid;
          launch(kernel, blocks_for(grid.count(), threads), 0, stream);
        });
  }

  /// Runs one step, in which each thread that has work calls visit(its item).
  template <class Visit>
  FALTUNG_DEVICE void visit(Block& block, const Visit& visit) const {
    block.step([&](int thread) {
      const unsigned number = block.index() * threads + thread;
      if (number >= grid_.count()) return;
      const auto at = grid_[number];
      const WorkItem item = {at[5], at[0] * near_step_ + at[4] * far_step_, {at[3], at[2], at[1]}};
      if (item.channel < channels_) visit(item);
    });
  }

 private:
  static constexpr int rank = spatial_axes + 3;

  /// When only one of the two arrays is channels-last, so many neighbouring threads share a pixel.
  /// More of them coalesce the accesses to that array better, and fewer those to the other.
  static constexpr Index near_strips = 4;

  Grid<rank> grid_;
  Index channels_ = 0;
  Index near_step_ = 0;
  Index far_step_ = 0;
};

/// Returns the shape of a convolution's output, after pooling.
inline ImageShape output_shape(const ConvProblem& p) {
  return {
      p.batch, p.groups * p.out_channels, {p.pool[0].output, p.pool[1].output, p.pool[2].output}};
}

}  // namespace faltung::cuda
