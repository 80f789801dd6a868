// A pair of GPUs that exist only on the host. Their memory is the host's, our kernels run from
// their own source, and the vendors' engines are made up.
#pragma once

#include <cstddef>
#include <cstdint>

namespace faltung::emulated {

/// The machine's settings, which a test may change, and its counters, which a test may read.
/// tests/python/emulated.py repeats the fields.
struct Machine {
  std::int64_t free_bytes = std::int64_t{1} << 33;  ///< The driver reports so much memory as free.
  std::int64_t largest_block = std::int64_t{1} << 33;  ///< Allocations larger than this fail.
  std::int64_t capturing = 0;
  std::int64_t has_driver = 1;
  /// If this is set, the engine named "hungry" refuses to launch.
  std::int64_t refuses_hungry = 0;

  std::int64_t live_blocks = 0;  ///< So many allocations have not been released.
  std::int64_t refused_blocks = 0;
  std::int64_t launches = 0;  ///< This counts our kernels and the engines.
  std::int64_t waits = 0;     ///< This counts how often the host waited for the GPU.
  std::int64_t engines_built = 0;
  std::int64_t engines_compiled = 0;
  void* last_stream = nullptr;  ///< The latest launch was on this stream.
  std::int64_t last_gpu = -1;   ///< The latest launch was on this GPU.
};

}  // namespace faltung::emulated

extern "C" faltung::emulated::Machine* faltung_emulated_machine();
