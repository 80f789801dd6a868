// Polling for the cancellation of a call.
#include "core/context.hpp"

namespace faltung {

bool Cancellation::poll() {
  constexpr std::chrono::milliseconds interval{50};
  if (requested()) return true;
  const Clock::time_point now = Clock::now();
  if (check_ != nullptr && now >= next_poll_) {
    // The first poll only starts the clock, so that a short call never asks.
    interrupted_ = next_poll_ != Clock::time_point{} && check_();
    next_poll_ = now + interval;
  }
  if (interrupted_ || now >= deadline_) requested_ = true;
  return requested();
}

}  // namespace faltung
