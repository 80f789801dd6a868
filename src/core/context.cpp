#include "core/context.hpp"

namespace faltung {

void Cancellation::poll() {
  constexpr std::chrono::milliseconds interval{50};
  const auto now = std::chrono::steady_clock::now();
  if (now < next_poll_ || requested()) return;
  // The first poll only starts the clock, so that a short call never asks.
  if (next_poll_ != decltype(next_poll_){} && check_()) requested_ = true;
  next_poll_ = now + interval;
}

}  // namespace faltung
