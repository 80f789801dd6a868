// The accuracy check of an FFT tile's outputs. accuracy_check.hpp defines the terms.
//
// The FFT spreads its error over the tile, so all outputs have the same required magnitude. Most
// reach it by their own absolute value, or by the terms of the filter's largest taps. A suspect
// whose window holds only zeros is set to zero. The other suspects mostly lie together, and get
// their plain sums a vector at a time. PlainSums resolves those that are left.
#pragma once

#include <bit>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "solvers/transform/fft_tiling.hpp"
#include "solvers/transform/plain_sums.hpp"

namespace faltung {

/// What the check knows of the filter from one input channel to one output channel.
template <class T>
struct FftFilterStats {
  static constexpr int taps = 16;

  T l2;    ///< This is the Euclidean norm of the weights.
  T gain;  ///< This is the largest real or imaginary part of their spectrum, in absolute value.

  /// This holds the largest |weight| of each sixteenth of the taps, in descending order.
  std::array<T, taps> largest;

  std::array<Offset, taps> offsets;  ///< Those taps lie at these offsets in a window.
};

template <class T>
class FftCheck {
  static_assert(sizeof(FftFilterStats<T>) <= FftTiling::filter_stats_size * sizeof(T));

 public:
  /// The required magnitude of all outputs of a pair of tiles, and the input channel that adds most
  /// to their error. The lower bounds use the terms of that channel.
  struct Requirement {
    T magnitude;
    Index in;
  };

  /// One tile's sums for one output channel.
  struct Sums {
    T* values;  ///< This points at the first output of the box.
    Box box;    ///< The box counts outputs before pooling.
    Index group;
    Index out;
  };

  /// Scratch arrays, each of a tile's size and a few vectors more.
  struct Buffers {
    T* input;
    T* spare;
    SuspectVector* vectors;
    Offset* offsets;
  };

  /// The arguments must outlive the object.
  FftCheck(const ConvProblem& problem, const FftTiling& tiling, const Kernels<T>& kernels)
      : p_(problem),
        t_(tiling),
        kernels_(kernels),
        plain_sums_(problem, kernels),
        strides_{t_.lengths[1] * t_.lengths[2], t_.lengths[2], 1} {
    const auto& [z, y, x] = p_.axes;
    tap_offsets_.reserve(p_.taps());
    for (Index row = 0; row < z.kernel * y.kernel; ++row) {
      const Index first =
          row / y.kernel * z.dilation * strides_[0] + row % y.kernel * y.dilation * strides_[1];
      for (Index tap = 0; tap < x.kernel; ++tap)
        tap_offsets_.push_back(static_cast<Offset>(first + tap * x.dilation));
    }
  }

  /// Fills in all of `stats` but the gain, from a tile that holds the reversed taps. `last` points
  /// at the last of them. The transform overwrites the tile, so this must come first.
  void measure_filter(const T* last, FftFilterStats<T>& stats) const {
    constexpr int kept = FftFilterStats<T>::taps;
    std::array<std::pair<T, Offset>, kept> largest{};
    const Index share = ceil_div(p_.taps(), kept);
    for (Index first = 0; first < p_.taps(); first += share) {
      auto& best = largest[first / share];
      for (const Offset offset :
           std::span(tap_offsets_).subspan(first, std::min(share, p_.taps() - first))) {
        if (const T size = std::abs(last[-offset]); size > best.first) best = {size, offset};
      }
    }
    std::ranges::sort(largest, std::greater());
    for (int at = 0; at < kept; ++at) std::tie(stats.largest[at], stats.offsets[at]) = largest[at];
    // The squares are of ratios, so they neither overflow nor all underflow.
    const T peak = std::max(stats.largest[0], std::numeric_limits<T>::min());
    const double unit = 1 / double{peak};
    const double squares = std::transform_reduce(tap_offsets_.begin(), tap_offsets_.end(), 0.0,
                                                 std::plus(), [&](Offset offset) {
                                                   const double ratio = last[-offset] * unit;
                                                   return ratio * ratio;
                                                 });
    stats.l2 = peak * static_cast<T>(std::sqrt(squares));
  }

  /// Returns the largest absolute value, and the sum of all, over the real and the imaginary part.
  MaxAndSum<T> measure(Split<T> tile) const {
    const MaxAndSum<T> re = kernels_.checks->max_and_sum(tile.re, t_.size);
    const MaxAndSum<T> im = kernels_.checks->max_and_sum(tile.im, t_.size);
    return {std::max(re.largest, im.largest), re.sum + im.sum};
  }

