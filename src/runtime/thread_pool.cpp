// The thread pool. There is no shared queue: each worker has a mailbox, and a caller hands its job
// to those that are idle.
#include "runtime/thread_pool.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <new>

#include <pthread.h>

#include "runtime/system.hpp"
#include "runtime/waiting.hpp"

namespace faltung {
namespace {

/// An idle worker spins for so long, which bridges the gap between two layers of a network. Any
/// longer would take cores from other libraries.
constexpr std::chrono::microseconds worker_spin_time{200};

/// A caller that sleeps pays for two wake-ups, so it first spins for many times their cost.
constexpr std::chrono::microseconds caller_spin_time{2000};

using Job = FunctionRef<void(int)>;

/// A mailbox holds all that a worker shares with the caller that has claimed it. A hand-off moves
/// one cache line.
class alignas(128) Mailbox {
 public:
  /// Offers the job to the worker, and returns false if that is busy. On success the mailbox is
  /// this caller's until collect(). `earlier` links it to the caller's other mailboxes.
  bool try_offer(const Job& job, int index, Mailbox* earlier) {
    if (!advance(State::idle, State::claimed)) return false;
    job_ = &job;
    index_ = index;
    earlier_ = earlier;
    state_ = State::offered;
    worker_signal_.wake([&] { wake_affinity_.begin(thread_); });
    return true;
  }

  /// Withdraws the offer, or waits for its end if it was taken. Returns the earlier mailbox.
  Mailbox* collect() {
    Mailbox* earlier = earlier_;
    if (advance(State::offered, State::idle)) return earlier;
    const auto done = [&] { return state_ == State::done; };
    while (!spin_until(done, caller_spin_time)) caller_signal_.sleep_unless(done);
    state_.store(State::idle, std::memory_order_release);
    return earlier;
  }

  /// This is the worker's main loop. It spins after every wake-up, even if the offer has gone:
  /// otherwise a series of calls that are shorter than a wake-up would never get help.
  [[noreturn]] void serve() {
    thread_ = pthread_self();
    const auto offered = [&] { return state_ == State::offered; };
    for (;;) {
      while (spin_until(offered, worker_spin_time)) {
        if (!advance(State::offered, State::running)) continue;
        (*job_)(index_);
        state_ = State::done;
        // A caller that is woken may land on this core. Sleeping makes room for it.
        if (caller_signal_.wake([] {})) break;
      }
      worker_signal_.sleep_unless(offered);
      wake_affinity_.end();
    }
  }

 private:
  /// The worker makes the steps to `running` and `done`, and the caller all others.
  enum class State : std::uint8_t { idle, claimed, offered, running, done };

  bool advance(State from, State to) { return state_.compare_exchange_strong(from, to); }

  std::atomic<State> state_ = State::idle;
  int index_ = 0;
  const Job* job_ = nullptr;
  Mailbox* earlier_ = nullptr;

  alignas(64) WakeSignal worker_signal_;
  WakeSignal caller_signal_;
  pthread_t thread_{};
  os::WakeAffinity wake_affinity_;
};

class ThreadPool final : public Executor {
 public:
  ThreadPool() {
    pthread_atfork(nullptr, nullptr, [] { instance().forget_workers(); });
  }

  /// The pool is never destroyed, since workers and other threads' calls may outlive the static
  /// destructors.
  static ThreadPool& instance() {
    static ThreadPool& pool = *new ThreadPool;
    return pool;
  }

  void run(int workers, Job body) override {
    const int size = grow_to(std::min(workers, max_threads) - 1);
    // The order is fixed, so that a lone caller gives each worker the same index in every call.
    Mailbox* last = nullptr;
    for (int at = 0, index = 1; at < size && index < workers; ++at) {
      if (!mailboxes_[at]->try_offer(body, index, last)) continue;
      last = mailboxes_[at];
      ++index;
    }
    body(0);
    while (last != nullptr) last = last->collect();
  }

 private:
  /// Returns the number of workers, which is less than wanted if the system refuses a thread or
  /// another caller is just starting them.
  int grow_to(int wanted) {
    if (size_ < wanted && !growing_.exchange(true)) {
      while (size_ < wanted && start_worker()) ++size_;
      growing_ = false;
    }
    return size_;
  }

  bool start_worker() {
    std::unique_ptr<Mailbox> mailbox(new (std::nothrow) Mailbox);
    if (!mailbox || !os::start_thread([own = mailbox.get()] { own->serve(); })) return false;
    mailboxes_[size_] = mailbox.release();
    return true;
  }

  /// A forked child has none of the threads, and their mailboxes may be in any state.
  void forget_workers() {
    size_ = 0;
    growing_ = false;
  }

  std::atomic<int> size_ = 0;
  std::atomic<bool> growing_ = false;
  std::array<Mailbox*, max_threads - 1> mailboxes_{};
};

// The pool is created when the library is loaded. A child that was forked in the middle of another
// thread's first call would wait for it forever.
[[maybe_unused]] const ThreadPool& pool_created_on_load = ThreadPool::instance();

}  // namespace

Executor& thread_pool() { return ThreadPool::instance(); }

}  // namespace faltung
