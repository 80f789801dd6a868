// The thread that returns unused memory to the system, since a program may make no further call.
// It wakes once a second, and exists only while there is something to return.
#pragma once

#include <cstddef>

namespace faltung {

/// Up to so many kept bytes are not worth a thread, so a small program never gets one.
inline constexpr std::size_t unswept_bytes = std::size_t{16} << 20;

/// Returns false during a call whose caller has lent its own threads, and was promised that the
/// library starts none.
bool may_start_sweeper();

/// Starts the thread, which sweeps the pools until they are empty. If the system refuses the
/// thread, the pools are drained at once.
void start_sweeper();

/// Records that about so much went back to malloc, which holds on to most of what it is given. The
/// sweeper trims the heap once the total has grown and then stopped growing.
void note_freed_heap(std::size_t bytes);

}  // namespace faltung
