// The accuracy check of Winograd's forward tiles. accuracy_check.hpp defines the terms.
//
// An output's error is that of the sums at the points, magnified by A^T. The error of such a sum is
// taken to follow its own size, which the check reads, or the size that it would have if its terms
// had random signs, whichever is larger. The output's magnitude is at least |output|, and at least
// the bound that winograd_weight_stats.hpp derives from two norms of its window.
//
// A task calls measure_patch() for each patch that it gathers, and then add_up_windows(). After
// A^T, it calls measure_tile() and check() for each tile.
#pragma once

#include <vector>

#include "solvers/transform/plain_sums.hpp"
#include "solvers/transform/winograd_grid.hpp"
#include "solvers/transform/winograd_weight_stats.hpp"

namespace faltung {

template <class T>
class WinogradCheck {
 public:
  /// The check's parts of a thread's scratch.
  struct Scratch {
    // The three arrays of norms first have a value for each position of the patch, and after
    // add_up_windows() for the window that starts there. See winograd_weight_stats.hpp for t and u.
    T* l1;          ///< This holds sum(t u).
    T* squares;     ///< This holds sum(u^2).
    T* energies;    ///< This equals `squares`, or is larger where many channels are of like size.
    T* statistics;  ///< The statistics of weights that are transformed on the fly go here.
    T* required;    ///< This holds TileCheck::required.
    T* window;      ///< One window of the input is copied here.
    WindowNorms<T>* windows;
    Suspect<T>* suspects;

    Scratch(const WinogradTiling& t, T* first)
        : l1(first),
          squares(l1 + t.norms_size),
          energies(squares + (t.depth.total > few_terms ? t.norms_size : 0)),
          statistics(energies + t.norms_size),
          required(statistics + (t.checked ? statistic_count * t.block : 0)),
          window(required + (t.checked ? t.block : 0)),
          windows(reinterpret_cast<WindowNorms<T>*>(window + t.window_size)),
          suspects(reinterpret_cast<Suspect<T>*>(windows + (t.checked ? t.points : 0))) {}
  };

  /// A tile whose windows have been measured.
  struct Tile {
    Index image = 0;
    Extent pixel{};  ///< This is the position of the tile's first output.

    /// So many windows hold a value other than zero. They fill Scratch::windows from the front.
    Index nonzero_windows = 0;

    /// So many windows hold only zeros. They fill Scratch::windows from its element `points` back.
    Index zero_windows = 0;

    // TileCheck describes these three.
    T rms = 0;
    T min_l1 = std::numeric_limits<T>::max();
    T max_norm_ratio = 0;
  };

  /// A range of filters, with their scales 1 / m and the rows that FilterBound names.
  struct Filters {
    Index group;
    Range outs;
    const T* scales;
    Rows<const T> statistics;

    const T* row(FilterBound bound) const { return statistics.data + bound * statistics.stride; }

    Filters part(Range some) const {
      return {group,
              {outs.first + some.first, some.size},
              scales + some.first,
              {statistics.data + some.first, statistics.stride}};
    }
  };

  /// The arguments must outlive the object.
  WinogradCheck(const ConvProblem& problem, const WinogradTiling& tiling, const Kernels<T>& kernels)
      : p_(problem),
        t_(tiling),
        kernels_(kernels),
        plain_sums_(problem, kernels),
        patch_strides_(t_.patch.window_strides()),
        coherence_(coherence_of(tiling)) {
    for (int axis = 0; axis < pixel_axes; ++axis)
      norm_strides_[axis] = patch_strides_.pixel[axis] / patch_strides_.pixel[innermost];
    const std::array<ErrorGain, spatial_axes> axes = {ErrorGain(t_.axes[0]), ErrorGain(t_.axes[1]),
                                                      ErrorGain(t_.axes[2])};
    const Extent points = each_axis(t_.axes, &WinogradAxis::points);
    for_each_position(points, [&](const Extent& at) {
      point_weights_.push_back(
          static_cast<T>(axes[0].weights[at[0]] * axes[1].weights[at[1]] * axes[2].weights[at[2]]));
    });
    const Extent tile_strides = strides_of(points, t_.slice);
    for_each_position(each_axis(t_.axes, &WinogradAxis::outputs), [&](const Extent& at) {
      const double growth =
          std::sqrt(axes[0].growth[at[0]] * axes[1].growth[at[1]] * axes[2].growth[at[2]]);
      const Extent pixel = {at[0] * t_.axes[0].shift, at[1] * t_.axes[1].shift,
                            at[2] * t_.axes[2].shift};
      outputs_.push_back({pixel, position_of(pixel), std::ssize(gains_),
                          static_cast<Offset>(dot(at, tile_strides)), static_cast<T>(growth),
                          static_cast<T>(1 / growth)});
      for_each_position(points, [&](const Extent& point) {
        double gain = 1;
        for (int axis = 0; axis < spatial_axes; ++axis)
          gain *= t_.axes[axis].matrices->output[at[axis]][point[axis]];
        gains_.push_back(static_cast<T>(gain * gain));
      });
    });
  }

