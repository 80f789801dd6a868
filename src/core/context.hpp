// What a run of a plan borrows from its caller.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <span>

#include "core/function_ref.hpp"

namespace faltung {

/// A source of threads: the library's pool, or the host program's.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Calls body(0) on this thread, and offers body(1) ... body(workers - 1) to other threads. An
  /// offer that nobody has taken up when body(0) returns may be withdrawn, so each body must be
  /// able to finish all of the work. Returns when every call that began has ended.
  virtual void run(int workers, FunctionRef<void(int)> body) = 0;
};

/// Tells the workers of one call to stop early.
class Cancellation {
 public:
  explicit Cancellation(bool (*check)()) : check_(check) {}

  bool requested() const { return requested_.load(std::memory_order_relaxed); }

  /// Asks the host program, at most once in 50 ms. Only the calling thread may poll.
  void poll();

 private:
  bool (*check_)();
  std::chrono::steady_clock::time_point next_poll_{};
  std::atomic<bool> requested_ = false;
};

struct Context {
  std::span<std::byte> workspace;  ///< Aligned to 64 bytes, and as large as the plan asked for.
  Executor* executor = nullptr;
  Cancellation* cancellation = nullptr;  ///< Null if nobody can interrupt the call.
  bool flush_subnormals = true;
  void* stream = nullptr;  ///< On a GPU, in place of the executor.
};

}  // namespace faltung
