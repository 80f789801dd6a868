// Resolves suspect outputs one at a time, by adding up their terms straight from the caller's
// arrays. Most reach their required magnitude after a few terms, and keep the transform's value.
// The others get their plain sum. accuracy_check.hpp defines the terms.
#pragma once

#include <bit>
#include <cstring>
#include <limits>

#include "solvers/transform/accuracy_check.hpp"

namespace faltung {

/// A suspect output: the transform's value, the output's coordinates, and its required magnitude.
template <class T>
struct SuspectSum {
  T& value;
  Index image;
  Index group;
  Index out;
  Extent pixel;  ///< The position counts outputs before pooling.
  double required;
};

template <class T>
class PlainSums {
 public:
  /// The arguments must outlive the object.
  PlainSums(const ConvProblem& problem, const Kernels<T>& kernels)
      : p_(problem), kernels_(kernels) {
    const Index row_taps = p_.axes[2].kernel;
    const bool vectors_of_channels = p_.input.channel == 1 && p_.weight.channel == 1;
    const bool vectors_of_taps =
        p_.input.spatial[2] * p_.axes[2].dilation == 1 && std::abs(p_.weight.spatial[2]) == 1;
    // The innermost loop runs along the channels or along a row of taps, whichever adds more terms
    // in a cycle.
    const auto speed = [&](Index run, bool in_vectors) {
      return real(run) / (real(2 * (in_vectors ? ceil_div(run, kernels.lanes) : run)) + 8);
    };
    const double by_channels = speed(p_.in_channels, vectors_of_channels);
    const double by_taps = speed(row_taps, vectors_of_taps);
    channels_innermost_ = by_channels >= by_taps;
    // All taps of a few channels lie in fewer cache lines than one tap of many.
    channel_block_ = channels_innermost_ && !vectors_of_channels
                         ? std::min<Index>(16, p_.in_channels)
                         : p_.in_channels;
    term_cycles_ = 1 / std::max(by_channels, by_taps);
  }

  /// Resolves suspect(0) to suspect(count - 1). They belong to a set of so many `outputs`, which
  /// must not depend on the threads. If resolving them would take more than `time_share` of the
  /// time of the whole set's plain sums, it marks them with NaN for the repair instead.
  template <class SuspectAt>
  void resolve(const Operands& operands, Index count, const SuspectAt& suspect, Index outputs,
               double time_share, RepairBudget& budget) const {
    if (count == 0 || budget.is_exhausted()) return;
    Index recomputed = 0;
    const auto resolve_one = [&](Index number) {
      const SuspectSum<T> sum = suspect(number);
      Subtotal subtotal;
      if (add_up(operands, sum, subtotal)) {
        sum.value = static_cast<T>(subtotal.sum);
        ++recomputed;
      }
      return cycles_for(subtotal.terms);
    };
    // Every sixteenth suspect is resolved first, to estimate the time that all will take.
    constexpr Index spacing = 16;
    double cycles = 0;
    for (Index number = 0; number < count; number += spacing)
      cycles += resolve_one(number) * real(std::min(spacing, count - number));
    const double plain = budget.plain_cycles * real(outputs);
    const bool affordable =
        cycles <= time_share * plain + 4 * cycles_for(p_.in_channels * p_.taps());
    budget.charge(affordable ? cycles : RepairBudget::repair_surcharge * plain);
    if (budget.is_exhausted()) return;
    for (Index number = 0; number < count; ++number) {
      if (number % spacing == 0) continue;
      if (affordable) {
        resolve_one(number);
      } else {
        suspect(number).value = std::numeric_limits<T>::quiet_NaN();
      }
    }
    if (recomputed > 0) budget.recomputed += recomputed;
  }

  /// Returns whether the weights of each filter are contiguous, as sum_filters() needs them.
  bool has_dense_filters() const {
    const bool channels_last = p_.weight.channel == 1;
    Index stride = channels_last ? p_.in_channels : 1;
    for (int axis = spatial_axes - 1; axis >= 0; stride *= p_.axes[axis--].kernel) {
      if (p_.axes[axis].kernel > 1 && p_.weight.spatial[axis] != stride) return false;
    }
    return channels_last || p_.in_channels == 1 || p_.weight.channel == stride;
  }

