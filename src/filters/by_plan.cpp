// Filters an array with a large kernel. It reduces the pass to convolutions on patches that are
// large enough to hold many tiles of an FFT. A patch holds its boundary, unless that is zeros.
#include "api/conv_problem.hpp"
#include "api/views.hpp"
#include "filters/sweeps.hpp"

namespace faltung::filters {
namespace {

template <class T>
class PlannedSweep {
 public:
  PlannedSweep(const Filter& filter, const Tensor& input, const MutableView& output)
      : filter_(filter),
        pass_(filter.passes[0]),
        input_shape_(input.shape),
        output_(output),
        kernels_(runner_.step.signals<T>()),
        source_(kernels_, input, filter.boundaries, fill_of<T>(filter)),
        halos_(halos_of(filter)),
        weights_(graph::converted(pass_.weights, graph::type_of<T>(), true)) {
    for (const bool is_filtered : {true, false}) {
      for (const Index axis : axes_from_innermost(input.shape, input.strides)) {
        if ((halos_[static_cast<int>(axis)] > 0) == is_filtered) axes_.push_back(axis);
      }
    }
  }

  bool run() const {
    // A larger patch would waste less of the FFT's tiles at its edges, and take more memory.
    constexpr Index patch_bytes = 32 << 20;
    const Tiling tiling(output_.shape, halos_, halos_, patch_bytes / sizeof(T), 1);
    const std::span weights(static_cast<const T*>(weights_.data),
                            count_elements("the weights", weights_.shape));
    const bool hides = pass_.order == Order::sparse && std::ranges::count(weights, 0) > 0;
    for (Index number = 0; number < tiling.count; ++number) {
      const Box box = tiling.box(number, axes_);
      Box window = window_of(box, filter_, halos_);
      const Padding zeros = take_zeros(window);
      const Patch patch(axes_, window);
      std::atomic<bool> is_finite = true;
      for_each_slab(window, patch, [&](const Box& slab, T* part, Index count) {
        source_.gather(slab, patch.layout, part);
        if (hides && !are_finite(part, count)) is_finite = false;
      });
      if (!is_finite) return false;
      convolve(patch, window, zeros, box);
    }
    return true;
  }

 private:
  struct Patch {
    PatchLayout layout;
    std::shared_ptr<void> memory;

    Patch(const Dims& axes, const Box& box)
        : layout(axes, sizes_of(box, axes.size())),
          memory(allocate(layout.size * sizeof(T), "a filter's patch")) {}

    T* data() const { return static_cast<T*>(memory.get()); }
  };

  static Dims sizes_of(const Box& box, int rank) {
    Dims sizes;
    for (int axis = 0; axis < rank; ++axis) sizes.push_back(box[axis].size);
    return sizes;
  }

  static bool are_finite(const T* values, Index count) {
    int found = 0;
    for (Index at = 0; at < count; ++at)
      found |= std::abs(values[at]) <= std::numeric_limits<T>::max() ? 0 : 1;
    return found == 0;
  }

  /// Leaves a boundary of zeros out of the window, and returns it as padding. The check of the FFT
  /// then need not add up its terms.
  Padding take_zeros(Box& window) const {
    Dims before;
    Dims after;
    for (int level = axes_.size(); level-- > 0;) {
      const auto axis = static_cast<int>(axes_[level]);
      if (halos_[axis] == 0) continue;
      const Range whole = window[axis];
      const Range inside = steps_within(whole.first, 1, whole.size, 0, input_shape_[axis]);
      if (filter_.boundaries[axis] == Boundary::constant && fill_of<T>(filter_) == 0 &&
          inside.size > 0)
        window[axis] = {whole.first + inside.first, inside.size};
      before.push_back(window[axis].first - whole.first);
      after.push_back(whole.end() - window[axis].end());
    }
    return Padding::sides(PerAxis(before), PerAxis(after));
  }

