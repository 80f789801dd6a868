// A pair of GPUs that exist only on the host. Their memory is the host's, our kernels run from
// their own source, and the vendors' engines are made up.
#pragma once

#include <cstddef>
#include <cstdint>

namespace faltung::emulated {

/// What a test may set, and what it may read. tests/python/emulated.py repeats the fields.
struct Machine {
  std::int64_t free_bytes = std::int64_t{1} << 33;     ///< As the driver reports them.
  std::int64_t largest_block = std::int64_t{1} << 33;  ///< That it can really allocate.
  std::int64_t capturing = 0;
  std::int64_t has_driver = 1;
  std::int64_t refuses_hungry = 0;  ///< Whether launching the engine of that name fails.

  std::int64_t live_blocks = 0;  ///< That the driver has allocated.
  std::int64_t refused_blocks = 0;
  std::int64_t launches = 0;  ///< Of our kernels and of engines.
  std::int64_t waits = 0;     ///< For the GPU.
  std::int64_t engines_built = 0;
  std::int64_t engines_compiled = 0;
  void* last_stream = nullptr;  ///< Of the latest launch,
  std::int64_t last_gpu = -1;   ///< and its GPU.
};

}  // namespace faltung::emulated

extern "C" faltung::emulated::Machine* faltung_emulated_machine();