  /// Estimates the error of a pair of tiles. It comes from a rounding of the result, of an input
  /// that the filter spreads, or of a frequency of the input that the filter then amplifies.
  /// stats(in) returns the statistics of the filter for an input channel.
  template <class StatsOf>
  Requirement requirement_of(Split<T> result, const MaxAndSum<T>* inputs,
                             const StatsOf& stats) const {
    const auto error_of = [&](double peak, double sum) {
      return peak_roundings * peak + mean_roundings * sum / real(2 * t_.size);
    };
    const auto size_of_input = [&](Index in) {
      return error_of(double{stats(in).l2} * inputs[in].largest,
                      double{stats(in).gain} * inputs[in].sum);
    };
    Index dominant = 0;
    double peak = 0;
    for (Index in = 0; in < p_.in_channels; ++in) {
      if (const double size = size_of_input(in); !(size <= peak)) peak = size, dominant = in;
    }
    double squares = 0;
    for (Index in = 0; peak > 0 && in < p_.in_channels; ++in)
      squares += std::pow(size_of_input(in) / peak, 2);
    const MaxAndSum<T> output = measure(result);
    // Adding up the channels' spectra rounds too.
    const double error = Precision<T>::rounding * std::sqrt(1 + real(p_.in_channels) / 32) *
                         (error_of(output.largest, output.sum) + peak * std::sqrt(squares));
    return {static_cast<T>(error / Precision<T>::tolerance), dominant};
  }

  /// Checks one tile's outputs. Afterwards each is within the tolerance, or is NaN, or the budget
  /// is exhausted. gather(in, to) copies the tile of an input channel.
  template <class Gather>
  void check(const Operands& operands, const Sums& sums, const Requirement& requirement,
             const FftFilterStats<T>& stats, const Gather& gather, const Buffers& buffers,
             RepairBudget& budget) const {
    const Index width = (sums.box[3].size - 1) * p_.axes[2].stride + 1;
    if (budget.integers && Precision<T>::can_round(requirement.magnitude)) {
      return for_each_row(sums.box,
                          [&](Index row) { kernels_.checks->round(sums.values + row, width); });
    }
    // An error below the least normal number counts as underflow, which the tolerance excepts.
    if (requirement.magnitude < std::numeric_limits<T>::min()) return;
    const T required =
        budget.integers
            ? std::numeric_limits<T>::infinity()
            : static_cast<T>(requirement.magnitude *
                             (operands.stands_for_float32
                                  ? Precision<T>::tolerance / Precision<float>::tolerance
                                  : 1));
    RowCheck<T> row_check = {
        nullptr, nullptr, width, required, stats.largest.data(), stats.offsets.data(), 0};
    Index suspects = 0;
    for_each_row(sums.box, [&](Index row) {
      row_check.sums = sums.values + row;
      row_check.input = buffers.input + row;
      const auto list = [&] {
        return kernels_.checks->check_row(row_check, static_cast<Offset>(row),
                                          buffers.vectors + suspects);
      };
      Index found = list();
      // The bound from the largest taps needs the input, which is gathered again only once the
      // suspects would take longer than that.
      if (row_check.taps == 0 && (suspects + found) * suspect_positions > t_.size) {
        gather(requirement.in, buffers.input);
        row_check.taps = FftFilterStats<T>::taps;
        found = list();
      }
      suspects += found;
    });
    if (suspects * suspect_positions > t_.size && std::isfinite(requirement.magnitude)) {
      mark_nonzero_windows(gather, buffers);
      suspects = kernels_.checks->clear_zero_windows(buffers.spare, sums.values, buffers.vectors,
                                                     suspects);
    }
    const std::span rest = sum_in_vectors(
        operands, sums, {buffers.vectors, buffers.vectors + suspects}, gather, buffers, budget);
    suspects = 0;
    for (const SuspectVector& vector : rest) {
      for (std::uint32_t lanes = vector.lanes; lanes != 0; lanes &= lanes - 1) {
        const Offset at = vector.offset + std::countr_zero(lanes);
        if ((at & (t_.lengths[2] - 1)) % p_.axes[2].stride == 0) buffers.offsets[suspects++] = at;
      }
    }
    const auto suspect = [&](Index number) -> SuspectSum<T> {
      const Index at = buffers.offsets[number];
      Extent pixel;
      for (int axis = 0; axis < spatial_axes; ++axis) {
        const Index position =
            (at >> std::countr_zero<std::uint64_t>(strides_[axis])) & (t_.lengths[axis] - 1);
        pixel[axis] = sums.box[axis + 1].first + position / p_.axes[axis].stride;
      }
      return {sums.values[at], sums.box[0].first, sums.group, sums.out, pixel, required};
    };
    plain_sums_.resolve(operands, suspects, suspect, pixels_in(sizes_of(sums.box)), 1, budget);
  }

 private:
  /// The error is taken to be `peak_roundings` of the largest value plus `mean_roundings` of the
  /// mean one. No hostile data has come within half of that.
  static constexpr double peak_roundings = 13;
  static constexpr double mean_roundings = 12;

