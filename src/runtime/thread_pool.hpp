// The library's own threads.
#pragma once

#include "core/context.hpp"

namespace faltung {

inline constexpr int max_threads = 1024;

/// Returns the pool. Its threads start when they are first needed, spin briefly after their work
/// and then sleep. Concurrent callers share the idle threads, and never wait for each other. A
/// forked child gets new threads.
Executor& thread_pool();

}  // namespace faltung
