// Reads the attributes by which convolutions and pools say how their window slides.
#pragma once

#include "graph/operators/operator.hpp"
#include "solvers/blocks.hpp"

namespace faltung::graph {

/// Returns the attribute's `count` numbers. Each must be at least `least`, which is also the
/// default.
inline Dims per_axis(const Node& node, std::string_view key, int count, Index least) {
  const Integers given = node.integers(key).value_or(Integers(count, least));
  if (std::ssize(given) != count) fail(key, " has ", given.size(), " numbers; it needs ", count);
  for (const Index value : given) bounded(value, key, least);
  return Dims(given);
}

struct SlidingWindow {
  Dims kernel;
  Dims stride;
  Dims dilation;
  Dims low;
  Dims high;
  std::string_view auto_pad;
  Index groups;

  SlidingWindow(const Node& node, const Dims& sizes)
      : kernel(sizes),
        stride(per_axis(node, "strides", sizes.size(), 1)),
        dilation(per_axis(node, "dilations", sizes.size(), 1)),
        auto_pad(node.word("auto_pad", "NOTSET")),
        groups(node.integer("group", 1)) {
    const Dims pads = per_axis(node, "pads", 2 * sizes.size(), 0);
    for (int axis = 0; axis < sizes.size(); ++axis) {
      bounded(sizes[axis], "the kernel's size", 1);
      low.push_back(auto_pad == "VALID" ? 0 : pads[axis]);
      high.push_back(auto_pad == "VALID" ? 0 : pads[sizes.size() + axis]);
    }
  }

  bool keeps_size() const { return auto_pad.starts_with("SAME"); }
  Index span(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }

  /// Shares the padding out, with the odd unit where auto_pad wants it.
  void pad_by(int axis, Index total) {
    low[axis] = auto_pad == "SAME_UPPER" ? floor_div(total, 2) : total - floor_div(total, 2);
    high[axis] = total - low[axis];
  }

  /// Applies auto_pad for this image.
  SlidingWindow& over(const Dims& image) {
    for (int axis = 0; keeps_size() && axis < kernel.size(); ++axis) {
      const Index size = image[axis + 2];
      const Index reach = (ceil_div(size, stride[axis]) - 1) * stride[axis] + span(axis);
      pad_by(axis, std::max<Index>(0, reach - size));
    }
    return *this;
  }
};

/// Reads the attributes of a Conv or a ConvTranspose. Throws ValueError unless they suit its
/// weight.
SlidingWindow window_of(const Node& layer, const Dims& weight_shape);

}  // namespace faltung::graph
