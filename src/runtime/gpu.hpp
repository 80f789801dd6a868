// Loads the GPU library, and holds what this thread's calls on a GPU borrow.
#pragma once

#include <optional>

#include "core/gpu_library.hpp"

namespace faltung {

/// Returns the GPU library, which the first call loads. Throws a DeviceError that says what is
/// missing.
const GpuLibrary& gpu_library();

/// Returns the GPU library, or null if it has not been loaded.
const GpuLibrary* loaded_gpu_library();

/// Returns the GPU with this number. Throws DeviceError if no GPU can be used, and ValueError if
/// none has the number.
const Gpu& gpu_at(int index);

GpuStream current_stream();

/// Selects the location's GPU, if it has one, while it lives.
class SelectedGpu {
 public:
  explicit SelectedGpu(const Location& location) {
    if (location.is_gpu()) select(location.index);
  }
  ~SelectedGpu() {
    if (outer_) restore(*outer_);
  }
  SelectedGpu(const SelectedGpu&) = delete;
  SelectedGpu& operator=(const SelectedGpu&) = delete;

 private:
  void select(int index);
  static void restore(int index) noexcept;

  std::optional<int> outer_;
};

/// Returns memory for a dense array like this one, from this thread's allocator. Throws
/// std::bad_alloc.
std::shared_ptr<void> allocate_on_gpu(const View& like, std::size_t bytes);

/// Returns scratch from this thread's allocator, or null if no bytes are wanted. Throws
/// std::bad_alloc.
std::shared_ptr<void> allocate_on_gpu(const Gpu& gpu, std::size_t bytes);

/// Returns as much of `wanted` as this thread's allocator is likely to find on the GPU, which must
/// be the selected one.
std::size_t available_on_gpu(const Gpu& gpu, std::size_t wanted);

/// Lowers the result of available_on_gpu() for a while. An allocator that fails may first empty its
/// cache and wait for the GPU, which must not happen at every call.
void note_gpu_shortage(const Gpu& gpu, std::size_t refused_bytes);
void forget_gpu_shortages();

}  // namespace faltung
