// Filters an array tile by tile. A task copies its padded box into a patch, and each pass filters
// one patch into the other, so that a separable filter reads and writes memory only once:
//
//     input --gather--> patch --pass--> patch --pass--> ... output
//
// The lanes run along a *row*. That is one axis, together with the short unfiltered axes inside it,
// such as the colours of a pixel.
#include "api/views.hpp"
#include "filters/sweeps.hpp"
#include "filters/taps.hpp"
#include "runtime/cpu.hpp"

namespace faltung::filters {
namespace {

/// The order of a patch's axes, of which the first `row_axes` make up a row.
struct RowChoice {
  Dims axes;
  int row_axes = 1;

  RowChoice(const Filter& filter, const Dims& halos, const Tensor& input, const Dims& shape)
      : axes(axes_from_innermost(input.shape, input.strides)) {
    constexpr Index long_row = 64;   // A row of so many elements fills a tile of the kernels.
    constexpr Index short_row = 24;  // A shorter one is worth transposing.
    Index width = shape[row()];
    for (; row_axes < axes.size() && width < long_row && halos[row()] == 0 &&
           filter.starts[row()] == 0;
         width *= shape[row()])
      ++row_axes;
    if (width >= short_row) return;
    for (int level = row_axes; level < axes.size(); ++level) {
      if (shape[static_cast<int>(axes[level])] > shape[row()])
        std::swap(axes[level], axes[row_axes - 1]);
    }
  }

  /// Returns the row's outermost axis, which is the only one that may be filtered or cut.
  int row() const { return static_cast<int>(axes[row_axes - 1]); }
};

template <class T>
class TilePass {
 public:
  TilePass(const Pass& pass, const SignalKernels<T>& kernels, const RowChoice& rows,
           const PatchLayout& layout)
      : pass_(pass), kernels_(kernels), rows_(rows), layout_(layout) {
    for (int level = rows.axes.size(); level-- > rows.row_axes;) {
      if (pass.weights.shape[axis_at(level)] > 1) down_ = axis_at(level);
    }
    if (is_ordered()) {
      down_ = -1;
      terms_ = ordered_terms(taps(), pass.order);
    } else if (down_ < 0) {
      columns_ = TapColumns<T>::of_line(taps(), kernels);
    } else {
      for (const Tap<T>& tap : taps())
        columns_.add(tap, layout.strides[down_], kernels.tallest_column);
    }
  }

  const Pass& pass() const { return pass_; }

  /// Forms outputs of the box's sizes. The rows of `to` have no gaps.
  void run(const Box& box, const T* from, T* to, const Dims& to_strides) const {
    descend(box, layout_.axes.size() - 1, from, to, to_strides);
  }

 private:
  int axis_at(int level) const { return static_cast<int>(layout_.axes[level]); }
  bool is_ordered() const { return std::is_integral_v<T> || pass_.order >= Order::row_major; }

  /// Lists the taps in row-major order, except that the axis `down_` runs fastest.
  std::vector<Tap<T>> taps() const {
    using Given = std::conditional_t<std::is_integral_v<T>, T, double>;
    const Tensor& weights = pass_.weights;
    std::vector<std::pair<Index, Index>> places = {{0, 0}};  // In the patch, and among the weights.
    const auto refine = [&](int axis) {
      if (weights.shape[axis] == 1) return;
      for (const auto& [offset, index] : std::exchange(places, {})) {
        for (Index at = 0; at < weights.shape[axis]; ++at)
          places.emplace_back(offset + at * layout_.strides[axis],
                              index + at * weights.strides[axis]);
      }
    };
    for (int axis = 0; axis < weights.shape.size(); ++axis) {
      if (axis != down_) refine(axis);
    }
    if (down_ >= 0) refine(down_);
    const bool skips_zeros = pass_.order == Order::sparse || pass_.order == Order::row_major;
    std::vector<Tap<T>> found;
    for (const auto& [offset, index] : places) {
      const Given weight = static_cast<const Given*>(weights.data)[index];
      if (weight != 0 || !skips_zeros) found.push_back({offset, static_cast<T>(weight)});
    }
    return found;
  }

  void descend(const Box& box, int level, const T* from, T* to, const Dims& to_strides) const {
    if (level < rows_.row_axes) return filter(box, from, to, to_strides);
    const int axis = axis_at(level);
    for (Index at = 0; at < (axis == down_ ? 1 : box[axis].size); ++at) {
      descend(box, level - 1, from + at * layout_.strides[axis], to + at * to_strides[axis],
              to_strides);
    }
  }

