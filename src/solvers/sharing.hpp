// Sharing a plan's tasks among threads, each of which needs scratch of its own.
#pragma once

#include <initializer_list>

#include "runtime/parallel.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// The threads that are worth waking for some work, and the room for their scratch.
class Crew {
 public:
  Crew(const Resources& resources, double cycles, std::size_t shared_bytes = 0)
      : most_(static_cast<int>(
            std::clamp<double>(cycles / Machine::least_shared_cycles, 1, resources.threads))),
        room_(resources.without(shared_bytes).workspace_limit) {}

  int most() const { return most_; }

  int size(std::size_t scratch_bytes) const {
    if (scratch_bytes * most_ <= room_) return most_;
    return std::max(1, static_cast<int>(room_ / scratch_bytes));
  }

  Division divide(Index tasks, std::size_t scratch_bytes) const {
    return {tasks, static_cast<int>(std::min<Index>(size(scratch_bytes), tasks)), scratch_bytes};
  }

 private:
  int most_;
  std::size_t room_;
};

/// Shrinks one of `limits` after another, for as long as the crew would finish sooner: smaller
/// tasks even out, and under a tight limit leave room for more threads. `build` makes a blocking
/// like `alone`, which is that of `limits`; it has tasks(), task_cycles() and scratch().
template <class Blocking, class Limits, class Build>
Blocking share_out(const Blocking& alone, Limits limits,
                   std::initializer_list<Index Limits::*> knobs, const Crew& crew,
                   const Machine& machine, const Build& build) {
  // Threads start and run unevenly, so they end some part of a task apart.
  constexpr double straggle = 0.1;
  const auto duration = [&](const Blocking& blocking) {
    const int threads = crew.size(machine.bytes(blocking.scratch()));
    return blocking.task_cycles() * (real(ceil_div(blocking.tasks(), threads)) + straggle);
  };
  const auto is_even = [&](const Blocking& blocking, double time) {
    return time * crew.most() < 1.03 * blocking.task_cycles() * real(blocking.tasks());
  };
  Blocking best = alone;
  double shortest = duration(best);
  for (bool improved = crew.most() > 1; improved && !is_even(best, shortest);) {
    improved = false;
    const Limits from = limits;
    const double to_beat = shortest * 0.995;
    for (Index Limits::*knob : knobs) {
      Limits smaller = from;
      // A small step can make the number of tasks a multiple of the threads.
      for (const Index twentyfourths : {21, 18, 12, 8}) {
        const Index value = ceil_div(from.*knob * twentyfourths, 24);
        if (value == smaller.*knob) continue;
        smaller.*knob = value;
        const Blocking blocking = build(smaller);
        const double time = duration(blocking);
        if (time >= std::min(to_beat, shortest) || blocking.scratch() > alone.scratch()) continue;
        best = blocking;
        shortest = time;
        limits = smaller;
        improved = true;
      }
    }
  }
  return best;
}

}  // namespace faltung
