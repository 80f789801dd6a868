// Sharing a plan's tasks among threads, each of which needs scratch of its own.
#pragma once

#include <initializer_list>

#include "runtime/parallel.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// The threads that are worth waking for some work, and the room for their scratch.
class ThreadTeam {
 public:
  ThreadTeam(const Resources& resources, double cycles, std::size_t shared_bytes = 0)
      : most_(static_cast<int>(
            std::clamp<double>(cycles / Machine::least_shared_cycles, 1, resources.threads))),
        room_(resources.without(shared_bytes).workspace_limit) {}

  int most() const { return most_; }

  /// The blocks that suit one thread mostly suit two. More may have to cut in costlier ways.
  bool is_many() const { return most_ > 2; }

  int size(std::size_t scratch_bytes) const {
    if (scratch_bytes * most_ <= room_) return most_;
    return std::max(1, static_cast<int>(room_ / scratch_bytes));
  }

  Division divide(Index tasks, std::size_t scratch_bytes) const {
    return {tasks, static_cast<int>(std::min<Index>(size(scratch_bytes), tasks)), scratch_bytes};
  }

  /// The cycles until the last of so many equal tasks ends.
  double duration(Index tasks, double task_cycles, std::size_t scratch_bytes) const {
    // Threads start and run unevenly, so they end some part of a task apart.
    constexpr double straggle = 0.1;
    return task_cycles * (real(ceil_div(tasks, size(scratch_bytes))) + straggle);
  }

 private:
  int most_;
  std::size_t room_;
};

/// Shrinks one of `limits` after another, for as long as the team would finish sooner: smaller
/// tasks even out, and under a tight limit leave room for more threads. `build` makes a blocking
/// like `alone`, which is that of `limits`; it has tasks(), task_cycles() and scratch().
template <class Blocking, class Limits, class Build>
Blocking balance_tasks(const Blocking& alone, Limits limits,
                       std::initializer_list<Index Limits::*> knobs, const ThreadTeam& team,
                       const Machine& machine, const Build& build) {
  const auto duration = [&](const Blocking& blocking) {
    return team.duration(blocking.tasks(), blocking.task_cycles(),
                         machine.bytes(blocking.scratch()));
  };
  Blocking best = alone;
  double shortest = duration(best);
  const auto is_even = [&] {
    return shortest * team.most() < 1.03 * best.task_cycles() * real(best.tasks());
  };
  // Takes the best of these steps of any one knob, if it gains.
  const auto shrink_to = [&](std::initializer_list<Index> twentyfourths) {
    const Limits from = limits;
    const double to_beat = shortest * 0.995;
    for (Index Limits::*knob : knobs) {
      Limits smaller = from;
      for (const Index step : twentyfourths) {
        const Index value = ceil_div(from.*knob * step, 24);
        if (value == smaller.*knob) continue;
        smaller.*knob = value;
        const Blocking blocking = build(smaller);
        const double time = duration(blocking);
        if (time >= std::min(to_beat, shortest) || blocking.scratch() > alone.scratch()) continue;
        best = blocking;
        shortest = time;
        limits = smaller;
      }
    }
    return shortest < to_beat;
  };
  // A small step can make the number of tasks a multiple of the threads. If some would still have
  // none, a long one gets past limits that all round to the same blocks.
  for (bool gained = team.most() > 1; gained && !is_even();) {
    gained = shrink_to({21, 18, 12, 8}) ||
             (team.is_many() && best.tasks() < team.most() && shrink_to({6, 4, 2, 1}));
  }
  return best;
}

}  // namespace faltung
