// An array that its boundary modes extend without end, and the copy of a box of it into a patch.
// That copy is the only place that knows of boundaries, strides and the caller's types.
#pragma once

#include "filters/filter.hpp"
#include "graph/steps/step_runner.hpp"
#include "kernels/signal_set.hpp"

namespace faltung::filters {

/// A range for each axis, or none for an axis that the array lacks.
using Box = std::array<Range, max_rank>;

/// A part of an extended axis that is one strided copy.
struct Stretch {
  Index size;
  Index source = 0;
  Index direction = 0;
  bool is_fill = false;
};

/// Returns the stretch that starts at `position` of an axis of `length`, and has at most `most`.
Stretch stretch_at(Boundary boundary, Index length, Index position, Index most);

/// Throws ValueError if a boundary would have to repeat the elements of an empty axis.
void check_extensible(const Tensor& array, std::span<const Boundary> boundaries);

/// The axes of a patch, from the innermost, with their strides there.
struct PatchLayout {
  Dims axes;
  Dims strides;  ///< They are indexed by the array's axes.
  Index size = 1;

  /// Lays out a box of these sizes without gaps, but for the rows, which are its first `row_axes`
  /// axes and start on multiples of `alignment`.
  PatchLayout(const Dims& from_innermost, const Dims& sizes, int row_axes = 0, Index alignment = 1);
};

template <class T>
class Extended {
 public:
  Extended(const SignalKernels<T>& kernels, const Tensor& array,
           std::span<const Boundary> boundaries, T fill)
      : conversions_(kernels.conversions), array_(array), boundaries_(boundaries), fill_(fill) {}

  void gather(const Box& box, const PatchLayout& layout, T* patch) const {
    std::array<CopyAxis, max_rank> loops;
    descend(box, layout, layout.axes.size() - 1, loops, 0, patch);
  }

  /// Writes the constant again wherever the box lies outside the array along this axis.
  void refill(Box box, const PatchLayout& layout, int axis, T* patch) const {
    if (boundaries_[axis] != Boundary::constant) return;
    const Range whole = box[axis];
    for (Index at = whole.first; at < whole.end(); at += box[axis].size) {
      const Stretch part = stretch_at(Boundary::constant, array_.shape[axis], at, whole.end() - at);
      box[axis] = {at, part.size};
      if (part.is_fill) gather(box, layout, patch + (at - whole.first) * layout.strides[axis]);
    }
  }

 private:
  using Loops = std::array<CopyAxis, max_rank>;

  void descend(const Box& box, const PatchLayout& layout, int level, Loops& loops, Index from,
               T* to) const {
    if (level < 0) {
      return conversions_.widen[static_cast<int>(array_.type)](
          static_cast<const std::byte*>(array_.data) + from * size_of(array_.type), to,
          loops.data(), layout.axes.size());
    }
    const auto axis = static_cast<int>(layout.axes[level]);
    const Index stride = array_.strides[axis];
    for (Index at = box[axis].first; at < box[axis].end();) {
      const Stretch part =
          stretch_at(boundaries_[axis], array_.shape[axis], at, box[axis].end() - at);
      loops[level] = {part.size, part.direction * stride, layout.strides[axis]};
      if (part.is_fill) {
        fill(box, layout, level, loops, to);
      } else {
        descend(box, layout, level - 1, loops, from + part.source * stride, to);
      }
      at += part.size;
      to += part.size * layout.strides[axis];
    }
  }

  /// Fills what `loops` names from `level` outwards, and the whole box along the inner axes.
  void fill(const Box& box, const PatchLayout& layout, int level, Loops loops, T* to) const {
    for (int at = 0; at < layout.axes.size(); ++at) {
      const auto axis = static_cast<int>(layout.axes[at]);
      loops[at] = {at < level ? box[axis].size : loops[at].size, 0, layout.strides[axis]};
    }
    conversions_.widen[static_cast<int>(graph::type_of<T>())](&fill_, to, loops.data(),
                                                              layout.axes.size());
  }

  const Conversions& conversions_;
  const Tensor& array_;
  std::span<const Boundary> boundaries_;
  T fill_;
};

/// Returns the offset of a box's first element in an array with these strides.
Index offset_of(const Box& box, const Dims& strides);

/// Copies a patch to its box of the output.
void scatter(const Conversions& conversions, const void* patch, const PatchLayout& layout,
             const Box& box, const MutableView& output);

/// Returns the axes from the innermost in memory to the outermost. Those of size 1 come last.
Dims axes_from_innermost(const Dims& shape, const Dims& strides);

}  // namespace faltung::filters
