// The check of an FFT tile's outputs.
//
// All outputs of a tile need the same magnitude. Most show it by their own size, or by the terms of
// the filter's largest taps. Of the rest, those whose window holds only zeros are zero. The
// others mostly lie together, and are summed plainly in vectors.
#pragma once

#include <bit>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "solvers/transform/fft_tiling.hpp"
#include "solvers/transform/window_sums.hpp"

namespace faltung {

/// What the check knows of the weights from one input to one output.
template <class T>
struct FilterNotes {
  static constexpr int taps = 16;

  T l2;                             ///< Their Euclidean norm,
  T gain;                           ///< and the most by which they multiply a wave.
  std::array<T, taps> largest;      ///< Of each sixteenth of the taps, in descending order,
  std::array<Offset, taps> places;  ///< and where they meet a window.
};

template <class T>
class FftCheck {
  static_assert(sizeof(FilterNotes<T>) <= FftTiling::notes_size * sizeof(T));

 public:
  /// What the outputs of a pair of tiles need, and the input that tells most about them.
  struct Need {
    T magnitude;
    Index in;
  };

  /// One tile's sums for one output channel.
  struct Sums {
    T* values;  ///< At the first of the box.
    Box box;    ///< Before pooling.
    Index group;
    Index out;
  };

  /// Arrays of a tile's size, and a few vectors more.
  struct Room {
    T* input;
    T* spare;
    DoubtfulVector* vectors;
    Offset* places;
  };

  /// It keeps the references.
  FftCheck(const ConvProblem& problem, const FftTiling& tiling, const Kernels<T>& kernels)
      : p_(problem),
        t_(tiling),
        kernels_(kernels),
        sums_(problem, kernels),
        strides_{t_.lengths[1] * t_.lengths[2], t_.lengths[2], 1} {
    const auto& [z, y, x] = p_.axes;
    taps_.reserve(p_.taps());
    for (Index row = 0; row < z.kernel * y.kernel; ++row) {
      const Index first =
          row / y.kernel * z.dilation * strides_[0] + row % y.kernel * y.dilation * strides_[1];
      for (Index tap = 0; tap < x.kernel; ++tap)
        taps_.push_back(static_cast<Offset>(first + tap * x.dilation));
    }
  }

  /// `last` is the last of the reversed taps in a tile, which the transform has yet to overwrite.
  void note_taps(const T* last, FilterNotes<T>& notes) const {
    constexpr int kept = FilterNotes<T>::taps;
    std::array<std::pair<T, Offset>, kept> largest{};
    const Index share = ceil_div(p_.taps(), kept);
    for (Index first = 0; first < p_.taps(); first += share) {
      auto& best = largest[first / share];
      for (const Offset place :
           std::span(taps_).subspan(first, std::min(share, p_.taps() - first))) {
        if (const T size = std::abs(last[-place]); size > best.first) best = {size, place};
      }
    }
    std::ranges::sort(largest, std::greater());
    for (int at = 0; at < kept; ++at) std::tie(notes.largest[at], notes.places[at]) = largest[at];
    // The squares are of ratios, so they neither overflow nor all underflow.
    const T peak = std::max(notes.largest[0], std::numeric_limits<T>::min());
    const double unit = 1 / double{peak};
    const double squares =
        std::transform_reduce(taps_.begin(), taps_.end(), 0.0, std::plus(), [&](Offset place) {
          const double ratio = last[-place] * unit;
          return ratio * ratio;
        });
    notes.l2 = peak * static_cast<T>(std::sqrt(squares));
  }

  /// Of both parts.
  Magnitudes<T> measure(Split<T> tile) const {
    const Magnitudes<T> re = kernels_.checks->magnitudes(tile.re, t_.size);
    const Magnitudes<T> im = kernels_.checks->magnitudes(tile.im, t_.size);
    return {std::max(re.largest, im.largest), re.sum + im.sum};
  }

