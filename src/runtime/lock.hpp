// The library's locks. fork() takes them all, so a child never inherits one that a vanished thread
// held. Hold one for a look-up or an insertion only: never while planning, packing or freeing.
#pragma once

#include <cstdint>
#include <mutex>

namespace faltung {

using Lock = std::unique_lock<std::mutex>;

/// Locks what the whole process shares, such as the plan cache and the options.
[[nodiscard]] Lock lock_shared_state();

/// Locks one model, layer or pool. Its address picks one of a few dozen mutexes, so a thread that
/// holds such a lock must take no other lock of either kind.
[[nodiscard]] Lock lock_object(const void* object);

/// Returns how often the shared state has been locked, for tests.
std::uint64_t count_shared_locks();

}  // namespace faltung
