// The statistics of the weights from which Winograd's check bounds every output's magnitude from
// below. accuracy_check.hpp defines the terms.
//
// Each input channel has a scale g and each filter a scale m, so that v = |w| / (g m) is near 1.
// The scales come from a sample of the weights: a poor sample makes the bounds looser, but never
// wrong. With u = g |x| and any thresholds t, the magnitude of an output is
//
//   m sum(v u)  >=  m [sum(t u) - sum(max(t - v, 0) u)]  >=  m [sum(t u) - shortfall |u|].
//
// The last step is the Cauchy-Schwarz inequality: the filter's *shortfall* is the Euclidean norm of
// max(t - v, 0), and |u| is that of the window. So the bound takes only two numbers for each window
// and one for each filter.
#pragma once

#include <cmath>
#include <numeric>
#include <span>

#include "solvers/transform/accuracy_check.hpp"
#include "solvers/transform/winograd_tiling.hpp"

namespace faltung {

/// A view of the statistics of one group. They are stored after the transformed weights.
template <class T>
struct WeightStats {
  T* upper;           ///< This holds g for each value of a position of the patch.
  T* lower;           ///< This holds t g for each value of a position of the patch.
  T* channel_scales;  ///< This holds 1 / g for each input channel.
  T* thresholds;      ///< This holds t for each input channel.
  T* filter_scales;   ///< This holds 1 / m for each filter.

  /// Each share of the terms has the rows that FilterStatistic names, with a column for each
  /// filter. add_up_shares() then overwrites the first rows with those that FilterBound names.
  T* statistics;

  Index row_stride;

  WeightStats(const WinogradTiling& t, T* weights, Index group)
      : upper(weights + t.weights + group * t.stats_size),
        lower(upper + t.stats_channel_row),
        channel_scales(lower + t.stats_channel_row),
        thresholds(channel_scales + t.stats_channel_row),
        filter_scales(thresholds + t.stats_channel_row),
        statistics(filter_scales + t.stats_filter_row),
        row_stride(t.stats_filter_row) {}
};

/// Returns the threshold t of most channels. A high one gives the highest bound for a dense input,
/// which large tiles need. A low one gives some bound even for a sparse input, which is enough for
/// small tiles.
inline double usual_threshold(const WinogradTiling& t) {
  return std::clamp(0.03 * std::sqrt(growth_of(t.axes)), 0.1, 0.4);
}

/// Sets g and t. On entry, `upper` holds the sum of |w| of each channel.
template <class T>
void scale_channels(const WeightStats<T>& stats, Index channels, const WinogradTiling& t) {
  // The scales have so large a mean that t g is at least 1. No product with it then underflows, and
  // only a window of zeros has sum(t u) = 0.
  constexpr double typical = 0x1p16;
  const double threshold = usual_threshold(t);
  const double mean = std::accumulate(stats.upper, stats.upper + channels, 0.0) / real(channels);
  const double unit = std::isnormal(mean) ? 1 / mean : 0;
  for (Index channel = 0; channel < channels; ++channel) {
    const double share = unit > 0 ? stats.upper[channel] * unit : 1;
    const double scale = typical * std::max(share, 0.25);
    // A channel that the filters hardly use would add more to the shortfall than to the bound.
    const double lower = share < 0.125 ? 1 : threshold * scale;
    stats.upper[channel] = static_cast<T>(scale);
    stats.lower[channel] = static_cast<T>(lower);
    stats.channel_scales[channel] = static_cast<T>(1 / scale);
    stats.thresholds[channel] = static_cast<T>(lower / scale);
  }
  for (Index value = channels; value < t.width; ++value) {
    stats.upper[value] = stats.upper[value - channels];
    stats.lower[value] = stats.lower[value - channels];
  }
}

/// Sets 1 / m. On entry, `filter_scales` holds the mean of |w| / g of each filter.
template <class T>
void scale_filters(const WeightStats<T>& stats) {
  const std::span scales(stats.filter_scales, stats.row_stride);
  const double mean = std::accumulate(scales.begin(), scales.end(), 0.0) / real(stats.row_stride);
  const T fallback = mean > 0 ? static_cast<T>(mean) : 1;
  for (T& scale : scales)
    scale = 1 / std::max(scale > 0 ? scale : fallback, std::numeric_limits<T>::min());
}

/// The rows of numbers, one for each filter, that the check of a tile reads.
enum FilterBound : std::uint8_t {
  shortfall_row,

  /// The spread times |u| is the size of a sum whose terms have random signs. It is larger if one
  /// channel stands out.
  spread_row,

  /// The error factor times the size of the sums at the points is the required magnitude.
  error_factor_row
};

/// Turns the rows that FilterStatistic names into those that FilterBound names, in place.
template <class T>
void derive_bounds(Rows<T> rows, Index filters, const WinogradTiling& t) {
  const double roundings = (real(t.chunks.size + t.chunk_count()) + roundings_in_transforms) / 2;
  const auto one_deviation =
      static_cast<T>(Precision<T>::rounding * std::sqrt(roundings) / Precision<T>::tolerance);
  const T length = std::min<T>(1, static_cast<T>(t.chunks.size) / 64);
  const T per_term = 1 / static_cast<T>(t.depth.total * t.taps);
  const T per_peak = static_cast<T>(0.2) / static_cast<T>(t.taps);
  for (Index filter = 0; filter < filters; ++filter) {
    const auto row = [&](int number) -> T& { return rows.data[number * rows.stride + filter]; };
    const T squares = row(squared_weights);
    const T parallel_share =
        row(parallel_weights) / std::max(squares, std::numeric_limits<T>::min());
    const T spread = std::max(std::sqrt(squares * per_term), row(largest_channel) * per_peak);
    row(shortfall_row) = std::sqrt(row(squared_shortfalls));
    row(spread_row) = spread;
    // The error is allowed 3 to 6 standard deviations, which the check's margin triples: the longer
    // a sum, the more its partial sums can exceed it. And if a filter's channels are nearly
    // multiples of each other, as in one made by hand, equal terms round alike and their errors add
    // up. That earns a further factor of up to 8.
    row(error_factor_row) =
        one_deviation * (3 + 3 * length) * std::min<T>(8, 1 + 14 * length * parallel_share);
  }
}

/// Adds up the statistics of all shares of the terms, and derives the bounds from the totals.
template <class T>
void add_up_shares(const WeightStats<T>& stats, const WinogradTiling& t) {
  T* const total = stats.statistics;
  const Index sums = largest_channel * stats.row_stride;
  for (Index share = 1; share < t.stats_shares; ++share) {
    const T* found = total + statistic_count * share * stats.row_stride;
    for (Index at = 0; at < sums; ++at) total[at] += found[at];
    for (Index at = sums; at < sums + stats.row_stride; ++at)
      total[at] = std::max(total[at], found[at]);
  }
  derive_bounds<T>({total, stats.row_stride}, stats.row_stride, t);
}

}  // namespace faltung