  void filter(const Box& box, const T* from, T* to, const Dims& to_strides) const {
    const Index width = box[rows_.row()].size * layout_.strides[rows_.row()];
    const Index rows = down_ < 0 ? 1 : box[down_].size;
    const Index stride = down_ < 0 ? 0 : to_strides[down_];
    if (is_ordered()) {
      kernels_.filter_in_order(terms_.data(), std::ssize(terms_), from, to, width);
    } else if (down_ < 0) {
      kernels_.filter_line(columns_.list(), from, to, width);
    } else {
      kernels_.filter_rows(columns_.list(), {from, layout_.strides[down_]}, {to, stride}, rows,
                           width);
    }
    for (Index row = 0; pass_.divisor != 1 && row < rows; ++row)
      kernels_.divide(to + row * stride, width, static_cast<T>(pass_.divisor));
  }

  const Pass& pass_;
  const SignalKernels<T>& kernels_;
  const RowChoice& rows_;
  PatchLayout layout_;  ///< The pass reads an array with these strides.
  int down_ = -1;       ///< The columns of taps run along this axis, or else along the row.
  TapColumns<T> columns_;
  std::vector<OrderedTerm<T>> terms_;
};

template <class T>
class TileSweep {
 public:
  TileSweep(const Filter& filter, const Tensor& input, const MutableView& output)
      : filter_(filter),
        input_(input),
        output_(output),
        kernels_(runner_.step.signals<T>()),
        source_(kernels_, input, filter.boundaries, fill_of<T>(filter)),
        halos_(halos_of(filter)),
        rows_(filter, halos_, input, output.shape),
        team_(runner_.step.team_for(work())),
        tiling_(cut()),
        layout_(rows_.axes, tiling_.padded(halos_), rows_.row_axes, kernels_.lanes) {}

  bool run() {
    // Beyond this ratio of a patch to its box, a pass through memory costs less than the halos.
    constexpr double most_overhead = 3;
    if (filter_.passes.size() > 1 &&
        real(count_elements("a patch", tiling_.padded(halos_))) >
            most_overhead * real(count_elements("a box", tiling_.sizes)))
      return false;
    for (const Pass& pass : filter_.passes) passes_.emplace_back(pass, kernels_, rows_, layout_);
    constexpr Index short_filter = 64;
    PatchLayout as_given = layout_;
    for (int level = rows_.row_axes; level < rows_.axes.size(); ++level) {
      const auto axis = static_cast<int>(rows_.axes[level]);
      as_given.strides[axis] = input_.strides[axis];
    }
    if (has_plain_rows(input_.data, input_.type, input_.shape, input_.strides) &&
        count_elements("the weights", filter_.passes[0].weights.shape) <= short_filter)
      in_place_.emplace(filter_.passes[0], kernels_, rows_, as_given);
    const Index patch = round_up(layout_.size, kernels_.lanes);
    runner_.for_each_task({tiling_.count, team_, 2 * patch * sizeof(T)},
                          [&](Index task, const Worker& worker) {
                            T* const scratch = reinterpret_cast<T*>(worker.scratch);
                            run_tile(tiling_.box(task, rows_.axes), scratch, scratch + patch);
                          });
    return true;
  }

 private:
  /// Returns the work in the units of an element-wise step.
  double work() const {
    double taps = 0;
    for (const Pass& pass : filter_.passes)
      taps += real(count_elements("the weights", pass.weights.shape));
    return real(count_elements("the result", output_.shape)) * (1 + taps / real(kernels_.lanes));
  }

  Tiling cut() const {
    // A short row costs about so many elements more in the copies and in the kernels' edges.
    constexpr Index row_waste = 192;
    constexpr Index tasks_each = 4;
    Dims wastes = halos_;
    Index unit = 1;
    Dims shape = output_.shape;
    for (int level = 0; level + 1 < rows_.row_axes; ++level)
      unit *= std::exchange(shape[static_cast<int>(rows_.axes[level])], 1);
    wastes[rows_.row()] += ceil_div(row_waste, unit);
    // The two patches take half of L2.
    const auto room = static_cast<Index>(cpu().l2_bytes / 4 / sizeof(T));
    Tiling tiling(shape, halos_, wastes, room / unit, team_ > 1 ? tasks_each * team_ : 1);
    for (int level = 0; level + 1 < rows_.row_axes; ++level) {
      const auto axis = static_cast<int>(rows_.axes[level]);
      tiling.sizes[axis] = output_.shape[axis];
      tiling.blocks[axis] = Blocks(output_.shape[axis], output_.shape[axis]);
    }
    return tiling;
  }