  /// Forms the norms of a range of the values of each position under `covering`, or `adds` to them.
  void measure_patch(const T* patch, const Box& covering, Range values, bool adds,
                     const WeightStats<T>& stats, const Scratch& scratch) const {
    const auto length = [&](int at) {
      return covering[at + 1].size + (window_length(at) - 1) * t_.axes[at].shift;
    };
    // Rows that fill the patch are measured as one.
    const bool whole_rows = length(2) == norm_strides_[2];
    for_each_position(
        {covering[0].size, length(0), whole_rows ? 1 : length(1)}, [&](const Extent& row) {
          const Index first = row[0] * norm_strides_[0] + position_of({row[1], row[2], 0});
          kernels_.checks->row_norms(
              {{patch + first * patch_strides_.pixel[innermost], patch_strides_.pixel[innermost]},
               length(2) * (whole_rows ? length(1) : 1),
               values.size,
               stats.lower + values.first,
               stats.upper + values.first,
               scratch.l1 + first,
               scratch.squares + first,
               adds});
        });
  }

  /// Turns the norms of the positions into those of the windows.
  void add_up_windows(const Box& covering, const Scratch& scratch) const {
    Index count = covering[0].size * norm_strides_[0];
    const std::array all = {scratch.l1, scratch.squares, scratch.energies};
    const std::size_t kinds = scratch.energies == scratch.squares ? 2 : 3;
    if (kinds == 3) {
      std::transform(
          scratch.squares, scratch.squares + count, scratch.l1, scratch.energies,
          [gain = coherence_](T squares, T l1) { return std::max(squares, gain * l1 * l1); });
    }
    for (int at = 0; at < spatial_axes; ++at) {
      const Index step = norm_strides_[at + 1] * t_.axes[at].shift;
      if (window_length(at) == 1) continue;
      count -= (window_length(at) - 1) * step;
      for (T* norms : std::span(all).first(kinds))
        kernels_.checks->add_shifted(norms, count, step, window_length(at));
    }
  }

  /// Collects the norms of a tile's windows. `image` and `origin` count from the corner of
  /// `covering`.
  Tile measure_tile(const Box& covering, Index image, const Extent& origin,
                    const Scratch& scratch) const {
    Tile tile = {covering[0].first + image, {}};
    Extent remaining;
    for (int at = 0; at < spatial_axes; ++at) {
      tile.pixel[at] = covering[at + 1].first + origin[at];
      remaining[at] = p_.axes[at].output - tile.pixel[at];
    }
    const Index first = image * norm_strides_[0] + position_of(origin);
    T energy = 0;
    for (const Output& output : outputs_) {
      const WindowNorms<T> window = {&gains_[output.gains], output.offset, output.growth,
                                     scratch.l1[first + output.position],
                                     scratch.squares[first + output.position]};
      energy += scratch.energies[first + output.position];
      if (output.pixel[0] >= remaining[0] || output.pixel[1] >= remaining[1] ||
          output.pixel[2] >= remaining[2])
        continue;
      if (window.l1 == 0) {
        scratch.windows[t_.points - ++tile.zero_windows] = window;
        continue;
      }
      scratch.windows[tile.nonzero_windows++] = window;
      tile.min_l1 = std::min(tile.min_l1, window.l1 * output.inverse_growth);
      tile.max_norm_ratio = std::max(tile.max_norm_ratio, window.squares / (window.l1 * window.l1));
    }
    tile.rms = std::sqrt(energy / static_cast<T>(outputs_.size()));
    tile.max_norm_ratio = std::sqrt(tile.max_norm_ratio);
    return tile;
  }

