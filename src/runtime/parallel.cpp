// The parallel loop. Each thread has a share of the tasks, and steals from the others' shares when
// its own is done.
#include "runtime/parallel.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <new>

namespace faltung {
namespace {

/// The shares lie on the caller's stack. Threads beyond this many start on another's share.
constexpr int max_shares = 128;

/// A run of neighbouring tasks, which any thread may take from the front.
struct alignas(64) Share {
  std::atomic<Index> next;
  Index end;

  /// Returns the next task, or at least `end` if none is left. It reads before it writes, so that
  /// the cache line of an empty share does not move between cores.
  Index take() {
    if (next.load(std::memory_order_relaxed) >= end) return end;
    return next.fetch_add(1, std::memory_order_relaxed);
  }
};

class Shares {
 public:
  Shares(Index tasks, int threads) : count_(std::min(threads, max_shares)) {
    const auto start = [&](int share) { return (tasks * share + count_ - 1) / count_; };
    for (int share = 0; share < count_; ++share) {
      new (&slots_[share].share) Share{start(share), start(share + 1)};
    }
  }

  void work(int thread, const Worker& worker, LoopBody body) {
    for (int step = 0; step < count_; ++step) {
      Share& share = slots_[(thread + step) % count_].share;
      for (Index task = share.take(); task < share.end; task = share.take()) {
        if (worker.cancelled()) return;
        body(task, worker);
      }
    }
  }

 private:
  /// A slot is left uninitialised, so that a call touches only the cache lines that it uses.
  union Slot {
    Slot() {}  // NOLINT(modernize-use-equals-default): the default would be deleted.
    Share share;
  };

  int count_;
  std::array<Slot, max_shares> slots_;
};

/// Calls work(worker) as thread `thread` of the loop, in the kernels' floating-point mode.
template <class Work>
void take_part(const Context& context, const Division& division, int thread, const Work& work) {
  const FloatModeScope scope;
  scope.outer().for_kernels(context.flush_subnormals).apply();
  work(Worker{.scratch = context.workspace.data() + thread * division.scratch_bytes,
              .cancellation = context.cancellation,
              .is_caller = thread == 0,
              .host_mode = scope.outer()});
}

void run_alone(const Context& context, const Division& division, LoopBody body) {
  take_part(context, division, 0, [&](const Worker& worker) {
    // The first task does not poll, which spares a tiny call the clock.
    for (Index task = 0; task < division.tasks && (task == 0 || !worker.cancelled()); ++task) {
      body(task, worker);
    }
  });
}

[[gnu::noinline]] void run_together(const Context& context, const Division& division,
                                    LoopBody body) {
  if (simulated_cores != nullptr) return simulated_cores(context, division, body);
  const auto threads = static_cast<int>(std::min<Index>(division.threads, division.tasks));
  Shares shares(division.tasks, threads);
  context.executor->run(threads, [&](int thread) {
    take_part(context, division, thread,
              [&](const Worker& worker) { shares.work(thread, worker, body); });
  });
}

}  // namespace

bool Worker::cancelled() const {
  if (cancellation == nullptr) return false;
  if (is_caller) {
    const FloatModeScope scope;
    host_mode.apply();
    cancellation->poll();
  }
  return cancellation->requested();
}

void parallel_for(const Context& context, const Division& division, LoopBody body) {
  if (context.cancellation != nullptr && context.cancellation->requested()) return;
  if (division.threads > 1 && division.tasks > 1 && context.executor != nullptr) {
    run_together(context, division, body);
  } else {
    run_alone(context, division, body);
  }
}

}  // namespace faltung
