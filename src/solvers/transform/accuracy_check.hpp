// What the checks of all transforms share. A transform's error follows the largest values of its
// tile, yet each output must be within `tolerance` of its *magnitude*: the sum of the absolute
// values of its own terms. So a check estimates the error, which gives the magnitude that an output
// *needs*, and looks for a lower bound that reaches it. Where there is none the output is in
// *doubt*, and its terms are added up plainly. docs/accuracy.md has the method in full.
#pragma once

#include <atomic>
#include <utility>

#include "core/merge_axes.hpp"
#include "kernels/check_set.hpp"
#include "solvers/image.hpp"
#include "solvers/machine.hpp"

namespace faltung {

template <class T>
struct Precision {
  static constexpr bool single = sizeof(T) == sizeof(float);
  static constexpr double tolerance = single ? 1e-4 : 1e-11;

  /// The root mean square of one rounding's relative error.
  static constexpr double rounding = single ? 2.1e-8 : 4e-17;

  /// Whether rounding a sum of integers makes it exact, if it needs such a magnitude.
  static bool can_round(double need) { return need * tolerance < 0.125; }
};

inline bool is_checked(const Resources& resources) { return resources.accuracy != Accuracy::fast; }

/// The account of one call's doubts. If they cost too much, all is computed again directly. The
/// account only grows, so whether that happens does not depend on the order of the tasks.
class RepairBudget {
 public:
  RepairBudget(bool of_integers, double cycles_each, double outputs)
      : integers(of_integers),
        plain_cycles(cycles_each),
        limit_(cycles_each * outputs * patience) {}

  /// Both operands hold integers alone, so the result must be exact.
  const bool integers;
  const double plain_cycles;  ///< That the repair takes for each output.

  std::atomic<bool> spoilt = false;  ///< Whether a task has written a NaN.
  std::atomic<std::int64_t> recomputed = 0;

  /// The share of the plain sums' time that doubts may take.
  static constexpr double patience = 0.3;

  /// An output that is left to the repair takes many of its neighbours along.
  static constexpr double repair_surcharge = 3;

  void charge(double cycles) {
    if (cycles > 0) spent_ += static_cast<std::int64_t>(cycles);
  }
  bool has_failed() const { return real(spent_) > limit_; }

 private:
  double limit_;
  std::atomic<std::int64_t> spent_ = 0;
};

/// An axis of an operand.
struct Span {
  Index size;
  Index stride;
};

/// It stops at the first value with a fraction, so other data cost next to nothing.
template <class T>
bool holds_integers(const Kernels<T>& kernels, Source values, std::array<Span, 6> axes) {
  if (!kernels.checks->are_integers(values.data, 1, 1)) return false;
  for (Span& axis : axes) {
    if (axis.stride < 0) values = values + (axis.size - 1) * axis.stride;
    axis = axis.stride == 0 || axis.size == 1 ? Span{1, 0} : Span{axis.size, std::abs(axis.stride)};
  }
  // The axes of size 1 go last, and the first that remains is read in runs.
  std::ranges::sort(axes, {},
                    [](const Span& axis) { return std::pair(axis.size == 1, axis.stride); });
  const Span& run = axes[0];
  const std::span outer(axes.begin() + 1, merge_axes<&Span::stride>(axes.data(), axes.size()) - 1);
  Index runs = 1;
  for (const Span& axis : outer) runs *= axis.size;
  for (Index number = 0; number < runs; ++number) {
    Index digits = number;
    Index offset = 0;
    for (const Span& axis : outer) offset += Blocks(axis.size, 1).take(digits).first * axis.stride;
    if (!kernels.checks->are_integers((values + offset).data, run.size,
                                      std::max<Index>(run.stride, 1)))
      return false;
  }
  return true;
}

/// The axes of an image or a weight: `outer` and `channels` are their first two sizes, and `size`
/// names the others.
inline std::array<Span, 6> spans_of(const ImageStrides& strides, Index outer, Index channels,
                                    const Windows& windows, Index Window::*size,
                                    Span more = {1, 0}) {
  return {{{outer, strides.outer},
           {channels, strides.channel},
           {windows[0].*size, strides.spatial[0]},
           {windows[1].*size, strides.spatial[1]},
           {windows[2].*size, strides.spatial[2]},
           more}};
}

/// Of a forward convolution or a weight gradient.
template <class T>
bool has_integer_operands(const ConvProblem& p, const Kernels<T>& kernels,
                          const Operands& operands) {
  const auto second =
      p.pass == Pass::weight_gradient
          ? spans_of(p.output, p.batch, p.groups * p.out_channels, p.axes, &Window::output)
          : spans_of(p.weight, p.out_channels, p.in_channels, p.axes, &Window::kernel,
                     {p.groups, p.weight_group});
  return holds_integers(kernels, {operands.weight, p.types.weight}, second) &&
         holds_integers(
             kernels, {operands.input, p.types.input},
             spans_of(p.input, p.batch, p.groups * p.in_channels, p.axes, &Window::input));
}

}  // namespace faltung