  /// Checks the tile's outputs in `sums`. Afterwards each is within the tolerance, or is NaN, or
  /// the budget is exhausted. `products` points at the sums of the tile's first point.
  void check(const Operands& operands, const Tile& tile, const Filters& filters, const T* products,
             T* sums, const Scratch& scratch, RepairBudget& budget) const {
    const Index width = filters.outs.size;
    const Index suspects =
        kernels_.checks->check_tile({.products = {{products, t_.product_point_stride},
                                                  point_weights_.data(),
                                                  t_.points,
                                                  filters.scales,
                                                  1,
                                                  width},
                                     .shortfalls = filters.row(shortfall_row),
                                     .spreads = filters.row(spread_row),
                                     .error_factors = filters.row(error_factor_row),
                                     .width = width,
                                     .rms = tile.rms,
                                     .margin = margin,
                                     .min_l1 = tile.min_l1,
                                     .max_norm_ratio = tile.max_norm_ratio,
                                     .sums = sums,
                                     .windows = scratch.windows,
                                     .window_count = budget.integers ? 0 : tile.nonzero_windows,
                                     .required = scratch.required,
                                     .suspects = scratch.suspects});
    // A window of zeros gives exactly zero, or NaN if one of the filter's weights is not finite.
    for (Index number = t_.points - tile.zero_windows; number < t_.points; ++number) {
      T* const to = sums + scratch.windows[number].offset;
      for (Index column = 0; column < width; ++column) to[column] = scratch.required[column] * 0;
    }
    resolve(operands, tile, filters, budget.integers ? round(tile, width, sums, scratch) : suspects,
            sums, scratch, budget);
  }

 private:
  /// The bound from norms is several times too low for all but contrived data. The other bounds can
  /// be exact, so they must reach this multiple of the required magnitude. That allows for partial
  /// sums that are larger than their sum.
  static constexpr T margin = 3;

  /// In a sum of so few terms, no partial sum is much larger than one with random signs. The
  /// energies are then just the squares.
  static constexpr Index few_terms = 16;

  /// Along one axis, the squared error of output i is at most growth[i] times the sum over the
  /// points of their weights times their squared errors.
  struct ErrorGain {
    std::array<double, most_points> growth{};
    std::array<double, most_points> weights{};

    explicit ErrorGain(const WinogradAxis& axis) {
      const WinogradMatrices& m = *axis.matrices;
      for (Index row = 0; row < axis.outputs; ++row) {
        growth[row] = m.noise_gain(static_cast<int>(row)) / real(axis.taps);
        for (Index point = 0; point < axis.points; ++point)
          weights[point] =
              std::max(weights[point], m.output[row][point] * m.output[row][point] / growth[row]);
      }
    }
  };

  /// What the check knows of one output of every tile.
  struct Output {
    Extent pixel;    ///< This is its position relative to the tile's first output.
    Index position;  ///< This is `pixel` as an offset among the norms.
    Index gains;     ///< The output's gains start at this element of `gains_`.
    Offset offset;   ///< The output's sums lie at this offset in the tile.
    T growth;
    T inverse_growth;
  };

  /// Returns the factor that turns a position's squared L1 norm into its energy. Terms of one sign
  /// can make a partial sum large, though the sum then cancels. That takes many terms of like size,
  /// so it follows the L1 norm. The energy is up to eight times the squares if all channels are
  /// equal, and gains little if most are zero.
  static T coherence_of(const WinogradTiling& t) {
    const double gain = std::min(8.0, real(t.depth.total) / 12);
    return static_cast<T>(gain / (real(t.width) * std::pow(usual_threshold(t), 2)));
  }

  Index window_length(int at) const { return t_.axes[at].pieces * t_.axes[at].taps; }
  Index position_of(const Extent& pixel) const {
    return dot(pixel, {norm_strides_[1], norm_strides_[2], 1});
  }

  /// Rounds the sums of integer operands to integers. Lists those whose error may be too large for
  /// that as suspects, and returns their number.
  Index round(const Tile& tile, Index width, T* sums, const Scratch& scratch) const {
    T growth = 0;
    for (const WindowNorms<T>& window : std::span(scratch.windows, tile.nonzero_windows)) {
      kernels_.checks->round(sums + window.offset, width);
      growth = std::max(growth, window.growth);
    }
    Index suspects = 0;
    for (Index column = 0; column < width; ++column) {
      if (Precision<T>::can_round(scratch.required[column] * growth * margin)) continue;
      for (Index number = 0; number < tile.nonzero_windows; ++number)
        scratch.suspects[suspects++] = {static_cast<std::int16_t>(number),
                                        static_cast<std::int16_t>(column),
                                        std::numeric_limits<T>::infinity()};
    }
    return suspects;
  }

