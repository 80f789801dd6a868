// Times a problem's candidates in turn, on arrays of its own, within a time limit.
#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "planner/planner.hpp"
#include "planner/ranking.hpp"
#include "planner/sample_operands.hpp"

namespace faltung {

/// Returns whether the challenger is faster than the incumbent by more than the noise. Both have a
/// time for each round.
bool clearly_beats(std::span<const double> challenger, std::span<const double> incumbent);

class Race {
 public:
  /// The time limit counts from the construction on.
  explicit Race(const Request& request);

  /// Times the answers whose cost is at most `max_cost_ratio` times that of the first, which is the
  /// cost model's choice. Throws Interrupted.
  void run(const SampleOperands::Shape& shape, std::span<const Answer> answers,
           double max_cost_ratio = 4);

  /// Returns the times of the candidates that finished, in the order of the answers. There are none
  /// if the first did not finish, for lack of time or memory.
  std::vector<Timing> timings() const;

  /// Returns the first candidate's name, unless another clearly beats it.
  std::string_view winner() const;

  /// Returns whether an allocation failed, so that a candidate may be missing.
  bool lacked_memory() const { return lacked_memory_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Entrant {
    Choice choice;
    std::shared_ptr<void> packed{};

    std::vector<double> seconds{};  ///< The time of one call, for each round.
    bool running = true;
  };

  /// Builds a bid's plan, packs its weights and times a first call. Returns whether all of that
  /// succeeded.
  bool enter(const Bid& bid, const Operands& operands);

  void run_rounds(const Operands& operands);

  /// Runs so many calls, and returns the mean time of one, or nothing if they did not end by the
  /// deadline.
  std::optional<double> time(const Entrant& entrant, Operands operands, Index calls,
                             Clock::time_point deadline);
  double seconds_left() const;

  const Request& request_;
  Clock::time_point deadline_;
  Cancellation cancellation_;
  std::vector<Entrant> entrants_;
  double spare_bytes_ = 0;  ///< So much memory is left for more packed weights.
  bool lacked_memory_ = false;
};

}  // namespace faltung
