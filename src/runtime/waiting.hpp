// The two ways in which one thread waits for another: spinning, and sleeping.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace faltung {

/// Tells the core that this is a spin loop.
inline void spin_pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Polls for about `duration`, and returns whether `ready` came true.
template <class Ready>
bool spin_until(const Ready& ready, std::chrono::microseconds duration) {
  using Clock = std::chrono::steady_clock;
  // After this long it yields between polls: a poll takes longer, but a crowded core is not held.
  constexpr std::chrono::microseconds hold_time{10};
  constexpr int polls_per_clock_reading = 16;

  if (ready()) return true;
  const Clock::time_point start = Clock::now();
  while (Clock::now() - start < hold_time) {
    for (int poll = 0; poll < polls_per_clock_reading; ++poll) {
      spin_pause();
      if (ready()) return true;
    }
  }
  do {
    std::this_thread::yield();
    if (ready()) return true;
  } while (Clock::now() - start < duration);
  return false;
}

/// One thread sleeps on this until another wakes it. No wake-up is lost if what `ready` reads is
/// written before the call of wake(), both in sequentially consistent order.
class WakeSignal {
 public:
  /// Sleeps until the next wake(), unless `ready` already holds.
  template <class Ready>
  void sleep_unless(const Ready& ready) {
    std::unique_lock lock(mutex_);
    asleep_ = true;
    if (ready()) asleep_ = false;
    woken_.wait(lock, [&] { return !asleep_; });
  }

  /// If a thread sleeps, this calls `prepare`, wakes the thread and returns true. Otherwise it
  /// takes no lock.
  template <class Prepare>
  bool wake(const Prepare& prepare) {
    if (!asleep_) return false;
    {
      const std::lock_guard lock(mutex_);
      if (!asleep_.exchange(false)) return false;
      prepare();
    }
    woken_.notify_one();
    return true;
  }

 private:
  std::atomic<bool> asleep_ = false;
  std::mutex mutex_;
  std::condition_variable woken_;
};

}  // namespace faltung
