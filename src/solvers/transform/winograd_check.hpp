// The check of Winograd's forward tiles.
//
// An output's error is that of the sums at the points, magnified by A^T. Their roundings are as
// large as the sums themselves, which the check reads, or else as a sum of such terms with random
// signs would be. Its magnitude is at least |output|, and at least the bound in
// winograd_survey.hpp.
#pragma once

#include <vector>

#include "solvers/transform/window_sums.hpp"
#include "solvers/transform/winograd_grid.hpp"
#include "solvers/transform/winograd_survey.hpp"

namespace faltung {

template <class T>
class WinogradCheck {
 public:
  /// The check's parts of a thread's scratch.
  struct Scratch {
    T* l1;  ///< Of each position of the patch, and then of the window that starts there.
    T* squares;
    T* energies;  ///< The squares, or more where the channels are dense.
    T* findings;  ///< Of a task's own weights.
    T* needs;
    T* window;  ///< A copy of one.
    WindowNorms<T>* windows;
    Doubt<T>* doubts;

    Scratch(const WinogradTiling& t, T* first)
        : l1(first),
          squares(l1 + t.norms_size),
          energies(squares + (t.depth.total > few_terms ? t.norms_size : 0)),
          findings(energies + t.norms_size),
          needs(findings + (t.checked ? finding_count * t.block : 0)),
          window(needs + (t.checked ? t.block : 0)),
          windows(reinterpret_cast<WindowNorms<T>*>(window + t.window_size)),
          doubts(reinterpret_cast<Doubt<T>*>(windows + (t.checked ? t.points : 0))) {}
  };

  /// A tile whose windows have been measured.
  struct Tile {
    Index image = 0;
    Extent pixel{};  ///< Its first output.
    Index lit = 0;   ///< The windows at the front of the scratch's, which hold something,
    Index dark = 0;  ///< and those at its back, which hold only zeros.
    T rms = 0;
    T faintest = std::numeric_limits<T>::max();
    T sparsest = 0;
  };

  /// Some neighbouring filters.
  struct Filters {
    Index group;
    Range outs;
    const T* scales;
    Rows<const T> findings;

    const T* row(Verdict verdict) const { return findings.data + verdict * findings.stride; }

    Filters part(Range some) const {
      return {group,
              {outs.first + some.first, some.size},
              scales + some.first,
              {findings.data + some.first, findings.stride}};
    }
  };

  /// It keeps the references.
  WinogradCheck(const ConvProblem& problem, const WinogradTiling& tiling, const Kernels<T>& kernels)
      : p_(problem),
        t_(tiling),
        kernels_(kernels),
        sums_(problem, kernels),
        patch_(t_.patch.window_strides()),
        coherence_(coherence_of(tiling)) {
    for (int axis = 0; axis < pixel_axes; ++axis)
      positions_[axis] = patch_.pixel[axis] / patch_.pixel[innermost];
    const std::array<Magnification, spatial_axes> axes = {
        Magnification(t_.axes[0]), Magnification(t_.axes[1]), Magnification(t_.axes[2])};
    const Extent points = each_axis(t_.axes, &WinogradAxis::points);
    for_each_position(points, [&](const Extent& at) {
      point_weights_.push_back(
          static_cast<T>(axes[0].weights[at[0]] * axes[1].weights[at[1]] * axes[2].weights[at[2]]));
    });
    const Extent held = strides_of(points, t_.slice);
    for_each_position(each_axis(t_.axes, &WinogradAxis::outputs), [&](const Extent& at) {
      const double growth =
          std::sqrt(axes[0].growth[at[0]] * axes[1].growth[at[1]] * axes[2].growth[at[2]]);
      const Extent pixel = {at[0] * t_.axes[0].shift, at[1] * t_.axes[1].shift,
                            at[2] * t_.axes[2].shift};
      outputs_.push_back({pixel, position_of(pixel), std::ssize(gains_),
                          static_cast<Offset>(dot(at, held)), static_cast<T>(growth),
                          static_cast<T>(1 / growth)});
      for_each_position(points, [&](const Extent& point) {
        double gain = 1;
        for (int axis = 0; axis < spatial_axes; ++axis)
          gain *= t_.axes[axis].matrices->output[at[axis]][point[axis]];
        gains_.push_back(static_cast<T>(gain * gain));
      });
    });
  }