  /// Forms the plain sums of one window for several filters. Bit i of `filters` selects the filter
  /// `first.out + i`, whose sum is written i elements after `first.value`. The window is copied to
  /// `buffer`, in the layout of a filter.
  void sum_filters(const Operands& operands, const SuspectSum<T>& first, std::uint64_t filters,
                   T* buffer) const {
    const Index terms = p_.in_channels * p_.taps();
    const Source filter = filter_of(operands, first);
    const Target window(buffer, p_.types.input);
    std::memset(buffer, 0, terms * window.element_bytes);
    TermBox part;
    part.axes[channels_innermost_ ? TermBox::rank - 1 : 1] = {p_.in_channels, p_.input.channel,
                                                              p_.weight.channel};
    for_each_term_box<0>(image_of(operands, first), filter, first.pixel, part, [&] {
      copies_for(kernels_, window.dtype)
          .move(part.input,
                window.data + (static_cast<const std::byte*>(part.weight) - filter.data), part.axes,
                TermBox::rank);
      return true;
    });
    while (filters != 0) {
      const int start = std::countr_zero(filters);
      const int count = std::countr_one(filters >> start);
      T* const sums = &first.value + start;
      std::fill_n(sums, count, 0);
      constexpr Index longest_sum = 2048;
      for (Index done = 0; done < terms; done += longest_sum) {
        kernels_.add_dots({.rows = 1,
                           .columns = count,
                           .depth = std::min(longest_sum, terms - done),
                           .a = {(window + done).data, 0},
                           .b = {(filter + start * p_.weight.outer + done).data, p_.weight.outer},
                           .c = {sums, 0}});
      }
      // The carry clears the lowest run of set bits.
      filters &= filters + (std::uint64_t{1} << start);
    }
  }

 private:
  Source image_of(const Operands& operands, const SuspectSum<T>& sum) const {
    return Source(operands.input, p_.types.input) + sum.image * p_.input.outer +
           sum.group * p_.in_channels * p_.input.channel;
  }

  Source filter_of(const Operands& operands, const SuspectSum<T>& sum) const {
    return Source(operands.weight, p_.types.weight) + sum.group * p_.weight_group +
           sum.out * p_.weight.outer;
  }

  /// Returns the cycles for one suspect of which so many terms are added.
  double cycles_for(Index terms) const {
    constexpr double setup_cycles = 200;
    return setup_cycles + real(terms) * term_cycles_;
  }

  /// Adds the suspect's terms to `subtotal` until they reach the required magnitude. Returns
  /// whether it added them all, so that the subtotal is the plain sum.
  bool add_up(const Operands& operands, const SuspectSum<T>& sum, Subtotal& subtotal) const {
    const Source input = image_of(operands, sum);
    const Source weight = filter_of(operands, sum);
    // If the required magnitude is infinite, this is NaN, which not even an infinite one reaches.
    const double enough = sum.required + sum.required * 0;
    const auto add_blocks = [&](Index first, Index blocks, Index size) {
      TermBox terms;
      terms.axes[0] = {blocks, size * p_.input.channel, size * p_.weight.channel};
      terms.axes[channels_innermost_ ? TermBox::rank - 1 : 1] = {size, p_.input.channel,
                                                                 p_.weight.channel};
      return for_each_term_box<0>(
          input + first * p_.input.channel, weight + first * p_.weight.channel, sum.pixel, terms,
          [&] { return kernels_.checks->add_terms(terms, enough, subtotal); });
    };
    const Index rest = p_.in_channels % channel_block_;
    return add_blocks(0, p_.in_channels / channel_block_, channel_block_) &&
           (rest == 0 || add_blocks(p_.in_channels - rest, 1, rest));
  }

  /// Splits a window along each axis into the taps that meet the input and those that meet the
  /// padding before and after it. For each box of terms that results, it sets `terms` and calls
  /// visit(). It stops, and returns false, as soon as visit() does.
  template <int Axis, class Visit>
  bool for_each_term_box(Source input, Source weight, const Extent& pixel, TermBox& terms,
                         const Visit& visit) const {
    if constexpr (Axis == spatial_axes) {
      terms.input = input.data;
      terms.weight = weight.data;
      return visit();
    } else {
      const Window& w = p_.axes[Axis];
      const Index start = pixel[Axis] * w.stride - w.pad;
      const auto add = [&](Range taps, const Stretch& stretch) {
        const Index step = p_.input.spatial[Axis];
        const Index first = stretch.origin + stretch.direction * (start + taps.first * w.dilation);
        terms.axes[channels_innermost_ ? Axis + 1 : Axis + 2] = {
            taps.size, stretch.direction * w.dilation * step, p_.weight.spatial[Axis]};
        return for_each_term_box<Axis + 1>(input + first * step,
                                           weight + taps.first * p_.weight.spatial[Axis], pixel,
                                           terms, visit);
      };
      const Stretch inside = {0, w.input, 0, 1};
      if (start >= 0 && start + w.span() <= w.input) return add({0, w.kernel}, inside);
      const auto [before, after] = padding_of(w, p_.padding_mode, start + w.span());
      return std::ranges::all_of(std::array{inside, before, after}, [&](const Stretch& stretch) {
        const Range taps = steps_within(start, w.dilation, w.kernel, stretch.low, stretch.high);
        return taps.size == 0 || add(taps, stretch);
      });
    }
  }

  const ConvProblem& p_;
  const Kernels<T>& kernels_;
  bool channels_innermost_;
  Index channel_block_;
  double term_cycles_;
};

}  // namespace faltung
