// The kernels that run after a vendor's engine: the repair of sums that a transform has spoilt, and
// pooling with the post-ops. Post-ops without pooling are left to launch_map().
#include "cuda/kernels/definition.hpp"
#include "cuda/kernels/image.hpp"
#include "cuda/kernels/image_grid.hpp"
#include "cuda/kernels/map.hpp"
#include "cuda/kernels/strip.hpp"

namespace faltung::cuda {
namespace {

/// Recomputes each sum that is not finite. It is a pass of its own, which usually only reads,
/// because the definition needs so many registers that a fused kernel would have too few threads to
/// stream.
template <class T>
struct Repairer {
  static constexpr int threads = ImageGrid::threads;
  static constexpr int resident_blocks = 2;
  /// A thread checks so many channels. That many loads in flight make up for the few threads.
  static constexpr int channels = 16;
  static constexpr int length = strip_length<T>;

  Definition<T> definition;
  T* sums;
  ImageStrides strides;
  ImageGrid grid{};

  FALTUNG_DEVICE void operator()(Block& block) const {
    grid.visit(block, [&](const ImageGrid::WorkItem& item) {
      const Index left = definition.p.groups * definition.p.out_channels - item.channel;
      const Index start = offset_of(strides, item.image, item.channel, item.pixel);
      Strip<T> given[channels / length];
      FALTUNG_UNROLL
      for (int at = 0; at < channels; at += length) {
        if (at >= left) break;
        given[at / length].load(
            sums, {start + at * strides.channel, strides.channel, 0, strip_end<T>(left - at)});
      }
      unsigned spoilt = 0;
      FALTUNG_UNROLL
      for (int at = 0; at < channels; ++at)
        spoilt |= is_finite(given[at / length][at % length]) ? 0U : 1U << at;
      FALTUNG_NO_UNROLL
      for (int at = 0; spoilt != 0; ++at, spoilt >>= 1) {
        if ((spoilt & 1) == 0) continue;
        round_to(sums[start + at * strides.channel],
                 definition.sum(item.image, item.channel + at, item.pixel));
      }
    });
  }
};

/// A thread pools one strip of channels.
template <class T>
struct Pooler {
  static constexpr int threads = ImageGrid::threads;
  static constexpr int resident_blocks = 3;
  static constexpr int length = strip_length<T>;
  using WorkItem = ImageGrid::WorkItem;

  ConvProblem p;
  const T* sums;
  ImageStrides strides;
  T* output;
  GpuPostOps<T> post_ops;
  /// If the post-ops keep the order of a channel's sums, only the largest sum needs them.
  bool pools_first =
      !p.epilogue.residual && p.pool[1].dilation == 1 && p.pool[2].dilation == 1 &&
      p.pool[0].is_identity() &&
      (post_ops.activate.kind == Activation::none || post_ops.activate.kind == Activation::relu ||
       post_ops.activate.kind == Activation::relu6);
  ImageGrid grid{};

  FALTUNG_DEVICE StripPlace place(const ImageStrides& of, const WorkItem& item,
                                  const Extent& at) const {
    return {offset_of(of, item.image, item.channel, at), of.channel, 0,
            strip_end<T>(p.groups * p.out_channels - item.channel)};
  }

  FALTUNG_DEVICE StripPlace bias_place(const WorkItem& item) const {
    return place({.channel = p.epilogue.bias == BiasKind::vector ? 1 : 0}, item, {});
  }

  /// Loads 2x2 squares, to keep four loads in flight. At an edge, some of the four coincide.
  FALTUNG_DEVICE void pool_before_post_ops(const WorkItem& item, float (&largest)[length]) const {
    const auto range = [&](int axis) {
      const Window& w = p.pool[axis];
      const Index start = item.pixel[axis] * w.stride - w.pad;
      return std::array{std::max<Index>(start, 0), std::min(start + w.kernel, w.input)};
    };
    const auto [top, bottom] = range(1);
    const auto [left, right] = range(2);
    FALTUNG_NO_UNROLL
    for (Index y = top; y < bottom; y += 2) {
      FALTUNG_NO_UNROLL
      for (Index x = left; x < right; x += 2) {
        const Index down = y + 1 < bottom ? strides.spatial[1] : 0;
        const Index across = x + 1 < right ? strides.spatial[2] : 0;
        const StripPlace corner = place(strides, item, {item.pixel[0], y, x});
        Strip<T> square[4];
        FALTUNG_UNROLL
        for (int at = 0; at < 4; ++at)
          square[at].load(sums, {corner.offset + at / 2 * down + at % 2 * across, corner.stride, 0,
                                 corner.end});
        FALTUNG_UNROLL
        for (int at = 0; at < 4 * length; ++at)
          largest[at % length] = larger(largest[at % length], square[at / length][at % length]);
      }
    }
    post_ops(largest, bias_place(item), {});
  }

