// Cutting work into blocks, and blocks into shares for threads.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "core/solver.hpp"

namespace faltung {

constexpr double real(Index count) { return static_cast<double>(count); }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

/// For any sign of `a`.
constexpr Index floor_div(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }

struct Range {
  Index first = 0;
  Index size = 0;

  Index end() const { return first + size; }
};

/// Those i in [0, count) for which start + i * step lies in [low, high).
constexpr Range steps_within(Index start, Index step, Index count, Index low, Index high) {
  const Index first = std::max<Index>(0, -floor_div(start - low, step));
  const Index end = std::min(count, floor_div(high - 1 - start, step) + 1);
  return {first, std::max<Index>(0, end - first)};
}

/// An axis in blocks of one size, but for a shorter last one. An empty axis has one, empty, block.
struct Blocks {
  Index total = 1;
  Index size = 1;
  Index count = 1;

  Blocks() = default;

  /// As few as `most` allows, and as equal as a size that is a multiple of `unit` allows.
  Blocks(Index length, Index most, Index unit = 1) : total(length) {
    const Index units = std::max<Index>(1, ceil_div(length, unit));
    const Index pieces = most >= length ? 1 : ceil_div(units, std::max<Index>(1, most / unit));
    size = std::clamp<Index>(length, 1, ceil_div(units, pieces) * unit);
    count = std::max<Index>(1, ceil_div(length, size));
  }

  Range operator[](Index block) const {
    return {block * size, std::min(size, total - block * size)};
  }

  /// The block that the lowest digit of a task's number names; removes that digit.
  Range take(Index& task) const {
    if (count == 1) return {0, total};
    const Index block = task % count;
    task /= count;
    return (*this)[block];
  }

  /// The count, with the last block as a fraction.
  double share() const { return total == 0 ? 1 : real(total) / real(size); }
};

/// The cycles that it takes to claim a task and find its data.
inline constexpr double task_overhead = 600;

/// How many threads are worth waking for so much work, and have room for their scratch.
inline int useful_threads(const Resources& resources, double cycles, std::size_t scratch_bytes = 0,
                          std::size_t shared_bytes = 0) {
  // Some microseconds: below that, handing work over takes as long as doing it.
  constexpr double least_cycles = 12'000;
  double threads = std::min<double>(resources.threads, cycles / least_cycles);
  if (scratch_bytes > 0 && shared_bytes <= resources.workspace_limit) {
    const std::size_t room = (resources.workspace_limit - shared_bytes) / scratch_bytes;
    threads = std::min(threads, static_cast<double>(room));
  }
  return std::max(1, static_cast<int>(threads));
}

/// Shrinks one of `limits` after another, for as long as the threads would finish sooner. `build`
/// makes a blocking from limits; it has tasks() and task_cycles().
template <class Limits, class Build>
auto share_out(Limits limits, std::initializer_list<Index Limits::*> knobs, int threads,
               const Build& build) {
  // Threads start and run unevenly, so they end some part of a task apart.
  constexpr double straggle = 0.1;
  const auto duration = [&](const auto& blocking) {
    return blocking.task_cycles() * (real(ceil_div(blocking.tasks(), threads)) + straggle);
  };
  auto best = build(limits);
  for (bool improved = threads > 1; improved;) {
    improved = false;
    const Limits from = limits;
    const double to_beat = duration(best) * 0.995;
    for (Index Limits::*knob : knobs) {
      // A small step can make the number of tasks a multiple of the threads.
      for (const Index twentyfourths : {21, 18, 12, 8}) {
        Limits smaller = from;
        smaller.*knob = ceil_div(from.*knob * twentyfourths, 24);
        const auto blocking = build(smaller);
        if (duration(blocking) >= std::min(to_beat, duration(best))) continue;
        best = blocking;
        limits = smaller;
        improved = true;
      }
    }
  }
  return best;
}

}  // namespace faltung
