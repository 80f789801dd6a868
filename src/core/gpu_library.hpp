// The interface that the GPU library, faltung_cuda, offers to the main library, which loads it.
#pragma once

#include <cstddef>
#include <span>

#include "core/solver.hpp"
#include "faltung/errors.hpp"
#include "faltung/gpu.hpp"

namespace faltung {

/// A vendor's library has turned down a launch that it had agreed to. The GPU is sound, and another
/// plan may do.
class LaunchRefused : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// The CUDA runtime, as far as the main library needs it. Any thread may call it. All functions but
/// gpus() and select() act on the thread's selected GPU. A failure throws DeviceError.
class GpuDriver {
 public:
  virtual ~GpuDriver() = default;

  /// Returns a list that stays valid for ever. If there is no GPU to use, it throws, and says what
  /// is missing.
  virtual std::span<const Gpu> gpus() const = 0;

  /// Selects a GPU for this thread, and returns the one that was selected before.
  virtual int select(int index) const = 0;

  virtual std::size_t free_bytes() const = 0;

  /// These take effect in the order of the stream. allocate() returns null if there is no room.
  virtual void* allocate(std::size_t bytes, GpuStream stream) const = 0;
  virtual void release(void* memory, GpuStream stream) const noexcept = 0;

  /// Copies host memory to the GPU. `from` has been read by the time that it returns.
  virtual void upload(std::span<const std::byte> from, void* to, GpuStream stream) const = 0;

  /// Returns whether the stream's work is being recorded into a CUDA graph, rather than run.
  virtual bool is_capturing(GpuStream stream) const = 0;

  /// Returns the seconds that the GPU takes for what `queue` puts on the stream. No other function
  /// here waits for the GPU.
  virtual double time(GpuStream stream, FunctionRef<void()> queue) const = 0;
};

/// The two libraries share C++ types, so they must come from the same source.
struct GpuLibrary {
  const char* source;  ///< A digest of that source. It stays the first member.
  const GpuDriver& driver;

  std::span<const Solver<ConvProblem>> conv_solvers;
  std::span<const Solver<ConvProblem>> weight_gradient_solvers;
  std::span<const Solver<MatmulProblem>> matmul_solvers;

  // The two views have one shape and type, and do not overlap. The source of add() may have strides
  // of 0.
  void (*copy)(const View& from, const MutableView& to, GpuStream stream);
  void (*add)(const View& from, const MutableView& to, GpuStream stream);
  void (*fill)(float value, const MutableView& to, GpuStream stream);
};

}  // namespace faltung

/// This is the only symbol that the GPU library exports. Calling it needs no driver.
extern "C" const faltung::GpuLibrary* faltung_gpu_library();
