// What a run of a plan borrows from its caller.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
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
  using Clock = std::chrono::steady_clock;

  /// `check` asks the host program whether to stop. It may be null.
  explicit Cancellation(bool (*check)(), Clock::time_point deadline = Clock::time_point::max())
      : check_(check), deadline_(deadline) {}

  bool requested() const { return requested_.load(std::memory_order_relaxed); }

  /// Returns whether the host program asked for the stop, rather than the deadline passing.
  bool interrupted() const { return interrupted_; }

  /// Asks the host at most once in 50 ms, and returns requested(). Only the thread that made the
  /// call may poll.
  bool poll();

 private:
  bool (*check_)();
  Clock::time_point deadline_;
  Clock::time_point next_poll_{};
  bool interrupted_ = false;
  std::atomic<bool> requested_ = false;
};

/// A cudaStream_t, spelled so that no CUDA header is needed.
using GpuStream = void*;

struct Context {
  /// The workspace is as large as the plan asked for, and aligned to 64 bytes, or 256 on a GPU.
  std::span<std::byte> workspace;

  Executor* executor = nullptr;
  Cancellation* cancellation = nullptr;  ///< It is null if nobody can interrupt the call.
  bool flush_subnormals = false;
  GpuStream stream = nullptr;  ///< A plan on a GPU uses the stream in place of the executor.

  /// Unless it is null, this counts the outputs that failed a transform's accuracy check and were
  /// computed again.
  std::atomic<std::int64_t>* recomputed = nullptr;

  /// A plan that repairs a transform's result may keep the parts of the output that hold no NaN.
  bool only_nan = false;

  void count_recomputed(std::int64_t outputs) const {
    if (recomputed != nullptr) *recomputed += outputs;
  }
};

}  // namespace faltung
