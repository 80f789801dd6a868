// Runs a loop together with a max-pool, so that the pool's input, or its gradient, is only ever a
// box in a task's scratch. The windows of a box go by in planes of its two innermost axes.
#include "core/text.hpp"
#include "training/tiles.hpp"

namespace faltung::training {
namespace {

template <class T>
class PoolRun {
 public:
  PoolRun(const Sweep& sweep, const Pool& pool)
      : sweep_(sweep),
        pool_(pool),
        kernels_(sweep.call.kernels_of<T>()),
        copies_(copies_for(sweep.call.step.kernels, pool.values.dtype)),
        rank_(sweep.sizes.size()),
        windows_(sweep.sorted(pool.values.shape)),
        value_strides_(sweep.sorted(pool.values.strides)),
        winner_strides_(sweep.sorted(pool.winners.strides)) {
    Dims places = pool.values.shape;
    for (int axis = rank_ - 1; axis >= 0; taps_ *= pool.axes[axis--].kernel) places[axis] = taps_;
    places_ = sweep.sorted(places);
    for (int axis = 0; axis < rank_; ++axis) axes_[axis] = pool.axes[sweep.axes[axis]];
  }

  /// Each task takes a box of windows, and runs the loop on the pixels under them.
  void forward() const {
    Index strides = 1;
    for (const PoolAxis& axis : pool_.axes) strides *= axis.stride;
    Grid grid(windows_);
    for (int axis = 0; axis < rank_; ++axis) grid.grow(axis, sweep_.task_elements() / strides);
    Index most_pixels = 1;
    for (int axis = 0; axis < rank_; ++axis) {
      const PoolAxis& along = axes_[axis];
      most_pixels *=
          std::min(sweep_.sizes[axis], (grid[axis].size + 1) * along.stride + 2 * span_of(along));
    }
    run_tasks(grid, most_pixels, [&](const Box& windows, T* registers, const Scratch& scratch) {
      const Box pixels = pixels_under(windows);
      run_tiles(sweep_, pixels, registers, nullptr, {sweep_.loop.inputs(), scratch.pixels});
      for_each_plane(windows, [&](const Box& plane) {
        std::fill_n(scratch.winners, plane.count(), T{-1});
        for_each_tap(plane, pixels, scratch, kernels_.pool_tap);
        write(plane, scratch);
      });
    });
  }

  /// Each task takes a box of pixels, and gathers their gradients from the windows over them.
  void backward(const Grid& grid) const {
    run_tasks(
        grid, grid.box_elements(), [&](const Box& pixels, T* registers, const Scratch& scratch) {
          std::fill_n(scratch.pixels, pixels.count(), T{0});
          for_each_plane(windows_over(pixels), [&](const Box& plane) {
            read(plane, scratch);
            for_each_tap(plane, pixels, scratch, kernels_.unpool_tap);
          });
          run_tiles(sweep_, pixels, registers, sweep_.slab_of(grid, pixels), {0, scratch.pixels});
        });
  }

 private:
  struct Scratch {
    T* pixels;
    T* values;
    T* winners;
  };

  /// A plane has at most so many windows, which stay in L1 while the taps go by.
  static constexpr Index plane_elements = 8192 / sizeof(T);

  static Index span_of(const PoolAxis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }

  template <class Task>
  void run_tasks(const Grid& grid, Index pixels, const Task& task) const {
    constexpr Index line = 64 / sizeof(T);
    pixels = round_up(pixels, line);
    constexpr Index plane = plane_elements + 5 * line;  // The two lie in different sets of L1.
    sweep_.call.step.for_each_task(
        sweep_.division(grid, pixels + 2 * plane), [&](Index number, const Worker& worker) {
          T* const registers = reinterpret_cast<T*>(worker.scratch);
          T* const first = registers + sweep_.register_elements();
          task(grid.box(number), registers, {first, first + pixels, first + pixels + plane});
        });
  }

