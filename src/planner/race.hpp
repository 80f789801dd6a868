// Times a problem's candidates in turn, on arrays of its own, within a time limit.
#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "planner/planner.hpp"
#include "planner/ranking.hpp"
#include "planner/sample_operands.hpp"

namespace faltung {

/// Whether the challenger is faster by more than the noise. Both have a time for each round.
bool clearly_beats(std::span<const double> challenger, std::span<const double> holder);

class Race {
 public:
  /// Starts the clock.
  explicit Race(const Request& request);

  /// Among the answers that cost at most `reach` times the first, which is the model's choice.
  /// Throws Interrupted.
  void run(const SampleOperands::Shape& shape, std::span<const Answer> answers, double reach = 4);

  /// Of those that finished, in the order of the answers. Empty if the first did not, for lack of
  /// time or memory.
  std::vector<Timing> timings() const;

  /// The first, unless another clearly beats it.
  std::string_view winner() const;

  /// Whether an allocation failed, so that a candidate may be missing.
  bool lacked_memory() const { return lacked_memory_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Entrant {
    Choice choice;
    std::shared_ptr<void> packed{};

    std::vector<double> seconds{};  ///< Of a call, in each round.
    bool running = true;
  };

  bool enter(const Bid& bid, const Operands& operands);
  void run_rounds(const Operands& operands);

  /// The seconds of one of so many calls. None if they did not end by the deadline.
  std::optional<double> time(const Entrant& entrant, Operands operands, Index calls,
                             Clock::time_point deadline);
  double seconds_left() const;

  const Request& request_;
  Clock::time_point deadline_;
  Cancellation host_;
  std::vector<Entrant> entrants_;
  double room_ = 0;  ///< In bytes, for more packed weights.
  bool lacked_memory_ = false;
};

}  // namespace faltung
