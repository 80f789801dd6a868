// How a plan shares its tasks among threads, each of which needs scratch of its own. A solver first
// blocks its problem for one thread, and balance_tasks() then cuts the blocks down for the team.
#pragma once

#include <array>
#include <initializer_list>

#include "runtime/parallel.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// The threads that are worth waking for some work, and the workspace that their scratch may take.
class ThreadTeam {
 public:
  /// The work takes `cycles` on one core. The plan holds `shared_bytes` besides the threads'
  /// scratch.
  ThreadTeam(const Resources& resources, double cycles, std::size_t shared_bytes = 0)
      : most_(static_cast<int>(
            std::clamp<double>(cycles / Machine::least_shared_cycles, 1, resources.threads))),
        room_(resources.without(shared_bytes).workspace_limit) {}

  /// Returns the number of threads that the work can keep busy, if their scratch fits.
  int most() const { return most_; }

  /// Returns whether there are more than two threads. The blocks that suit one thread mostly suit
  /// two, but more threads may have to cut the problem in costlier ways.
  bool is_many() const { return most_ > 2; }

  /// Returns the number of threads whose scratch fits the workspace, which is at least 1.
  int size(std::size_t scratch_bytes) const {
    if (scratch_bytes * most_ <= room_) return most_;
    return std::max(1, static_cast<int>(room_ / scratch_bytes));
  }

  Division divide(Index tasks, std::size_t scratch_bytes) const {
    return {tasks, static_cast<int>(std::min<Index>(size(scratch_bytes), tasks)), scratch_bytes};
  }

  /// Returns the cycles that pass until the last of so many equal tasks ends.
  double duration(Index tasks, double task_cycles, std::size_t scratch_bytes) const {
    // Threads start and run unevenly, so they end some part of a task apart.
    constexpr double straggle = 0.1;
    return task_cycles * (real(ceil_div(tasks, size(scratch_bytes))) + straggle);
  }

 private:
  int most_;
  std::size_t room_;
};

/// Returns a blocking with which the team finishes sooner than with `alone`, or else `alone`.
/// Smaller tasks share out more evenly and, under a tight workspace limit, leave room for more
/// threads.
///
/// `alone` is the blocking for one thread, which was made from `limits`. `knobs` are the members of
/// the limits that may shrink, and build(limits) makes another blocking. A Blocking has tasks(),
/// task_cycles() and scratch().
template <class Blocking, class Limits, class Build>
Blocking balance_tasks(const Blocking& alone, Limits limits,
                       std::initializer_list<Index Limits::*> knobs, const ThreadTeam& team,
                       const Machine& machine, const Build& build) {
  // A step shrinks a limit to so many 24ths of its value. A small step can make the number of tasks
  // a multiple of the threads. If some threads would still have no task, a large step gets past
  // limits that all round to the same blocks. Each further step costs planning time.
  using Steps = std::array<Index, 4>;
  constexpr Index denominator = 24;
  constexpr Steps small_steps = {21, 18, 12, 8};  // 7/8, 3/4, 1/2, 1/3
  constexpr Steps large_steps = {6, 4, 2, 1};     // 1/4, 1/6, 1/12, 1/24

  // The search ends once the team takes less than this multiple of a perfect division's time.
  constexpr double even_enough = 1.03;
  // A step must bring the duration below this share, or it is not worth the smaller blocks.
  constexpr double worthwhile = 0.995;

  const auto duration = [&](const Blocking& blocking) {
    return team.duration(blocking.tasks(), blocking.task_cycles(),
                         machine.bytes(blocking.scratch()));
  };
  Blocking best = alone;
  double shortest = duration(best);
  const auto is_even = [&] {
    return shortest * team.most() < even_enough * best.task_cycles() * real(best.tasks());
  };
  // Tries each step on each knob, takes the best of them, and returns whether there was a gain.
  const auto try_steps = [&](const Steps& steps) {
    const Limits from = limits;
    const double to_beat = shortest * worthwhile;
    for (Index Limits::*knob : knobs) {
      Limits smaller = from;
      for (const Index step : steps) {
        const Index value = ceil_div(from.*knob * step, denominator);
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
  for (bool gained = team.most() > 1; gained && !is_even();) {
    gained = try_steps(small_steps) ||
             (team.is_many() && best.tasks() < team.most() && try_steps(large_steps));
  }
  return best;
}

/// Returns whether the threads should each take some rows of a layer's product, and all of its
/// columns. The rows are pixels or tokens. The layers before and after divide them in the same way,
/// so each thread then finds its input in its own cache. But each must read all of the weights.
inline bool keeps_rows_together(const MatmulProblem& p) {
  constexpr double most_cached = 1 << 18;  // More weights than this fit in no L2.
  const double weights = real(p.k) * real(p.n);
  // A byte from another core's cache takes as long as so many bytes of the weights.
  const double handed_cost = weights > most_cached ? 1 : 4;
  return p.prepared == Factor::b && weights < handed_cost * real(p.m) * real(p.k + p.n);
}

/// Takes the rows and the columns of a product's task from its number. A thread's tasks are
/// neighbours, so they share their rows if `by_rows` is set, and else their columns.
template <class Blocking>
std::pair<Range, Range> take_block(const Blocking& blocking, bool by_rows, Index& task) {
  const Range inner = (by_rows ? blocking.columns : blocking.rows).take(task);
  const Range outer = (by_rows ? blocking.rows : blocking.columns).take(task);
  return by_rows ? std::pair(outer, inner) : std::pair(inner, outer);
}

/// Balances the tasks of a product, whose `rows` and `columns` are among the `knobs`. If it should
/// keep its rows together, the columns are cut only where that gains much.
template <class Blocking, class Limits, class Build>
Blocking balance_product(const MatmulProblem& problem, const Blocking& alone, const Limits& limits,
                         std::initializer_list<Index Limits::*> knobs, const ThreadTeam& team,
                         const Machine& machine, const Build& build) {
  const Blocking any = balance_tasks(alone, limits, knobs, team, machine, build);
  if (any.columns.count == alone.columns.count || !keeps_rows_together(problem)) return any;
  const Blocking by_rows = balance_tasks(alone, limits, {&Limits::rows}, team, machine, build);
  constexpr double tolerated = 1.15;
  const auto duration = [&](const Blocking& blocking) {
    return team.duration(blocking.tasks(), blocking.task_cycles(),
                         machine.bytes(blocking.scratch()));
  };
  return duration(by_rows) < tolerated * duration(any) ? by_rows : any;
}

}  // namespace faltung