  /// The box also takes the pixels that no window meets, since the loop may store other outputs.
  Box pixels_under(const Box& windows) const {
    Box pixels = windows;
    for (int axis = 0; axis < rank_; ++axis) {
      const PoolAxis& along = axes_[axis];
      const Range range = windows.axes[axis];
      const Index size = sweep_.sizes[axis];
      const Index reach = (range.end() - 1) * along.stride + std::max(span_of(along), along.stride);
      const Index first =
          std::clamp<Index>(range.first * along.stride - along.padding, 0, size - 1);
      const Index end = range.end() == windows_[axis] ? size : reach - along.padding;
      pixels.axes[axis] = {first, std::clamp(end, first + 1, size) - first};
    }
    return pixels;
  }

  Box windows_over(const Box& pixels) const {
    Box windows = pixels;
    for (int axis = 0; axis < rank_; ++axis) {
      const PoolAxis& along = axes_[axis];
      const Range range = pixels.axes[axis];
      windows.axes[axis] = steps_within(-along.padding, along.stride, windows_[axis],
                                        range.first - span_of(along) + 1, range.end());
    }
    return windows;
  }

  template <class Visit>
  void for_each_plane(const Box& windows, const Visit& visit) const {
    if (windows.count() == 0) return;
    Grid planes(windows.sizes());
    for (const int axis : {0, 1}) planes.grow(axis, plane_elements);
    for (Index number = 0; number < planes.boxes(); ++number) {
      Box plane = planes.box(number);
      for (int axis = 0; axis < rank_; ++axis) plane.axes[axis].first += windows.axes[axis].first;
      visit(plane);
    }
  }

  /// Calls the kernel for each tap, on those windows of the plane in which it meets the pixels.
  void for_each_tap(const Box& plane, const Box& pixels, const Scratch& scratch,
                    void (*kernel)(const PoolTap<T>&)) const {
    const Index row = plane.axes[0].size;
    for (Index tap = 0; tap < taps_; ++tap) {
      Box met = plane;
      Index pixel = 0;
      for (int axis = rank_ - 1; axis >= 0; --axis) {
        const PoolAxis& along = axes_[axis];
        const Index start = plane.axes[axis].first * along.stride - along.padding +
                            tap / places_[axis] % along.kernel * along.dilation -
                            pixels.axes[axis].first;
        met.axes[axis] =
            steps_within(start, along.stride, plane.axes[axis].size, 0, pixels.axes[axis].size);
        pixel = pixel * pixels.axes[axis].size + start + met.axes[axis].first * along.stride;
      }
      if (met.count() == 0) continue;
      const Index window = met.axes[1].first * row + met.axes[0].first;
      kernel({.pixels = scratch.pixels + pixel,
              .pixel_row = pixels.axes[0].size * axes_[1].stride,
              .step = axes_[0].stride,
              .values = scratch.values + window,
              .winners = scratch.winners + window,
              .row = row,
              .rows = met.axes[1].size,
              .width = met.axes[0].size,
              .number = static_cast<T>(tap)});
    }
  }

  static std::uint8_t* start_of(const Box& plane, const MutableView& view, const Dims& strides) {
    Index offset = 0;
    for (int axis = 0; axis < plane.rank; ++axis) offset += plane.axes[axis].first * strides[axis];
    return static_cast<std::uint8_t*>(view.data) + offset * size_of(view.dtype);
  }

  /// Calls move(winners, step, position, count) for each run of a plane's winners.
  template <class Move>
  void for_each_run(const Box& plane, const Move& move) const {
    std::uint8_t* const winners = start_of(plane, pool_.winners, winner_strides_);
    const Index width = plane.axes[0].size;
    const Index step = winner_strides_[0];
    if (winner_strides_[1] == width * step) return move(winners, step, 0, plane.count());
    for (Index row = 0; row < plane.axes[1].size; ++row)
      move(winners + row * winner_strides_[1], step, row * width, width);
  }

