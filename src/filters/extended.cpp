// Maps the positions of an extended axis to those of the array, and lays out patches.
#include "filters/extended.hpp"

#include <cstdlib>
#include <numeric>

#include "core/text.hpp"

namespace faltung::filters {

Stretch stretch_at(Boundary boundary, Index length, Index position, Index most) {
  const auto run = [&](Index source, Index direction, Index size) {
    return Stretch{std::min(size, most), source, direction};
  };
  if (position >= 0 && position < length) return run(position, 1, length - position);
  const Index outside = position < 0 ? std::min(-position, most) : most;
  if (boundary == Boundary::constant) return {.size = outside, .is_fill = true};
  if (boundary == Boundary::nearest || length == 1)
    return run(position < 0 ? 0 : length - 1, 0, outside);
  // A period is the array itself and then, unless it wraps, the way back.
  const Index skipped = boundary == Boundary::mirror ? 1 : 0;
  const Index period = boundary == Boundary::wrap ? length : 2 * (length - skipped);
  const Index phase = position - floor_div(position, period) * period;
  return phase < length ? run(phase, 1, length - phase)
                        : run(period - phase - 1 + skipped, -1, period - phase);
}

void check_extensible(const Tensor& array, std::span<const Boundary> boundaries) {
  for (int axis = 0; axis < array.shape.size(); ++axis) {
    if (array.shape[axis] == 0 && boundaries[axis] != Boundary::constant)
      fail("axis ", axis, " is empty, so it has nothing to repeat");
  }
}

PatchLayout::PatchLayout(const Dims& from_innermost, const Dims& sizes, int row_axes,
                         Index alignment)
    : axes(from_innermost), strides(sizes) {
  for (int level = 0; level < axes.size(); ++level) {
    const auto axis = static_cast<int>(axes[level]);
    strides[axis] = size;
    size *= sizes[axis];
    if (level + 1 < row_axes || row_axes == 0 || sizes[axis] == 1) continue;
    size = round_up(size, alignment);
    // Rows that lie a power of two apart would compete for the same sets of L1.
    if (size % (16 * alignment) == 0) size += alignment;
  }
}

Index offset_of(const Box& box, const Dims& strides) {
  Index offset = 0;
  for (int axis = 0; axis < strides.size(); ++axis) offset += box[axis].first * strides[axis];
  return offset;
}

void scatter(const Conversions& conversions, const void* patch, const PatchLayout& layout,
             const Box& box, const MutableView& output) {
  std::array<CopyAxis, max_rank> loops;
  for (int level = 0; level < layout.axes.size(); ++level) {
    const auto axis = static_cast<int>(layout.axes[level]);
    loops[level] = {box[axis].size, layout.strides[axis], output.strides[axis]};
  }
  conversions.narrow[static_cast<int>(output.dtype)](
      patch,
      static_cast<std::byte*>(output.data) + offset_of(box, output.strides) * size_of(output.dtype),
      loops.data(), layout.axes.size());
}

Dims axes_from_innermost(const Dims& shape, const Dims& strides) {
  std::vector<Index> axes(shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {}, [&](Index number) {
    const auto axis = static_cast<int>(number);
    return std::pair(shape[axis] == 1 || strides[axis] == 0, std::abs(strides[axis]));
  });
  return Dims(axes);
}

}  // namespace faltung::filters