  /// An error comes from a rounding of the result, of an input that the filter spreads, or of a
  /// wave in the input that the filter then amplifies. notes(in) is of the filter for an input.
  template <class Notes>
  Need need(Split<T> result, const Magnitudes<T>* inputs, const Notes& notes) const {
    const auto error_of = [&](double peak, double sum) {
      return peak_roundings * peak + mean_roundings * sum / real(2 * t_.size);
    };
    const auto size_of_input = [&](Index in) {
      return error_of(double{notes(in).l2} * inputs[in].largest,
                      double{notes(in).gain} * inputs[in].sum);
    };
    Index brightest = 0;
    double peak = 0;
    for (Index in = 0; in < p_.in_channels; ++in) {
      if (const double size = size_of_input(in); !(size <= peak)) peak = size, brightest = in;
    }
    double squares = 0;
    for (Index in = 0; peak > 0 && in < p_.in_channels; ++in)
      squares += std::pow(size_of_input(in) / peak, 2);
    const Magnitudes<T> output = measure(result);
    // Adding up the channels' spectra rounds too.
    const double error = Precision<T>::rounding * std::sqrt(1 + real(p_.in_channels) / 32) *
                         (error_of(output.largest, output.sum) + peak * std::sqrt(squares));
    return {static_cast<T>(error / Precision<T>::tolerance), brightest};
  }

  /// Makes the sums keep the promise, or else NaN. gather(in, to) copies the tile of an input.
  template <class Gather>
  void check(const Operands& operands, const Sums& sums, const Need& need,
             const FilterNotes<T>& notes, const Gather& gather, const Room& room,
             RepairBudget& budget) const {
    const Index width = (sums.box[3].size - 1) * p_.axes[2].stride + 1;
    if (budget.integers && Precision<T>::can_round(need.magnitude)) {
      return for_each_row(sums.box,
                          [&](Index row) { kernels_.checks->round(sums.values + row, width); });
    }
    // Below the least normal number, an error is underflow.
    if (need.magnitude < std::numeric_limits<T>::min()) return;
    const T needed = budget.integers ? std::numeric_limits<T>::infinity() : need.magnitude;
    RowCheck<T> row_check = {
        nullptr, nullptr, width, needed, notes.largest.data(), notes.places.data(), 0};
    Index doubts = 0;
    for_each_row(sums.box, [&](Index row) {
      row_check.sums = sums.values + row;
      row_check.input = room.input + row;
      const auto list = [&] {
        return kernels_.checks->check_row(row_check, static_cast<Offset>(row),
                                          room.vectors + doubts);
      };
      Index found = list();
      // The input is gathered again only once the doubts would take longer than that.
      if (row_check.taps == 0 && (doubts + found) * doubt_size > t_.size) {
        gather(need.in, room.input);
        row_check.taps = FilterNotes<T>::taps;
        found = list();
      }
      doubts += found;
    });
    if (doubts * doubt_size > t_.size && std::isfinite(need.magnitude)) {
      find_presence(gather, room);
      doubts = kernels_.checks->clear_dark(room.spare, sums.values, room.vectors, doubts);
    }
    const std::span rest =
        sum_in_vectors(operands, sums, {room.vectors, room.vectors + doubts}, gather, room, budget);
    doubts = 0;
    for (const DoubtfulVector& vector : rest) {
      for (std::uint32_t lanes = vector.lanes; lanes != 0; lanes &= lanes - 1) {
        const Offset at = vector.place + std::countr_zero(lanes);
        if ((at & (t_.lengths[2] - 1)) % p_.axes[2].stride == 0) room.places[doubts++] = at;
      }
    }
    const auto doubt = [&](Index number) -> DoubtfulSum<T> {
      const Index at = room.places[number];
      Extent pixel;
      for (int axis = 0; axis < spatial_axes; ++axis) {
        const Index position =
            (at >> std::countr_zero<std::uint64_t>(strides_[axis])) & (t_.lengths[axis] - 1);
        pixel[axis] = sums.box[axis + 1].first + position / p_.axes[axis].stride;
      }
      return {sums.values[at], sums.box[0].first, sums.group, sums.out, pixel, needed};
    };
    sums_.settle(operands, doubts, doubt, pixels_in(sizes_of(sums.box)), 1, budget);
  }

 private:
  /// The error is taken to be so many roundings of the largest and of the mean values. No hostile
  /// data have come within half of that.
  static constexpr double peak_roundings = 13;
  static constexpr double mean_roundings = 12;

