// The kernel that copies an image with its padding, for engines that cannot pad it themselves. Each
// thread moves one strip of a pixel's channels.
#include "cuda/kernels/definition.hpp"
#include "cuda/kernels/image.hpp"
#include "cuda/kernels/image_grid.hpp"
#include "cuda/kernels/strip.hpp"

namespace faltung::cuda {
namespace {

template <class T>
struct Padder {
  static constexpr int threads = ImageGrid::threads;

  const T* from;
  T* to;
  ImageStrides from_strides;
  ImageStrides to_strides;
  Windows axes;
  PaddingMode mode;
  Index channels;
  ImageGrid grid{};

  FALTUNG_DEVICE void operator()(Block& block) const {
    grid.visit(block, [&](const ImageGrid::WorkItem& item) {
      Extent source;
      FALTUNG_UNROLL
      for (int axis = 0; axis < spatial_axes; ++axis)
        source[axis] = unpadded(item.pixel[axis] - axes[axis].pad, axes[axis].input, mode);
      const int end = strip_end<T>(channels - item.channel);
      Strip<T> strip;
      if (source[0] >= 0 && source[1] >= 0 && source[2] >= 0) {
        strip.load(from, {offset_of(from_strides, item.image, item.channel, source),
                          from_strides.channel, 0, end});
      }
      strip.store(to, {offset_of(to_strides, item.image, item.channel, item.pixel),
                       to_strides.channel, 0, end});
    });
  }
};

}  // namespace

void launch_pad(const ConvProblem& p, const void* input, const ImageStrides& to_strides, void* to,
                GpuStream stream) {
  ImageShape shape = {p.batch, p.groups * p.in_channels};
  if (shape.channels == 0) return;
  for (int axis = 0; axis < spatial_axes; ++axis)
    shape.size[axis] = p.axes[axis].reach(p.axes[axis].output);
  with_element(p.types.input, [&]<class T>(T) {
    Padder<T> kernel = {static_cast<const T*>(input),
                        static_cast<T*>(to),
                        p.input,
                        to_strides,
                        p.axes,
                        p.padding_mode,
                        shape.channels};
    ImageGrid::launch_over(kernel, shape, strip_length<T>, p.input, to_strides, stream);
  });
}

}  // namespace faltung::cuda
