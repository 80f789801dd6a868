// A filter's taps in the forms that the kernels take.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "filters/filter.hpp"
#include "kernels/signal_set.hpp"

namespace faltung::filters {

template <class T>
struct Tap {
  Index offset;
  T weight;
};

/// Owns a TapList.
template <class T>
class TapColumns {
 public:
  TapColumns() = default;

  /// Appends a tap. It joins the last column if it lies `stride` past that column's end.
  void add(const Tap<T>& tap, Index stride, int tallest) {
    weights_.push_back(tap.weight);
    TapColumn* const last = columns_.empty() ? nullptr : &columns_.back();
    if (last != nullptr && last->count < tallest &&
        tap.offset == last->offset + last->count * stride) {
      ++last->count;
    } else {
      columns_.push_back({tap.offset, 1});
    }
  }

  /// Returns the columns for the kernel filter_line.
  static TapColumns of_line(std::vector<Tap<T>> taps, const SignalKernels<T>& kernels) {
    std::ranges::stable_sort(taps, {},
                             [&](const Tap<T>& tap) { return tap.offset % kernels.lanes; });
    TapColumns columns;
    for (const Tap<T>& tap : taps) columns.add(tap, kernels.lanes, kernels.tallest_column);
    return columns;
  }

  TapList<T> list() const { return {columns_.data(), std::ssize(columns_), weights_.data()}; }

 private:
  std::vector<TapColumn> columns_;
  std::vector<T> weights_;
};

/// Returns the terms of a sum over these taps, which are in row-major order; see Order.
template <class T>
std::vector<OrderedTerm<T>> ordered_terms(const std::vector<Tap<T>>& taps, Order order) {
  std::vector<OrderedTerm<T>> terms;
  const auto add = [&](std::size_t at, int sign) {
    terms.push_back({taps[at].offset, taps[taps.size() - 1 - at].offset, sign, taps[at].weight});
  };
  if (order != Order::line) {
    for (std::size_t at = 0; at < taps.size(); ++at) add(at, 0);
    return terms;
  }
  const auto has_symmetry = [&](double sign) {
    for (std::size_t at = 0; at < taps.size() / 2; ++at) {
      const double gap = static_cast<double>(taps[at].weight) -
                         sign * static_cast<double>(taps[taps.size() - 1 - at].weight);
      if (std::abs(gap) > std::numeric_limits<double>::epsilon()) return false;
    }
    return taps.size() % 2 == 1;
  };
  const int sign = has_symmetry(1) ? 1 : has_symmetry(-1) ? -1 : 0;
  const std::size_t first = sign != 0 ? taps.size() / 2 : taps.size() - 1;
  add(first, 0);
  for (std::size_t at = 0; at < first; ++at) add(at, sign);
  return terms;
}

}  // namespace faltung::filters