  FALTUNG_DEVICE void pool_after_post_ops(const WorkItem& item, float (&largest)[length]) const {
    for_each_pooled(p.pool, item.pixel, [&](const Extent& at) {
      Strip<T> given;
      Strip<T> residuals;
      given.load(sums, place(strides, item, at));
      if (post_ops.residual != nullptr)
        residuals.load(post_ops.residual, place(p.residual, item, at));
      float values[length];
      FALTUNG_UNROLL
      for (int i = 0; i < length; ++i) values[i] = given[i];
      post_ops(values, bias_place(item), residuals);
      FALTUNG_UNROLL
      for (int i = 0; i < length; ++i) largest[i] = larger(largest[i], values[i]);
    });
  }

  FALTUNG_DEVICE void operator()(Block& block) const {
    grid.visit(block, [&](const WorkItem& item) {
      float largest[length];
      FALTUNG_UNROLL
      for (float& value : largest) value = -HUGE_VALF;
      pools_first ? pool_before_post_ops(item, largest) : pool_after_post_ops(item, largest);
      Strip<T>::rounded(largest).store(output, place(p.output, item, item.pixel));
    });
  }
};

void repair(const ConvProblem& p, const Sums& sums, const Operands& operands, GpuStream stream) {
  const ImageShape shape = {
      p.batch, p.groups * p.out_channels, {p.axes[0].output, p.axes[1].output, p.axes[2].output}};
  with_element(p.types.input, [&]<class T>(T) {
    Repairer<T> kernel = {Definition<T>(p, operands), static_cast<T*>(sums.data), sums.strides};
    ImageGrid::launch_over(kernel, shape, Repairer<T>::channels, sums.strides, sums.strides,
                           stream);
  });
}

void pool(const ConvProblem& p, const Sums& sums, const Operands& operands, GpuStream stream) {
  with_element(p.types.input, [&]<class T>(T) {
    Pooler<T> kernel = {p, static_cast<const T*>(sums.data), sums.strides,
                        static_cast<T*>(operands.output), GpuPostOps<T>(p.epilogue, operands)};
    ImageGrid::launch_over(kernel, output_shape(p), strip_length<T>, sums.strides, p.output,
                           stream);
  });
}

void map_post_ops(const ConvProblem& p, const Sums& sums, const Operands& operands,
                  GpuStream stream) {
  const bool biased = p.epilogue.bias != BiasKind::none;
  Map map = {.dtype = p.types.input, .activation = p.epilogue.activation};
  map.add({p.batch, sums.strides.outer, 0, p.residual.outer, p.output.outer});
  map.add({p.groups * p.out_channels, sums.strides.channel,
           p.epilogue.bias == BiasKind::vector ? 1 : 0, p.residual.channel, p.output.channel});
  for (int axis = 0; axis < spatial_axes; ++axis) {
    map.add({p.axes[axis].output, sums.strides.spatial[axis], 0, p.residual.spatial[axis],
             p.output.spatial[axis]});
  }
  launch_map(map,
             {.input = sums.data,
              .bias = biased ? operands.bias : nullptr,
              .residual = p.epilogue.residual ? operands.residual : nullptr,
              .output = operands.output,
              .number = biased ? operands.number : 0},
             stream);
}

}  // namespace

void launch_finish(const ConvProblem& p, const Sums& sums, const Operands& operands,
                   GpuStream stream) {
  if (sums.needs_repair) repair(p, sums, operands, stream);
  if (p.pooled()) return pool(p, sums, operands, stream);
  if (sums.data != operands.output || p.epilogue != Epilogue{})
    map_post_ops(p, sums, operands, stream);
}

}  // namespace faltung::cuda