  SuspectSum<T> sum_of(const Suspect<T>& suspect, const Tile& tile, const Filters& filters, T* sums,
                       const Scratch& scratch) const {
    const Offset offset = scratch.windows[suspect.window].offset;
    Extent pixel = std::ranges::lower_bound(outputs_, offset, {}, &Output::offset)->pixel;
    for (int at = 0; at < spatial_axes; ++at) pixel[at] += tile.pixel[at];
    return {sums[offset + suspect.column],       tile.image, filters.group,
            filters.outs.first + suspect.column, pixel,      suspect.required};
  }

  /// A window of small values in a tile of large ones makes most filters suspect. Where a vector of
  /// filters has several suspects, this forms all of its plain sums from one copy of the window.
  /// Returns the number of suspects that are left.
  Index recompute_by_window(const Operands& operands, const Tile& tile, const Filters& filters,
                            Index count, T* sums, const Scratch& scratch,
                            RepairBudget& budget) const {
    const Index terms = p_.in_channels * p_.taps();
    // A longer window takes more suspects to pay for the whole vector of plain sums.
    const Index several = 2 + terms / 2048;
    if (count < several || !has_dense_filters_) return count;
    const std::span suspects(scratch.suspects, count);
    std::array<std::uint64_t, std::size_t{most_points} * most_points * most_points> of_window;
    std::fill_n(of_window.begin(), tile.nonzero_windows, 0);
    for (const Suspect<T>& suspect : suspects)
      of_window[suspect.window] |= std::uint64_t{1} << suspect.column;
    const std::uint64_t existing = ~std::uint64_t{0} >> (64 - filters.outs.size);
    for (Index window = 0; window < tile.nonzero_windows && !budget.is_exhausted(); ++window) {
      std::uint64_t taken = 0;
      for (Index column = 0; column < filters.outs.size; column += kernels_.lanes) {
        const std::uint64_t vector =
            ((std::uint64_t{1} << kernels_.lanes) - 1) << column & existing;
        if (std::popcount(of_window[window] & vector) >= several) taken |= vector;
      }
      of_window[window] = taken;
      if (taken == 0) continue;
      plain_sums_.sum_filters(
          operands, sum_of({static_cast<std::int16_t>(window), 0, 0}, tile, filters, sums, scratch),
          taken, scratch.window);
      budget.charge(real(std::popcount(taken) * (16 + 2 * ceil_div(terms, kernels_.lanes))));
      budget.recomputed += std::popcount(taken);
    }
    const auto is_resolved = [&](const Suspect<T>& suspect) {
      return (of_window[suspect.window] >> suspect.column & 1) != 0;
    };
    return std::remove_if(suspects.begin(), suspects.end(), is_resolved) - suspects.begin();
  }

  /// Resolves the first `count` suspects of the scratch. It decides for one vector of filters at a
  /// time: no division among threads cuts a vector, so the decisions do not depend on the threads.
  void resolve(const Operands& operands, const Tile& tile, const Filters& filters, Index count,
               T* sums, const Scratch& scratch, RepairBudget& budget) const {
    const Suspect<T>* const end =
        scratch.suspects +
        recompute_by_window(operands, tile, filters, count, sums, scratch, budget);
    for (const Suspect<T>* first = scratch.suspects; first != end;) {
      const Index beyond = (first->column | (kernels_.lanes - 1)) + 1;
      const Suspect<T>* last =
          std::find_if(first, end, [&](const Suspect<T>& one) { return one.column >= beyond; });
      const auto suspect = [&](Index number) {
        return sum_of(first[number], tile, filters, sums, scratch);
      };
      // The repair recomputes whole boxes, so a tile is worth twice the time of its own plain sums.
      plain_sums_.resolve(operands, last - first, suspect, std::ssize(outputs_) * kernels_.lanes, 2,
                          budget);
      first = last;
    }
  }

  const ConvProblem& p_;
  const WinogradTiling& t_;
  const Kernels<T>& kernels_;
  PlainSums<T> plain_sums_;
  bool has_dense_filters_ = plain_sums_.has_dense_filters();
  PixelStrides patch_strides_;
  T coherence_;
  PerPixelAxis<Index> norm_strides_{};
  std::vector<T> point_weights_;  ///< These are ErrorGain::weights over all axes.
  std::vector<T> gains_;  ///< These are the squares of A^T over all axes, as [output][point].
  std::vector<Output> outputs_;
};

}  // namespace faltung
