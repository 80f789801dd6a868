// What the accuracy checks of Winograd's algorithm and the FFT share.
//
// A transform's rounding error follows the largest values of its tile. Yet each output must be
// within `tolerance` of its own *magnitude*, the sum of |weight x input| over its terms. To compute
// that would cost as much as a direct convolution, so a check does this instead:
//
//  1. It estimates the output's error. That error over the tolerance is the *required* magnitude.
//  2. It looks for a cheap lower bound on the magnitude that reaches the required one. An output
//     that has none is *suspect*.
//  3. It *resolves* a suspect by adding up its terms, until their absolute values reach the
//     required magnitude or the *plain sum*, the one that a direct convolution forms, is
//     complete.
//  4. Where the suspects are too many for that, it leaves NaN, and a direct plan *repairs* that
//     part of the output (see transform_plan.hpp).
//
// docs/accuracy.md says what is promised, and what is proved and what measured.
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

  /// Returns whether a sum of integers with this required magnitude errs so little that rounding it
  /// to an integer makes it exact.
  static bool can_round(double required) { return required * tolerance < 0.125; }
};

inline bool is_checked(const Resources& resources) { return resources.accuracy != Accuracy::fast; }

/// Counts the cycles that one call spends on suspects. If they exceed a limit, the whole result is
/// computed again directly. The count only grows, so whether that happens does not depend on the
/// order of the tasks.
class RepairBudget {
 public:
  RepairBudget(bool of_integers, double cycles_each, double outputs)
      : integers(of_integers),
        plain_cycles(cycles_each),
        limit_(cycles_each * outputs * most_time_share) {}

  /// If both operands hold only integers, the result must be exact.
  const bool integers;

  const double plain_cycles;  ///< The repair takes so many cycles for each output.

  std::atomic<bool> wrote_nan = false;       ///< A task has written a NaN, so the repair must run.
  std::atomic<std::int64_t> recomputed = 0;  ///< The log reports this number of outputs.

  /// Suspects may take this share of the time of a direct convolution.
  static constexpr double most_time_share = 0.3;

  /// Outputs that are left to the repair are charged so many times their own cost, since the repair
  /// recomputes many of their neighbours too.
  static constexpr double repair_surcharge = 3;

  void charge(double cycles) {
    if (cycles > 0) spent_ += static_cast<std::int64_t>(cycles);
  }
  bool is_exhausted() const { return real(spent_) > limit_; }

 private:
  double limit_;
  std::atomic<std::int64_t> spent_ = 0;
};

struct OperandAxis {
  Index size;
  Index stride;
};

/// Returns whether an array holds only integers. It stops at the first value with a fraction, so
/// other data costs next to nothing.
template <class T>
bool holds_integers(const Kernels<T>& kernels, Source values, std::array<OperandAxis, 6> axes) {
  if (!kernels.checks->are_integers(values.data, 1, 1)) return false;
  for (OperandAxis& axis : axes) {
    if (axis.stride < 0) values = values + (axis.size - 1) * axis.stride;
    axis = axis.stride == 0 || axis.size == 1 ? OperandAxis{1, 0}
                                              : OperandAxis{axis.size, std::abs(axis.stride)};
  }
  // The axes of size 1 go last, and the first that remains is read in runs.
  std::ranges::sort(axes, {},
                    [](const OperandAxis& axis) { return std::pair(axis.size == 1, axis.stride); });
  const OperandAxis& run = axes[0];
  const std::span outer(axes.begin() + 1,
                        merge_axes<&OperandAxis::stride>(axes.data(), axes.size()) - 1);
  Index runs = 1;
  for (const OperandAxis& axis : outer) runs *= axis.size;
  for (Index number = 0; number < runs; ++number) {
    Index digits = number;
    Index offset = 0;
    for (const OperandAxis& axis : outer)
      offset += Blocks(axis.size, 1).take(digits).first * axis.stride;
    if (!kernels.checks->are_integers((values + offset).data, run.size,
                                      std::max<Index>(run.stride, 1)))
      return false;
  }
  return true;
}

/// Returns the axes of an image or a weight. `outer` and `channels` are its first two sizes, and
/// `size` selects the field of each window that gives the others.
inline std::array<OperandAxis, 6> operand_axes(const ImageStrides& strides, Index outer,
                                               Index channels, const Windows& windows,
                                               Index Window::*size, OperandAxis more = {1, 0}) {
  return {{{outer, strides.outer},
           {channels, strides.channel},
           {windows[0].*size, strides.spatial[0]},
           {windows[1].*size, strides.spatial[1]},
           {windows[2].*size, strides.spatial[2]},
           more}};
}

/// Returns whether both operands of a forward convolution or a weight gradient hold only integers.
template <class T>
bool has_integer_operands(const ConvProblem& p, const Kernels<T>& kernels,
                          const Operands& operands) {
  const auto second =
      p.pass == Pass::weight_gradient
          ? operand_axes(p.output, p.batch, p.groups * p.out_channels, p.axes, &Window::output)
          : operand_axes(p.weight, p.out_channels, p.in_channels, p.axes, &Window::kernel,
                         {p.groups, p.weight_group});
  return holds_integers(kernels, {operands.weight, p.types.weight}, second) &&
         holds_integers(
             kernels, {operands.input, p.types.input},
             operand_axes(p.input, p.batch, p.groups * p.in_channels, p.axes, &Window::input));
}

}  // namespace faltung
