// Calls on a GPU. This back end is experimental.
//
// A call whose views have a CUDA Location is queued on this thread's stream, and returns without
// waiting for it. The first such call loads the library faltung_cuda, and throws DeviceError if
// that or the driver is missing.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "faltung/array.hpp"

namespace faltung {

struct Gpu {
  int index = 0;
  std::string name;
  std::string architecture;  ///< An example is "sm_90".
  std::string libraries;     ///< The versions of cuDNN and cuBLASLt.
  std::size_t memory_bytes = 0;
  std::size_t shared_bytes = 0;  ///< The most shared memory that a block can ask for.
  int multiprocessors = 0;
  double bandwidth = 0;  ///< The peak bandwidth of the GPU's memory, in GB/s.
  double gflops = 0;     ///< The peak rate of float32 multiply-adds, in GFLOP/s.
};

/// Returns the GPUs. If there is none to use, it throws a DeviceError that says what is missing.
std::vector<Gpu> gpus();

/// The host program's source of GPU memory, for results, workspace and the weights of layers.
class GpuAllocator {
 public:
  virtual ~GpuAllocator() = default;

  /// Returns memory for a dense array like this one, aligned to 256 bytes, or null if there is
  /// none. The memory is used on the current stream, and may be released while work on it is still
  /// queued there.
  virtual std::shared_ptr<void> allocate(const View& like) = 0;

  /// Returns how much of that GPU's memory the allocator holds and has not given out.
  virtual std::size_t idle_bytes(int /*index*/) { return 0; }
};

/// Sets the stream and the allocator of this thread's calls while it lives. Scopes nest. Outside of
/// any, calls use the default stream. Without an allocator, memory comes from cudaMallocAsync, and
/// the stream must outlive it.
class ScopedStream {
 public:
  /// `cuda_stream` is a cudaStream_t of the operands' GPU.
  [[nodiscard]] explicit ScopedStream(void* cuda_stream, GpuAllocator* allocator = nullptr);
  ~ScopedStream();
  ScopedStream(const ScopedStream&) = delete;
  ScopedStream& operator=(const ScopedStream&) = delete;

 private:
  void* outer_stream_;
  GpuAllocator* outer_allocator_;
};

}  // namespace faltung
