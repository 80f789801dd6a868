// The thread that returns unused memory to the system, since a program may make no further call.
// It wakes once a second, and exists only while there is something to return.
#pragma once

#include <cstddef>

namespace faltung {

/// So little is not worth a thread, and a small program never gets one.
inline constexpr std::size_t unswept_bytes = std::size_t{16} << 20;

/// False during a call whose caller has lent its threads, and was promised that none is started.
bool may_start_sweeper();

/// Sweeps the pools until they are empty. If the system refuses the thread, drains them at once.
void start_sweeper();

/// Tells that about so much went back to malloc, which holds on to most of what it is given. The
/// sweeper trims the heap once that has added up and then stopped.
void note_freed_heap(std::size_t bytes);

}  // namespace faltung
