// The sweeper's thread, which ages the pools' blocks and trims the heap.
#include "runtime/sweeper.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "runtime/block_pool.hpp"
#include "runtime/host_threads.hpp"
#include "runtime/system.hpp"
#include "runtime/thread_pool.hpp"

namespace faltung {
namespace {

/// The sweeps come so far apart, so a freed block stays for two to three seconds. A loop that is
/// slower than that hardly notices the cost of fresh pages.
constexpr std::chrono::seconds period{1};

/// A sweeper that is `wanted` has been asked for since its round began, so it does another.
enum class State : std::uint8_t { absent, running, wanted };

std::atomic<State> state = State::absent;
std::atomic<std::size_t> freed_heap_bytes = 0;

[[maybe_unused]] const int ends_at_fork =
    pthread_atfork(nullptr, nullptr, [] { state = State::absent; });

/// Returns whether there is more to do.
bool sweep_after_a_pause() {
  const std::size_t freed = freed_heap_bytes;
  std::this_thread::sleep_for(period);
  const bool keeps_blocks = BlockPool::sweep_all();
  if (freed > 0 && freed == freed_heap_bytes && (freed > unswept_bytes || !keeps_blocks)) {
    freed_heap_bytes -= freed;
    os::trim_heap();
  }
  return keeps_blocks || freed_heap_bytes > 0;
}

void sweep() {
  for (;;) {
    State unchanged = state = State::running;
    if (!sweep_after_a_pause() && state.compare_exchange_strong(unchanged, State::absent)) return;
  }
}

}  // namespace

bool may_start_sweeper() { return host_threads() > 0 || &current_executor() == &thread_pool(); }

void start_sweeper() {
  if (state == State::wanted || !may_start_sweeper()) return;
  if (state.exchange(State::wanted) != State::absent || os::start_thread(sweep)) return;
  state = State::absent;
  BlockPool::drain_all();
}

void note_freed_heap(std::size_t bytes) { freed_heap_bytes += bytes; }

}  // namespace faltung
