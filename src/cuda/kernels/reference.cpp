// The reference kernels of a convolution and of its weight gradient.
#include "cuda/kernels/reference.hpp"

#include "cuda/kernels/definition.hpp"
#include "cuda/kernels/image_grid.hpp"
#include "cuda/kernels/odometer.hpp"
#include "cuda/kernels/strip.hpp"

namespace faltung::cuda {
namespace {

template <class T>
struct Convolution {
  static constexpr int threads = ImageGrid::threads;

  Definition<T> definition;
  T* output;
  GpuPostOps<T> post_ops;
  ImageGrid grid{};

  FALTUNG_DEVICE void operator()(Block& block) const {
    grid.visit(block, [&](const ImageGrid::WorkItem& item) {
      const ConvProblem& p = definition.p;
      const Index bias_at = p.epilogue.bias == BiasKind::vector ? item.channel : 0;
      float largest = -HUGE_VALF;
      for_each_pooled(p.pool, item.pixel, [&](const Extent& at) {
        const float sum = definition.sum(item.image, item.channel, at);
        largest = larger(
            largest, post_ops(sum, bias_at, offset_of(p.residual, item.image, item.channel, at)));
      });
      round_to(output[offset_of(p.output, item.image, item.channel, item.pixel)], largest);
    });
  }
};

template <class T>
struct WeightGradient {
  static constexpr int threads = most_lanes;
  static constexpr int rank = spatial_axes + 3;

  ConvProblem p;
  const T* input;
  const T* grad_output;
  T* grad_weight;
  int lanes;
  Odometer step;
  Grid<rank> grid{};

  struct Weight {
    Index group = 0;
    Index out = 0;
    Index in = 0;
    Extent tap{};
  };

  /// Calls visit(weight) if the thread has one.
  template <class Visit>
  FALTUNG_DEVICE void with_weight(const Block& block, int thread, const Visit& visit) const {
    const unsigned number = block.index() * (threads / lanes) + thread / lanes;
    if (number >= grid.count()) return;
    const auto at = grid[number];
    visit(Weight{at[5], at[4], at[3], {at[2], at[1], at[0]}});
  }

  FALTUNG_DEVICE float share(const Weight& weight, int lane) const {
    const Index in = weight.group * p.in_channels + weight.in;
    const Index out = weight.group * p.out_channels + weight.out;
    LongSum total;
    for (auto at = Odometer::at(lane, p.axes); at.image < p.batch; at.advance(step, p.axes)) {
      Extent source;
      FALTUNG_UNROLL
      for (int axis = 0; axis < spatial_axes; ++axis) {
        const Window& w = p.axes[axis];
        source[axis] = unpadded(at.pixel[axis] * w.stride + weight.tap[axis] * w.dilation - w.pad,
                                w.input, p.padding_mode);
      }
      if (source[0] < 0 || source[1] < 0 || source[2] < 0) continue;
      total.add(widened(input[offset_of(p.input, at.image, in, source)]) *
                widened(grad_output[offset_of(p.output, at.image, out, at.pixel)]));
    }
    return total.value();
  }

  FALTUNG_DEVICE void operator()(Block& block) const {
    auto* shares = block.shared<float>();
    block.step([&](int thread) {
      shares[thread] = 0;
      with_weight(block, thread,
                  [&](const Weight& weight) { shares[thread] = share(weight, thread % lanes); });
    });
    for (int half = lanes / 2; half > 0; half /= 2) {
      block.step([&](int thread) {
        if ((thread & (lanes - 1)) < half) shares[thread] += shares[thread + half];
      });
    }
    block.step([&](int thread) {
      if (thread % lanes != 0) return;
      with_weight(block, thread, [&](const Weight& weight) {
        const Index within = offset_of(p.weight, weight.out, weight.in, weight.tap);
        round_to(grad_weight[weight.group * p.weight_group + within], shares[thread]);
      });
    });
  }
};

}  // namespace

void launch_reference(const ConvProblem& p, const Operands& operands, GpuStream stream) {
  with_element(p.types.input, [&]<class T>(T) {
    Convolution<T> kernel = {Definition<T>(p, operands), static_cast<T*>(operands.output),
                             GpuPostOps<T>(p.epilogue, operands)};
    ImageGrid::launch_over(kernel, output_shape(p), 1, p.input, p.output, stream);
  });
}

void launch_gradient_reference(const ConvProblem& p, int lanes, const Operands& operands,
                               GpuStream stream) {
  with_element(p.types.input, [&]<class T>(T) {
    using Kernel = WeightGradient<T>;
    Kernel kernel = {p,
                     static_cast<const T*>(operands.input),
                     static_cast<const T*>(operands.weight),
                     static_cast<T*>(operands.output),
                     lanes,
                     Odometer::at(lanes, p.axes)};
    Grid<Kernel::rank>::cover({p.axes[2].kernel, p.axes[1].kernel, p.axes[0].kernel, p.in_channels,
                               p.out_channels, p.groups},
                              Kernel::rank, [&](const Grid<Kernel::rank>& grid) {
                                kernel.grid = grid;
                                launch(kernel, blocks_for(grid.count(), Kernel::threads / lanes),
                                       Kernel::threads * sizeof(float), stream);
                              });
  });
}

}  // namespace faltung::cuda