  /// Shares the patch among the threads, and calls body(box, elements, count) for each part.
  template <class Body>
  void for_each_slab(const Box& box, const Patch& patch, const Body& body) const {
    int level = axes_.size() - 1;
    while (level > 0 && box[axes_[level]].size == 1) --level;
    const auto axis = static_cast<int>(axes_[level]);
    const int team = runner_.step.team_for(real(patch.layout.size));
    const Blocks slabs(box[axis].size, ceil_div(box[axis].size, team));
    const Index stride = patch.layout.strides[axis];
    runner_.for_each_task({slabs.count, team}, [&](Index task, const Worker&) {
      Box slab = box;
      slab[axis] = {box[axis].first + slabs[task].first, slabs[task].size};
      body(slab, patch.data() + slabs[task].first * stride, slabs[task].size * stride);
    });
  }

  /// Views an array as (batch, 1, filtered axes...). Returns nothing unless the other axes merge.
  std::optional<MutableView> as_images(const void* data, const Dims& sizes,
                                       const Dims& strides) const {
    Dims order;
    Dims shape = {1, 1};
    for (int level = axes_.size(); level-- > 0;) {
      const auto axis = static_cast<int>(axes_[level]);
      order.push_back(axis);
      halos_[axis] > 0 ? shape.push_back(sizes[axis]) : void(shape[0] *= sizes[axis]);
    }
    const auto view =
        graph::Slot{{}, weights_.type, sizes, strides}.permuted(order).reshaped(shape);
    if (!view) return std::nullopt;
    return MutableView(const_cast<void*>(data), view->type, view->shape, view->strides);
  }

  void convolve(const Patch& patch, const Box& window, const Padding& zeros, const Box& box) const {
    const int rank = axes_.size();
    const auto run = [&](const std::optional<MutableView>& out) {
      const View input =
          as_images(patch.data(), sizes_of(window, rank), patch.layout.strides).value();
      const View weight = as_images(weights_.data, weights_.shape, weights_.strides).value();
      execute(ConvDescription(input, weight, {.padding = zeros}, {}, false)
                  .problem(out.value().strides),
              {.input = input.data,
               .weight = weight.data,
               .output = out.value().data,
               .stands_for_float32 = filter_.sums == DType::float32},
              nullptr);
    };
    if (output_.dtype == weights_.type && pass_.divisor == 1) {
      const T* first = static_cast<T*>(output_.data) + offset_of(box, output_.strides);
      if (const auto out = as_images(first, sizes_of(box, rank), output_.strides)) return run(out);
    }
    const Patch sums(axes_, box);
    run(as_images(sums.data(), sizes_of(box, rank), sums.layout.strides));
    for_each_slab(box, sums, [&](const Box& slab, T* part, Index count) {
      if (pass_.divisor != 1) kernels_.divide(part, count, static_cast<T>(pass_.divisor));
      scatter(kernels_.conversions, part, sums.layout, slab, output_);
    });
  }

  const Filter& filter_;
  const Pass& pass_;
  Dims input_shape_;
  const MutableView& output_;
  graph::StepRunner runner_;
  const SignalKernels<T>& kernels_;
  Extended<T> source_;
  Dims halos_;
  Tensor weights_;
  Dims axes_;  ///< The filtered axes are the innermost of a patch.
};

}  // namespace

bool sweep_by_plan(const Filter& filter, const Tensor& input, const MutableView& output) {
  std::optional<ScopedOptions> exact;
  if (!is_float(input.type) && current_options().accuracy == Accuracy::fast)
    exact.emplace(Options{.accuracy = Accuracy::standard});
  // An output that fails the check costs a term for each tap. With more taps than this, it pays to
  // transform in float64, after which hardly any fails.
  constexpr Index most_float32_taps = 1 << 15;
  const bool is_narrow =
      filter.sums == DType::float32 &&
      count_elements("the weights", filter.passes[0].weights.shape) <= most_float32_taps;
  return is_narrow ? PlannedSweep<float>(filter, input, output).run()
                   : PlannedSweep<double>(filter, input, output).run();
}

}  // namespace faltung::filters