  /// One doubt takes about as long as a pass over so many positions of a tile.
  static constexpr Index doubt_size = 1024;
  static constexpr Index doubt_cycles = 300;

  static constexpr Index longest_sum = 512;

  /// Calls visit(offset) for the first output of each row.
  template <class Visit>
  void for_each_row(const Box& box, const Visit& visit) const {
    for (Index z = 0; z < box[1].size; ++z) {
      for (Index y = 0; y < box[2].size; ++y)
        visit(z * p_.axes[0].stride * strides_[0] + y * p_.axes[1].stride * strides_[1]);
    }
  }

  /// Forms the plain sums of those vectors for which that is quickest. Returns the others.
  template <class Gather>
  std::span<DoubtfulVector> sum_in_vectors(const Operands& operands, const Sums& sums,
                                           std::span<DoubtfulVector> doubts, const Gather& gather,
                                           const Room& room, RepairBudget& budget) const {
    const Index terms = p_.in_channels * p_.taps();
    // Neighbouring doubts are in a faint region, where few would show their magnitude early.
    const auto rest =
        std::partition(doubts.begin(), doubts.end(), [&](const DoubtfulVector& vector) {
          return std::popcount(vector.lanes) > 1 || terms <= 2 * doubt_cycles;
        });
    const Index count = rest - doubts.begin();
    if (count * (doubt_cycles + terms) < p_.in_channels * t_.size / 4) return doubts;
    // For few filters this is quicker than the repair, and then costs the account nothing.
    const double outputs = real(count * kernels_.lanes) / real(p_.axes[2].stride);
    budget.charge(real(count * terms + p_.in_channels * t_.size / 2) -
                  outputs * budget.plain_cycles / 2);
    if (budget.has_failed()) return {};
    budget.recomputed += static_cast<Index>(outputs);

    const Source filter = Source(operands.weight, p_.types.weight) + sums.group * p_.weight_group +
                          sums.out * p_.weight.outer;
    const auto& [z, y, x] = p_.axes;
    const Extent& from = p_.weight.spatial;
    for (Index in = 0; in < p_.in_channels; ++in) {
      gather(in, room.input);
      copy(kernels_, filter + in * p_.weight.channel, room.spare,
           {{z.kernel, from[0], y.kernel * x.kernel},
            {y.kernel, from[1], x.kernel},
            {x.kernel, from[2], 1}});
      for (Index tap = 0; tap < p_.taps(); tap += longest_sum) {
        kernels_.checks->sum_vectors({doubts.data(), count, room.input, room.spare + tap,
                                      taps_.data() + tap, std::min(longest_sum, p_.taps() - tap),
                                      sums.values, in + tap > 0});
      }
    }
    return doubts.subspan(count);
  }

  /// Leaves a zero in the spare array for each window that holds nothing else.
  template <class Gather>
  void find_presence(const Gather& gather, const Room& room) const {
    const CheckKernels<T>& checks = *kernels_.checks;
    for (Index in = 0; in < p_.in_channels; ++in) {
      T* const to = in == 0 ? room.spare : room.input;
      gather(in, to);
      checks.make_absolute(to, t_.size);
      const CopyAxis all = {t_.size, 1, 1};
      if (in > 0) kernels_.add(room.input, room.spare, &all, 1);
    }
    // Each pass makes a sum cover up to four times the taps. That some count twice does no harm.
    Index count = t_.size;
    for (int axis = 0; axis < spatial_axes; ++axis) {
      const Window& w = p_.axes[axis];
      for (Index covered = 1; covered < w.kernel;) {
        const Index shift = std::min(covered, w.kernel - covered);
        const Index more = std::min<Index>(3, (w.kernel - covered) / shift);
        const Index step = shift * w.dilation * strides_[axis];
        count -= more * step;
        checks.add_shifted(room.spare, count, step, more + 1);
        covered += more * shift;
      }
    }
  }

  const ConvProblem& p_;
  const FftTiling& t_;
  const Kernels<T>& kernels_;
  WindowSums<T> sums_;
  Extent strides_;            ///< Of a tile.
  std::vector<Offset> taps_;  ///< Where each meets a window.
};

}  // namespace faltung
