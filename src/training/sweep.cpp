// Sizes the tiles and the boxes of a sweep, and adds up its reductions.
#include "training/sweep.hpp"

namespace faltung::training {
namespace {

/// Returns the size of a tile. A larger one pays less for its start, but those of all operands
/// should stay in L1.
Index tile_bytes_for(const Arrays& arrays) {
  constexpr Index room = 40 << 10;
  const auto varies = [](const Operand& one) {
    return std::ranges::count(one.strides, 0) < one.strides.size();
  };
  const Index operands = std::ranges::count_if(arrays.inputs, varies) + std::ssize(arrays.outputs);
  return std::clamp<Index>(room / std::max<Index>(operands, 1) / strip_bytes, 3, 9) * strip_bytes;
}

/// A larger box pays less for its broadcast inputs and its totals, and a smaller one is shared more
/// evenly. Its tiles are summed in the loop's own type, so there must not be many.
constexpr Index least_box = 16 << 10;
constexpr Index most_box = 128 << 10;
constexpr Index wanted_boxes = 16;

/// A box takes at least so many terms of each sum, so that the slabs stay small.
constexpr Index least_terms = 64;

}  // namespace

Sweep::Sweep(const Loop& the_loop, const Arrays& the_arrays)
    : loop(the_loop),
      arrays(the_arrays),
      operands(loop.inputs() + static_cast<int>(loop.outputs().size())),
      registers(loop.program().slot_count),
      tile(tile_bytes_for(arrays) / size_of(loop.type())),
      // Registers that lie whole pages apart would compete for the same sets of the cache.
      register_stride(tile | strip_bytes / size_of(loop.type())) {
  for (const bool is_unit : {false, true}) {
    for (int at = loop.order().size() - 1; at >= 0; --at) {
      if ((arrays.shape[static_cast<int>(loop.order()[at])] == 1) == is_unit)
        axes.push_back(loop.order()[at]);
    }
  }
  sizes = sorted(arrays.shape, 1);
  for (const Index size : sizes) count_ *= size;
  for (int number = operands - 1; number >= loop.inputs(); --number) {
    const Output::Kind kind = loop.outputs()[number - loop.inputs()].kind;
    if (kind != Output::elements) first_reduced = number;
    slab_size_ += totals_for(kind);
  }
  if (first_reduced < 0) return;
  reduced_count = 1;
  for (int axis = 0; axis < sizes.size(); ++axis)
    reduced_count *= is_reduced(axis) ? 1 : sizes[axis];
  slab_size_ *= reduced_count;
}

Dims Sweep::sorted(const Dims& values, Index missing) const {
  Dims result;
  for (const Index axis : axes) result.push_back(values[static_cast<int>(axis)]);
  return result.empty() ? Dims{missing} : result;
}

bool Sweep::is_reduced(int axis) const {
  return first_reduced >= 0 && axis < axes.size() &&
         operand(first_reduced).strides[static_cast<int>(axes[axis])] == 0;
}

Index Sweep::task_elements() const {
  return std::clamp(count_ / wanted_boxes, least_box, most_box);
}

Division Sweep::division(const Grid& grid, Index extra) const {
  return {grid.boxes(), call.step.team_for(real(count_) * 2),
          static_cast<std::size_t>((register_elements() + extra) * size_of(loop.type()))};
}

Grid Sweep::cut() {
  Grid grid(sizes);
  // The tiles of a box should have the same broadcast inputs and the same totals, so a box is only
  // one tile long on an innermost axis that has several.
  const bool is_narrow = first_reduced >= 0 && !is_reduced(0);
  grid.grow(0, is_narrow ? tile : task_elements());
  Index terms = is_reduced(0) ? grid[0].size : 1;
  for (int axis = 1; axis < sizes.size(); ++axis) {
    if (!is_reduced(axis)) continue;
    grid.grow(axis, grid.box_elements() * ceil_div(least_terms, terms));
    terms *= grid[axis].size;
  }
  for (int axis = 1; axis < sizes.size(); ++axis) grid.grow(axis, task_elements());

  if (first_reduced < 0) return grid;
  for (int axis = 0; axis < sizes.size(); ++axis) slabs_ *= is_reduced(axis) ? grid[axis].count : 1;
  totals_ = allocate(slabs_ * slab_size_ * sizeof(double), "the totals of a reduction");
  std::fill_n(static_cast<double*>(totals_.get()), slabs_ * slab_size_, 0);
  return grid;
}

double* Sweep::slab_of(const Grid& grid, const Box& box) const {
  Index slab = 0;
  for (int axis = box.rank - 1; axis >= 0; --axis) {
    if (is_reduced(axis)) slab = slab * grid[axis].count + box.axes[axis].first / grid[axis].size;
  }
  return static_cast<double*>(totals_.get()) + slab * slab_size_;
}

template <class T>
void Sweep::finish() const {
  const TrainingKernels<double>& kernels = call.kernels_of<double>();
  const Index n = reduced_count;
  auto* totals = static_cast<double*>(totals_.get());
  for (std::size_t at = 0; at < loop.outputs().size(); ++at) {
    const Output::Kind kind = loop.outputs()[at].kind;
    const auto write = [&](std::size_t output, const double* from, double factor) {
      std::transform(from, from + n, static_cast<T*>(arrays.outputs[output].data),
                     [=](double total) { return static_cast<T>(total * factor); });
    };
    if (kind == Output::sum) {
      for (Index slab = 1; slab < slabs_; ++slab)
        kernels.fold_sums(totals + slab * slab_size_, n, totals, 1);
      write(at, totals, 1);
    } else if (kind == Output::mean) {
      const Moments all = {totals, totals + n, totals + 2 * n};
      for (Index slab = 1; slab < slabs_; ++slab) {
        const double* part = totals + slab * slab_size_;
        kernels.fold_moments(part + n, part + 2 * n, n, part[0], all, 1);
      }
      write(at, all.means, 1);
      write(at + 1, all.squares, 1 / all.counts[0]);
    }
    totals += totals_for(kind) * n;
  }
}

template void Sweep::finish<float>() const;
template void Sweep::finish<double>() const;

}  // namespace faltung::training
