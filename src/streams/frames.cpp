// Lays out frames, and copies them.
#include "filters/extended.hpp"
#include "streams/processor.hpp"

namespace faltung::streams {
namespace {

class Copying final : public Cloneable<Copying> {
 public:
  explicit Copying(Extension extension) : how_(std::move(extension)) {}

  std::string describe() const override { return "copy"; }
  std::optional<double> uniform_work() const override {
    return work_of_a_byte * real(how_.frames.bytes);
  }

  void run(const Work& work) override {
    const Frames& frames = how_.frames;
    if (how_.head.shape.empty()) {
      std::copy_n(work.inputs[0].data, work.steps * frames.bytes, work.outputs[0].data);
      return;
    }
    const Index first = work.first - length_of(how_.head);
    const Index end = first + work.steps;
    const auto boundary = how_.mode == Extension::Mode::given  ? filters::Boundary::constant
                          : how_.mode == Extension::Mode::edge ? filters::Boundary::nearest
                                                               : filters::Boundary::mirror;
    for (Index at = first; at < end;) {
      const filters::Stretch part = filters::stretch_at(boundary, work.length, at, end - at);
      std::byte* const to = work.outputs[0].data + (at - first) * frames.bytes;
      Tensor from =
          frames.view(work.inputs[0].data + (part.source - first) * frames.bytes, part.size);
      from.strides[frames.axis] *= part.direction;
      if (part.is_fill) {
        const Tensor& given = at < 0 ? how_.head : how_.tail;
        const Index start = at < 0 ? at + length_of(given) : at - work.length;
        from.strides = given.strides;
        from.data = static_cast<const std::byte*>(given.data) +
                    start * given.strides[frames.axis] * size_of(frames.type);
      }
      copy_tensor(work.kernels, from, frames.view(to, part.size));
      at += part.size;
    }
  }

 private:
  Index length_of(const Tensor& part) const { return part.shape[how_.frames.axis]; }

  Extension how_;
};

}  // namespace

Frames::Frames(DType element, const Dims& sizes, int time)
    : type(element), axis(time), shape(sizes) {
  shape[axis] = 1;
  graph::Order order = {axis};
  for (int other = 0; other < shape.size(); ++other) {
    if (other != axis) order.push_back(other);
  }
  strides = graph::strides_in(axis >= 2 ? graph::with_innermost(order, 1) : order, shape);
  bytes = static_cast<Index>(graph::count_bytes(type, shape));
  strides[axis] = bytes / size_of(type);
}

void copy_tensor(const KernelSet& kernels, const Tensor& from, const Tensor& to) {
  std::array<CopyAxis, max_rank> axes;
  for (int at = 0; at < to.shape.size(); ++at) {
    if (to.shape[at] == 0) return;
    axes[at] = {to.shape[at], from.strides[at], to.strides[at]};
  }
  graph::copier(kernels, to.type, from.type)(from.data, const_cast<void*>(to.data), axes.data(),
                                             std::max(to.shape.size(), 1));
}

ProcessorPtr by_copying(Extension extension) {
  return std::make_unique<Copying>(std::move(extension));
}

}  // namespace faltung::streams
