// Forming results in a host program's memory, so that they are its own arrays without a copy.
#pragma once

#include <atomic>

#include "runtime/host_threads.hpp"
#include "runtime/memory.hpp"

namespace faltung {

/// Returns memory that is aligned to 64 bytes, or null to leave the request to the library.
using HostAllocator = std::shared_ptr<void> (*)(std::size_t bytes);

/// The host's allocator serves only the calls that run on the host's threads.
inline std::atomic<HostAllocator> host_allocator = nullptr;

/// Does what allocate() does, for an array that may be handed to the caller. The host's allocator
/// may wait for a lock of its own, so none of the library's locks may be held here or where the
/// memory is freed.
inline std::shared_ptr<void> allocate_result(std::size_t bytes, std::string_view purpose,
                                             BlockPool* pool = nullptr) {
  if (const HostAllocator ask = host_allocator;
      ask != nullptr && host_threads() > 0 && bytes <= usable_memory()) {
    if (std::shared_ptr<void> memory = ask(bytes)) return memory;
  }
  return allocate(bytes, purpose, std::numeric_limits<std::size_t>::max(), pool);
}

}  // namespace faltung