  /// Adds these values of each position of the patch under `covering` to its norms.
  void measure_patch(const T* patch, const Box& covering, Range values, const Survey<T>& survey,
                     const Scratch& scratch) const {
    const auto length = [&](int at) {
      return covering[at + 1].size + (window_length(at) - 1) * t_.axes[at].shift;
    };
    // Rows that fill the patch are measured as one.
    const bool whole_rows = length(2) == positions_[2];
    for_each_position(
        {covering[0].size, length(0), whole_rows ? 1 : length(1)}, [&](const Extent& row) {
          const Index first = row[0] * positions_[0] + position_of({row[1], row[2], 0});
          kernels_.checks->row_norms(
              {{patch + first * patch_.pixel[innermost], patch_.pixel[innermost]},
               length(2) * (whole_rows ? length(1) : 1),
               values.size,
               survey.lower + values.first,
               survey.upper + values.first,
               scratch.l1 + first,
               scratch.squares + first,
               values.first > 0});
        });
  }

  /// Turns the norms of the positions into those of the windows.
  void add_up_windows(const Box& covering, const Scratch& scratch) const {
    Index count = covering[0].size * positions_[0];
    const std::array all = {scratch.l1, scratch.squares, scratch.energies};
    const std::size_t kinds = scratch.energies == scratch.squares ? 2 : 3;
    if (kinds == 3) {
      std::transform(
          scratch.squares, scratch.squares + count, scratch.l1, scratch.energies,
          [gain = coherence_](T squares, T l1) { return std::max(squares, gain * l1 * l1); });
    }
    for (int at = 0; at < spatial_axes; ++at) {
      const Index step = positions_[at + 1] * t_.axes[at].shift;
      if (window_length(at) == 1) continue;
      count -= (window_length(at) - 1) * step;
      for (T* norms : std::span(all).first(kinds))
        kernels_.checks->add_shifted(norms, count, step, window_length(at));
    }
  }

  /// `image` and `origin` count from the corner of `covering`.
  Tile measure_tile(const Box& covering, Index image, const Extent& origin,
                    const Scratch& scratch) const {
    Tile tile = {covering[0].first + image, {}};
    Extent room;
    for (int at = 0; at < spatial_axes; ++at) {
      tile.pixel[at] = covering[at + 1].first + origin[at];
      room[at] = p_.axes[at].output - tile.pixel[at];
    }
    const Index first = image * positions_[0] + position_of(origin);
    T energy = 0;
    for (const Output& output : outputs_) {
      const WindowNorms<T> window = {&gains_[output.gains], output.place, output.growth,
                                     scratch.l1[first + output.position],
                                     scratch.squares[first + output.position]};
      energy += scratch.energies[first + output.position];
      if (output.pixel[0] >= room[0] || output.pixel[1] >= room[1] || output.pixel[2] >= room[2])
        continue;
      if (window.l1 == 0) {
        scratch.windows[t_.points - ++tile.dark] = window;
        continue;
      }
      scratch.windows[tile.lit++] = window;
      tile.faintest = std::min(tile.faintest, window.l1 * output.inverse_growth);
      tile.sparsest = std::max(tile.sparsest, window.squares / (window.l1 * window.l1));
    }
    tile.rms = std::sqrt(energy / static_cast<T>(outputs_.size()));
    tile.sparsest = std::sqrt(tile.sparsest);
    return tile;
  }

