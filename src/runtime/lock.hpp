// The one lock over the library's shared state.
#pragma once

#include <mutex>

namespace faltung {

/// fork() takes it too, so a child never inherits a lock that a vanished thread held. Hold it for a
/// look-up or an insertion only: never while planning, packing or freeing an array.
[[nodiscard]] std::unique_lock<std::mutex> lock_shared_state();

}  // namespace faltung
