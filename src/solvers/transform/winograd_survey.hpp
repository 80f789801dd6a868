// What Winograd's check knows of the weights.
//
// Each channel c has a scale g and each filter a scale m, so that v = |w| / (g m) is near 1. They
// come from a sample: a poor one makes the bounds looser, but never wrong. With u = g |x| and any
// thresholds t, the magnitude of an output is
//
//   m sum(v u)  >=  m [sum(t u) - sum(max(t - v, 0) u)]  >=  m [sum(t u) - shortfall |u|],
//
// where the shortfall is the Euclidean norm of max(t - v, 0), and |u| that of the window. So two
// numbers for each window and one for each filter bound all the magnitudes from below.
#pragma once

#include <cmath>
#include <numeric>
#include <span>

#include "solvers/transform/accuracy_check.hpp"
#include "solvers/transform/winograd_tiling.hpp"

namespace faltung {

/// The survey of one group, which follows the transformed weights.
template <class T>
struct Survey {
  // For each value at a position of the patch,
  T* upper;  ///< g,
  T* lower;  ///< t g,
  // for each channel,
  T* channel_scales;  ///< 1 / g,
  T* thresholds;
  // and for each filter.
  T* filter_scales;  ///< 1 / m.
  T* findings;       ///< The rows of Finding for each share of the terms, and at last the Verdicts.
  Index row;

  Survey(const WinogradTiling& t, T* weights, Index group)
      : upper(weights + t.weights + group * t.survey_size),
        lower(upper + t.survey_values),
        channel_scales(lower + t.survey_values),
        thresholds(channel_scales + t.survey_values),
        filter_scales(thresholds + t.survey_values),
        findings(filter_scales + t.survey_filters),
        row(t.survey_filters) {}
};

/// A high threshold gives the highest bound for a dense input, which large tiles need. A low one
/// gives some bound even for a sparse input, which is enough for small tiles.
inline double usual_threshold(const WinogradTiling& t) {
  return std::clamp(0.03 * std::sqrt(growth_of(t.axes)), 0.1, 0.4);
}

/// Sets g and t from the sum of |w| of each channel, which is in `upper`.
template <class T>
void scale_channels(const Survey<T>& survey, Index channels, const WinogradTiling& t) {
  // With so large a mean, t g is at least 1. Then only a window of zeros has sum(t u) = 0.
  constexpr double typical = 0x1p16;
  const double threshold = usual_threshold(t);
  const double mean = std::accumulate(survey.upper, survey.upper + channels, 0.0) / real(channels);
  const double unit = std::isnormal(mean) ? 1 / mean : 0;
  for (Index channel = 0; channel < channels; ++channel) {
    const double share = unit > 0 ? survey.upper[channel] * unit : 1;
    const double scale = typical * std::max(share, 0.25);
    // A channel that the filters hardly use would add more to the shortfall than to the bound.
    const double lower = share < 0.125 ? 1 : threshold * scale;
    survey.upper[channel] = static_cast<T>(scale);
    survey.lower[channel] = static_cast<T>(lower);
    survey.channel_scales[channel] = static_cast<T>(1 / scale);
    survey.thresholds[channel] = static_cast<T>(lower / scale);
  }
  for (Index value = channels; value < t.width; ++value) {
    survey.upper[value] = survey.upper[value - channels];
    survey.lower[value] = survey.lower[value - channels];
  }
}

/// Sets 1 / m from the mean of |w| / g of each filter, which is in its place.
template <class T>
void scale_filters(const Survey<T>& survey) {
  const std::span scales(survey.filter_scales, survey.row);
  const double mean = std::accumulate(scales.begin(), scales.end(), 0.0) / real(survey.row);
  const T fallback = mean > 0 ? static_cast<T>(mean) : 1;
  for (T& scale : scales)
    scale = 1 / std::max(scale > 0 ? scale : fallback, std::numeric_limits<T>::min());
}

/// What the check uses of each filter.
enum Verdict : std::uint8_t {
  shortfalls,
  /// Times |u|, the size of a sum whose terms have random signs, or more if one channel stands out.
  spreads,
  /// From the size of the sums at the points to the magnitude that an output needs.
  factors
};

/// Turns the rows of Finding into those of Verdict.
template <class T>
void conclude(Rows<T> rows, Index filters, const WinogradTiling& t) {
  const double roundings = (real(t.chunks.size + t.chunk_count()) + roundings_in_transforms) / 2;
  const auto deviation =
      static_cast<T>(Precision<T>::rounding * std::sqrt(roundings) / Precision<T>::tolerance);
  const T length = std::min<T>(1, static_cast<T>(t.chunks.size) / 64);
  const T per_term = 1 / static_cast<T>(t.depth.total * t.taps);
  const T per_peak = static_cast<T>(0.2) / static_cast<T>(t.taps);
  for (Index filter = 0; filter < filters; ++filter) {
    const auto row = [&](int number) -> T& { return rows.data[number * rows.stride + filter]; };
    const T squares = row(squared_weights);
    const T likeness = row(alike_weights) / std::max(squares, std::numeric_limits<T>::min());
    const T spread = std::max(std::sqrt(squares * per_term), row(largest_channel) * per_peak);
    row(shortfalls) = std::sqrt(row(squared_shortfalls));
    row(spreads) = spread;
    // The longer a sum, the more its partial sums can exceed it. And if a filter's channels are
    // alike but for their signs, as in one made by hand, equal terms round alike and their errors
    // add up.
    row(factors) = deviation * (3 + 3 * length) * std::min<T>(8, 1 + 14 * length * likeness);
  }
}

/// Adds up the findings of all shares of the terms, and concludes them.
template <class T>
void add_up_shares(const Survey<T>& survey, const WinogradTiling& t) {
  T* const total = survey.findings;
  const Index sums = largest_channel * survey.row;
  for (Index share = 1; share < t.survey_shares; ++share) {
    const T* found = total + finding_count * share * survey.row;
    for (Index at = 0; at < sums; ++at) total[at] += found[at];
    for (Index at = sums; at < sums + survey.row; ++at) total[at] = std::max(total[at], found[at]);
  }
  conclude<T>({total, survey.row}, survey.row, t);
}

}  // namespace faltung