  /// Resolving one suspect takes about as long as a pass over so many positions of a tile.
  static constexpr Index suspect_positions = 1024;

  /// Resolving one suspect takes about so many cycles.
  static constexpr Index suspect_cycles = 300;

  /// A plain sum is formed in chunks of so many taps, which keeps its rounding errors small.
  static constexpr Index longest_sum = 512;

  /// Calls visit(offset) for the first output of each row.
  template <class Visit>
  void for_each_row(const Box& box, const Visit& visit) const {
    for (Index z = 0; z < box[1].size; ++z) {
      for (Index y = 0; y < box[2].size; ++y)
        visit(z * p_.axes[0].stride * strides_[0] + y * p_.axes[1].stride * strides_[1]);
    }
  }

  /// Forms the plain sums of those vectors for which that is quicker than resolving each suspect.
  /// Returns the other vectors.
  template <class Gather>
  std::span<SuspectVector> sum_in_vectors(const Operands& operands, const Sums& sums,
                                          std::span<SuspectVector> suspects, const Gather& gather,
                                          const Buffers& buffers, RepairBudget& budget) const {
    const Index terms = p_.in_channels * p_.taps();
    // Neighbouring suspects lie in a region of small values, where few would reach their required
    // magnitude early. The longer the sums are, the surer that has to be, since a few suspects
    // also meet by chance.
    const Index by_chance = terms <= 2048    ? 1
                            : terms <= 65536 ? kernels_.lanes / 2
                                             : kernels_.lanes - 1;
    const auto rest =
        std::partition(suspects.begin(), suspects.end(), [&](const SuspectVector& vector) {
          return std::popcount(vector.lanes) > by_chance || terms <= 2 * suspect_cycles;
        });
    const Index count = rest - suspects.begin();
    if (count * (suspect_cycles + terms) < p_.in_channels * t_.size / 4) return suspects;
    // With few filters this is quicker than the repair, and then costs the budget nothing.
    const double outputs = real(count * kernels_.lanes) / real(p_.axes[2].stride);
    budget.charge(real(count * terms + p_.in_channels * t_.size / 2) -
                  outputs * budget.plain_cycles / 2);
    if (budget.is_exhausted()) return {};
    budget.recomputed += static_cast<Index>(outputs);

    const Source filter = Source(operands.weight, p_.types.weight) + sums.group * p_.weight_group +
                          sums.out * p_.weight.outer;
    const auto& [z, y, x] = p_.axes;
    const Extent& from = p_.weight.spatial;
    for (Index in = 0; in < p_.in_channels; ++in) {
      gather(in, buffers.input);
      copy(kernels_, filter + in * p_.weight.channel, buffers.spare,
           {{z.kernel, from[0], y.kernel * x.kernel},
            {y.kernel, from[1], x.kernel},
            {x.kernel, from[2], 1}});
      for (Index tap = 0; tap < p_.taps(); tap += longest_sum) {
        kernels_.checks->sum_vectors(
            {suspects.data(), count, buffers.input, buffers.spare + tap, tap_offsets_.data() + tap,
             std::min(longest_sum, p_.taps() - tap), sums.values, in + tap > 0});
      }
    }
    return suspects.subspan(count);
  }

  /// Leaves a value for each window in the spare array, which is zero just if the window holds only
  /// zeros in all input channels.
  template <class Gather>
  void mark_nonzero_windows(const Gather& gather, const Buffers& buffers) const {
    const CheckKernels<T>& checks = *kernels_.checks;
    for (Index in = 0; in < p_.in_channels; ++in) {
      T* const to = in == 0 ? buffers.spare : buffers.input;
      gather(in, to);
      checks.make_absolute(to, t_.size);
      const CopyAxis all = {t_.size, 1, 1};
      if (in > 0) kernels_.add(buffers.input, buffers.spare, &all, 1);
    }
    // Each pass makes a sum cover up to four times as many taps. It does no harm that some count
    // twice.
    Index count = t_.size;
    for (int axis = 0; axis < spatial_axes; ++axis) {
      const Window& w = p_.axes[axis];
      for (Index covered = 1; covered < w.kernel;) {
        const Index shift = std::min(covered, w.kernel - covered);
        const Index more = std::min<Index>(3, (w.kernel - covered) / shift);
        const Index step = shift * w.dilation * strides_[axis];
        count -= more * step;
        checks.add_shifted(buffers.spare, count, step, more + 1);
        covered += more * shift;
      }
    }
  }

  const ConvProblem& p_;
  const FftTiling& t_;
  const Kernels<T>& kernels_;
  PlainSums<T> plain_sums_;
  Extent strides_;                   ///< These are the strides of a tile.
  std::vector<Offset> tap_offsets_;  ///< Each tap lies at this offset in a window.
};

}  // namespace faltung
