// Stands behind operator new, and behind the library's calls of malloc, aligned_alloc and mmap.
#pragma once

#include <cstddef>

namespace faltung::test {

/// Which of the coming requests are refused. They count from 0.
struct Failure {
  long request;
  bool lasting;  ///< Whether all later ones are too.
};

void begin_failure(Failure failure);

/// Returns whether it came to a refusal.
bool end_failure();

/// The second returns how many requests there were since the first.
void begin_counting();
long end_counting();

/// From mmap, where LeakSanitizer does not look.
std::size_t mapped_bytes();

}  // namespace faltung::test
