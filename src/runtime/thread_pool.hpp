// The library's own threads.
#pragma once

#include "core/context.hpp"

namespace faltung {

inline constexpr int max_threads = 1024;

/// Its threads start when first needed, spin briefly after their work and then sleep. Concurrent
/// callers share the idle ones, and never wait for each other. A forked child gets new ones.
Executor& thread_pool();

}  // namespace faltung