  void write(const Box& plane, const Scratch& scratch) const {
    const Index width = plane.axes[0].size;
    // A dilated window may meet nothing but padding.
    for (Index at = has_dilation() ? plane.count() - 1 : -1; at >= 0; --at) {
      if (scratch.winners[at] >= 0) continue;
      scratch.values[at] = -std::numeric_limits<T>::infinity();
      scratch.winners[at] = 0;
    }
    const CopyAxis axes[] = {{width, 1, value_strides_[0]},
                             {plane.axes[1].size, width, value_strides_[1]}};
    copies_.write(scratch.values, start_of(plane, pool_.values, value_strides_), axes, 2);
    for_each_run(plane, [&](std::uint8_t* to, Index step, Index position, Index count) {
      kernels_.write_bytes(scratch.winners + position, to, step, count);
    });
  }

  void read(const Box& plane, const Scratch& scratch) const {
    const Index width = plane.axes[0].size;
    const CopyAxis axes[] = {{width, value_strides_[0], 1},
                             {plane.axes[1].size, value_strides_[1], width}};
    copies_.read(start_of(plane, pool_.values, value_strides_), scratch.values, axes, 2);
    for_each_run(plane, [&](const std::uint8_t* from, Index step, Index position, Index count) {
      kernels_.read_bytes(from, step, scratch.winners + position, count);
    });
  }

  bool has_dilation() const {
    return std::ranges::any_of(pool_.axes, [](const PoolAxis& axis) { return axis.dilation > 1; });
  }

  const Sweep& sweep_;
  const Pool& pool_;
  const TrainingKernels<T>& kernels_;
  const Copies& copies_;
  int rank_;
  Dims windows_;
  Dims value_strides_;
  Dims winner_strides_;
  std::array<PoolAxis, max_rank> axes_{};
  Dims places_;  ///< A tap's number has a digit for each axis, and these are their place values.
  Index taps_ = 1;
};

/// Returns whether any windows overlap.
bool check_pool(const Pool& pool, const Loop& loop) {
  const int rank = loop.order().size();
  const bool is_double = pool.values.dtype == DType::float64;
  if (rank < 2 || std::ssize(pool.axes) != rank || pool.values.shape.size() != rank ||
      pool.winners.shape != pool.values.shape || pool.winners.dtype != DType::uint8 ||
      is_double != (loop.type() == DType::float64)) {
    fail("the arrays of a pool do not fit its loop");
  }
  Index taps = 1;
  bool overlaps = false;
  for (const PoolAxis& axis : pool.axes) {
    taps *= std::min(axis.kernel, Pool::most_taps + 1);
    const Index reach = (axis.kernel - 1) * axis.dilation;
    if (std::min({axis.kernel, axis.stride, axis.dilation}) < 1 || taps > Pool::most_taps ||
        axis.padding < 0 || axis.padding > reach) {
      fail("a pool needs from 1 to ", Pool::most_taps, " taps, and less padding than they span");
    }
    overlaps |= reach >= axis.stride;
  }
  return overlaps;
}

}  // namespace

void Loop::run_and_pool(const Arrays& arrays, const Pool& pool) const {
  check(arrays);
  const bool overlaps = check_pool(pool, *this);
  const Sweep sweep(*this, arrays);
  if (sweep.first_reduced >= 0 || (overlaps && outputs_.size() > 1))
    fail("a loop with these outputs cannot end in this pool");
  graph::with_real(type_, [&]<class T>(T) { PoolRun<T>(sweep, pool).forward(); });
}

void Loop::unpool_and_run(const Arrays& arrays, const Pool& pool) const {
  check(arrays);
  check_pool(pool, *this);
  Sweep sweep(*this, arrays);
  const Grid grid = sweep.cut();
  graph::with_real(type_, [&]<class T>(T) {
    PoolRun<T>(sweep, pool).backward(grid);
    sweep.finish<T>();
  });
}

}  // namespace faltung::training