  /// Makes the tile's `sums` keep the promise, or else NaN. `products` is at its first point.
  void check(const Operands& operands, const Tile& tile, const Filters& filters, const T* products,
             T* sums, const Scratch& scratch, RepairBudget& budget) const {
    const Index width = filters.outs.size;
    const Index doubts =
        kernels_.checks->check_tile({.products = {{products, t_.product_point},
                                                  point_weights_.data(),
                                                  t_.points,
                                                  filters.scales,
                                                  1,
                                                  width},
                                     .shortfalls = filters.row(shortfalls),
                                     .spreads = filters.row(spreads),
                                     .factors = filters.row(factors),
                                     .width = width,
                                     .rms = tile.rms,
                                     .margin = margin,
                                     .faintest = tile.faintest,
                                     .sparsest = tile.sparsest,
                                     .sums = sums,
                                     .windows = scratch.windows,
                                     .window_count = budget.integers ? 0 : tile.lit,
                                     .needs = scratch.needs,
                                     .doubts = scratch.doubts});
    // A weight that is not finite turns even zeros into NaN.
    for (Index number = t_.points - tile.dark; number < t_.points; ++number) {
      T* const to = sums + scratch.windows[number].place;
      for (Index column = 0; column < width; ++column) to[column] = scratch.needs[column] * 0;
    }
    settle(operands, tile, filters, budget.integers ? round(tile, width, sums, scratch) : doubts,
           sums, scratch, budget);
  }

 private:
  /// The survey's bound is several times too low for all but contrived data. The other bounds can
  /// be exact, so they get a margin of their own, for partial sums that are larger than their sum.
  static constexpr T margin = 3;

  /// No partial sum of so few terms is much larger than one with random signs.
  static constexpr Index few_terms = 16;

  /// Along one axis, the squared error of output i is at most growth[i] times the sum over the
  /// points of their weights times their squared errors.
  struct Magnification {
    std::array<double, most_points> growth{};
    std::array<double, most_points> weights{};

    explicit Magnification(const WinogradAxis& axis) {
      const WinogradMatrices& m = *axis.matrices;
      for (Index row = 0; row < axis.outputs; ++row) {
        growth[row] = m.noise_gain(static_cast<int>(row)) / real(axis.taps);
        for (Index point = 0; point < axis.points; ++point)
          weights[point] =
              std::max(weights[point], m.output[row][point] * m.output[row][point] / growth[row]);
      }
    }
  };

  struct Output {
    Extent pixel;    ///< From the tile's first,
    Index position;  ///< and the same among the norms.
    Index gains;     ///< Where they start.
    Offset place;
    T growth;
    T inverse_growth;
  };

  /// Terms of one sign can make a partial sum large, though the sum then cancels. That takes many
  /// terms of like size, so it follows the position's l1 norm. Times the square of that, this gives
  /// up to eight times the squares if all channels are equal, and little if most are zero.
  static T coherence_of(const WinogradTiling& t) {
    const double gain = std::min(8.0, real(t.depth.total) / 12);
    return static_cast<T>(gain / (real(t.width) * std::pow(usual_threshold(t), 2)));
  }

  Index window_length(int at) const { return t_.axes[at].pieces * t_.axes[at].taps; }
  Index position_of(const Extent& pixel) const {
    return dot(pixel, {positions_[1], positions_[2], 1});
  }

  /// Rounds sums of integers. Returns the number of doubts: those whose error may be too large.
  Index round(const Tile& tile, Index width, T* sums, const Scratch& scratch) const {
    T growth = 0;
    for (const WindowNorms<T>& window : std::span(scratch.windows, tile.lit)) {
      kernels_.checks->round(sums + window.place, width);
      growth = std::max(growth, window.growth);
    }
    Index doubts = 0;
    for (Index column = 0; column < width; ++column) {
      if (Precision<T>::can_round(scratch.needs[column] * growth * margin)) continue;

      for (Index number = 0; number < tile.lit; ++number)
        scratch.doubts[doubts++] = {static_cast<std::int16_t>(number),
                                    static_cast<std::int16_t>(column),
                                    std::numeric_limits<T>::infinity()};
    }
    return doubts;
  }