  /// Returns whether the kernels can use the rows of this array where they lie.
  bool has_plain_rows(const void* data, DType type, const Dims& shape, const Dims& strides) const {
    for (int level = 0; level < rows_.row_axes; ++level) {
      const auto axis = static_cast<int>(rows_.axes[level]);
      if (shape[axis] > 1 && strides[axis] != layout_.strides[axis]) return false;
    }
    return type == graph::type_of<T>() && reinterpret_cast<std::uintptr_t>(data) % sizeof(T) == 0;
  }

  void run_tile(const Box& box, T* from, T* to) const {
    Box window = window_of(box, filter_, halos_);
    const bool writes_in_place =
        has_plain_rows(output_.data, output_.dtype, output_.shape, output_.strides);
    for (const TilePass<T>& pass : passes_) {
      const bool is_first = &pass == &passes_.front();
      const bool is_last = &pass == &passes_.back();
      const Box before = window;
      for (int axis = 0; axis < halos_.size(); ++axis) {
        if (pass.pass().weights.shape[axis] == 1) continue;
        if (!is_first) source_.refill(before, layout_, axis, from);
        window[axis].size = box[axis].size;
      }
      const bool ends = is_last && writes_in_place;
      T* const sums = ends ? static_cast<T*>(output_.data) + offset_of(box, output_.strides) : to;
      const Dims& strides = ends ? output_.strides : layout_.strides;
      is_first ? run_first(before, window, from, sums, strides)
               : pass.run(window, from, sums, strides);
      if (ends) return;
      std::swap(from, to);
      if (!is_last && !is_float(output_.dtype)) make_whole(window, from, to);
    }
    scatter(kernels_.conversions, from, layout_, box, output_);
  }

  /// Runs the first pass from the window to the box. A short filter takes little longer than the
  /// copy would, so it reads the input in place, and only the ends of its rows go through a patch.
  void run_first(Box window, Box box, T* patch, T* sums, const Dims& strides) const {
    const int row = rows_.row();
    const Range all = box[row];
    const Index halo = window[row].size - all.size;
    bool is_inside = in_place_.has_value();
    for (int axis = 0; axis < halos_.size(); ++axis) {
      if (axis != row && (window[axis].first < 0 || window[axis].end() > input_.shape[axis]))
        is_inside = false;
    }
    Range inner = steps_within(all.first, 1, all.size, 0, input_.shape[row] - halo);
    if (!is_inside || inner.size == 0) inner = {};
    const auto sums_of = [&](Range part) {
      box[row].size = part.size;
      window[row] = {all.first + part.first, part.size + halo};
      return sums + part.first * layout_.strides[row];
    };
    for (const Range part : {Range{0, inner.first}, Range{inner.end(), all.size - inner.end()}}) {
      if (part.size == 0) continue;
      T* const to = sums_of(part);
      source_.gather(window, layout_, patch);
      passes_.front().run(box, patch, to, strides);
    }
    if (!in_place_ || inner.size == 0) return;
    T* const to = sums_of(inner);
    in_place_->run(box, static_cast<const T*>(input_.data) + offset_of(window, input_.strides), to,
                   strides);
  }

  /// Takes the values through the output's type.
  void make_whole(const Box& box, T* values, T* spare) const {
    std::array<CopyAxis, max_rank> loops;
    // Sums of float32 hold no integer that needs more than 32 bits.
    const bool fits = size_of(output_.dtype) <= Index{sizeof(T)};
    const int type = static_cast<int>(fits ? output_.dtype : DType::int32);
    for (int level = 0; level < layout_.axes.size(); ++level) {
      const auto axis = static_cast<int>(layout_.axes[level]);
      loops[level] = {box[axis].size, layout_.strides[axis], layout_.strides[axis]};
    }
    kernels_.conversions.narrow[type](values, spare, loops.data(), layout_.axes.size());
    kernels_.conversions.widen[type](spare, values, loops.data(), layout_.axes.size());
  }

  const Filter& filter_;
  const Tensor& input_;
  const MutableView& output_;
  graph::StepRunner runner_;
  const SignalKernels<T>& kernels_;
  Extended<T> source_;
  Dims halos_;
  RowChoice rows_;
  int team_;
  Tiling tiling_;
  PatchLayout layout_;
  std::vector<TilePass<T>> passes_;
  std::optional<TilePass<T>> in_place_;  ///< This is the first pass, on the input itself.
};

}  // namespace

bool sweep_in_tiles(const Filter& filter, const Tensor& input, const MutableView& output) {
  if (filter.sums == DType::int64) return TileSweep<std::int64_t>(filter, input, output).run();
  return filter.sums == DType::float32 ? TileSweep<float>(filter, input, output).run()
                                       : TileSweep<double>(filter, input, output).run();
}

}  // namespace faltung::filters