  DoubtfulSum<T> sum_of(const Doubt<T>& doubt, const Tile& tile, const Filters& filters, T* sums,
                        const Scratch& scratch) const {
    const Offset place = scratch.windows[doubt.window].place;
    Extent pixel = std::ranges::lower_bound(outputs_, place, {}, &Output::place)->pixel;
    for (int at = 0; at < spatial_axes; ++at) pixel[at] += tile.pixel[at];
    return {sums[place + doubt.column],        tile.image, filters.group,
            filters.outs.first + doubt.column, pixel,      doubt.need};
  }

  /// A faint window puts most filters in doubt. Where a vector of them has several doubts, this
  /// forms all of its plain sums from one copy of the window. Returns the number of doubts left.
  Index settle_faint_windows(const Operands& operands, const Tile& tile, const Filters& filters,
                             Index count, T* sums, const Scratch& scratch,
                             RepairBudget& budget) const {
    const Index terms = p_.in_channels * p_.taps();
    const Index several = 2 + terms / 2048;
    if (count < several || !has_dense_filters_) return count;
    const std::span doubts(scratch.doubts, count);
    std::array<std::uint64_t, std::size_t{most_points} * most_points * most_points> of_window;
    std::fill_n(of_window.begin(), tile.lit, 0);
    for (const Doubt<T>& doubt : doubts)
      of_window[doubt.window] |= std::uint64_t{1} << doubt.column;
    const std::uint64_t existing = ~std::uint64_t{0} >> (64 - filters.outs.size);
    for (Index window = 0; window < tile.lit && !budget.has_failed(); ++window) {
      std::uint64_t taken = 0;
      for (Index column = 0; column < filters.outs.size; column += kernels_.lanes) {
        const std::uint64_t vector =
            ((std::uint64_t{1} << kernels_.lanes) - 1) << column & existing;
        if (std::popcount(of_window[window] & vector) >= several) taken |= vector;
      }
      of_window[window] = taken;
      if (taken == 0) continue;
      sums_.sum_filters(
          operands, sum_of({static_cast<std::int16_t>(window), 0, 0}, tile, filters, sums, scratch),
          taken, scratch.window);
      budget.charge(real(std::popcount(taken) * (16 + 2 * ceil_div(terms, kernels_.lanes))));
      budget.recomputed += std::popcount(taken);
    }
    const auto is_settled = [&](const Doubt<T>& doubt) {
      return (of_window[doubt.window] >> doubt.column & 1) != 0;
    };
    return std::remove_if(doubts.begin(), doubts.end(), is_settled) - doubts.begin();
  }

  /// A vector of filters at a time, since the threads cut those no further.
  void settle(const Operands& operands, const Tile& tile, const Filters& filters, Index count,
              T* sums, const Scratch& scratch, RepairBudget& budget) const {
    const Doubt<T>* const end = scratch.doubts + settle_faint_windows(operands, tile, filters,
                                                                      count, sums, scratch, budget);
    for (const Doubt<T>* first = scratch.doubts; first != end;) {
      const Index beyond = (first->column | (kernels_.lanes - 1)) + 1;
      const Doubt<T>* last =
          std::find_if(first, end, [&](const Doubt<T>& one) { return one.column >= beyond; });
      const auto doubt = [&](Index number) {
        return sum_of(first[number], tile, filters, sums, scratch);
      };
      // The repair takes whole boxes, so a tile is worth more effort than its own plain sums.
      sums_.settle(operands, last - first, doubt, std::ssize(outputs_) * kernels_.lanes, 2, budget);
      first = last;
    }
  }

  const ConvProblem& p_;
  const WinogradTiling& t_;
  const Kernels<T>& kernels_;
  WindowSums<T> sums_;
  bool has_dense_filters_ = sums_.has_dense_filters();
  PixelStrides patch_;
  T coherence_;
  PerPixelAxis<Index> positions_{};  ///< The strides of the norms.
  std::vector<T> point_weights_;
  std::vector<T> gains_;
  std::vector<Output> outputs_;
};

}  // namespace faltung
