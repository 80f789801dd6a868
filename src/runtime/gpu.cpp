// Finds and loads the GPU library, allocates on a GPU, and remembers when a GPU was short of
// memory.
#include "runtime/gpu.hpp"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "core/text.hpp"

namespace faltung {
namespace {

constexpr const char* library_name = "libfaltung_cuda.so";

std::atomic<const GpuLibrary*> loaded = nullptr;

/// A smaller request is assumed to fit. Asking a GPU for its free memory takes as long as a small
/// call, and so little is seldom lacking.
constexpr std::size_t min_bytes_to_query = std::size_t{32} << 20;

/// A failed allocation is remembered for so long. A longer time makes the waits for a failing
/// allocator rarer, but the best plans return later.
constexpr std::chrono::seconds shortage_duration{2};

using Clock = std::chrono::steady_clock;

struct LastShortage {
  std::atomic<std::size_t> refused_bytes = 0;
  std::atomic<Clock::time_point> end{};
};

/// Each GPU has an entry. If there are more GPUs than entries, some share one.
std::array<LastShortage, 16> shortages;

LastShortage& shortage_on(const Gpu& gpu) { return shortages.at(gpu.index % shortages.size()); }

thread_local GpuStream thread_stream = nullptr;
thread_local GpuAllocator* thread_allocator = nullptr;

/// Returns the path in FALTUNG_CUDA_LIBRARY, or else that of a library beside the file that holds
/// this code, or else a bare name for the dynamic linker to find.
std::string library_path() {
  const char* given = std::getenv("FALTUNG_CUDA_LIBRARY");  // NOLINT(concurrency-mt-unsafe)
  if (given != nullptr && *given != 0) return given;
  if (Dl_info self; dladdr(&loaded, &self) != 0 && self.dli_fname != nullptr) {
    const auto beside = std::filesystem::path(self.dli_fname).replace_filename(library_name);
    if (std::error_code ignored; std::filesystem::exists(beside, ignored)) return beside;
  }
  return library_name;
}

const GpuLibrary* load() {
  const std::string path = library_path();
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    const std::string cause = dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own.
    if (cause.starts_with(concat(library_name, ':'))) {
      fail<DeviceError>("this build of Faltung has no CUDA back end; build it with FALTUNG_CUDA=ON",
                        " (for pip: -C cmake.define.FALTUNG_CUDA=ON), or name ", library_name,
                        " in FALTUNG_CUDA_LIBRARY");
    }
    fail<DeviceError>("the CUDA back end ", path, " cannot be loaded: ", cause);
  }
  const auto entry =
      reinterpret_cast<decltype(&faltung_gpu_library)>(dlsym(handle, "faltung_gpu_library"));
  if (entry == nullptr || std::string_view(entry()->source) != FALTUNG_SOURCE_DIGEST) {
    fail<DeviceError>(path, " is not the CUDA back end of this Faltung; build the two together");
  }
  return entry();
}

}  // namespace

const GpuLibrary& gpu_library() {
  if (loaded == nullptr) loaded = load();  // Two threads that load it at once get the same library.
  return *loaded;
}

const GpuLibrary* loaded_gpu_library() { return loaded; }

std::vector<Gpu> gpus() {
  const std::span<const Gpu> all = gpu_library().driver.gpus();
  return {all.begin(), all.end()};
}

const Gpu& gpu_at(int index) {
  const std::span<const Gpu> all = gpu_library().driver.gpus();
  if (index < 0 || index >= std::ssize(all))
    fail("an array is on cuda:", index, "; the last GPU is cuda:", all.size() - 1);
  return all[index];
}

ScopedStream::ScopedStream(void* cuda_stream, GpuAllocator* allocator)
    : outer_stream_(std::exchange(thread_stream, cuda_stream)),
      outer_allocator_(std::exchange(thread_allocator, allocator)) {}

ScopedStream::~ScopedStream() {
  thread_stream = outer_stream_;
  thread_allocator = outer_allocator_;
}

GpuStream current_stream() { return thread_stream; }

void SelectedGpu::select(int index) {
  const int outer = gpu_library().driver.select(gpu_at(index).index);
  if (outer != index) outer_ = outer;
}

void SelectedGpu::restore(int index) noexcept {
  try {
    gpu_library().driver.select(index);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the driver's next call fails in the same way.
  }
}

std::shared_ptr<void> allocate_on_gpu(const View& like, std::size_t bytes) {
  const SelectedGpu selected(like.location);
  if (thread_allocator != nullptr) {
    std::shared_ptr<void> memory = thread_allocator->allocate(like);
    if (!memory && bytes > 0) throw std::bad_alloc();
    return memory;
  }
  if (bytes == 0) return nullptr;
  const GpuDriver& driver = gpu_library().driver;
  void* memory = driver.allocate(bytes, thread_stream);
  if (memory == nullptr) throw std::bad_alloc();
  return {memory, [&driver, location = like.location, stream = thread_stream](void* block) {
            try {
              const SelectedGpu owner(location);
              driver.release(block, stream);
            } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): the driver is gone.
            }
          }};
}

std::shared_ptr<void> allocate_on_gpu(const Gpu& gpu, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  const auto count = static_cast<Index>((bytes + sizeof(float) - 1) / sizeof(float));
  return allocate_on_gpu({nullptr, DType::float32, {count}, {1}, {Device::cuda, gpu.index}}, bytes);
}

std::size_t available_on_gpu(const Gpu& gpu, std::size_t wanted) {
  const LastShortage& last = shortage_on(gpu);
  if (const std::size_t refused = last.refused_bytes; refused > 0 && Clock::now() < last.end.load())
    wanted = std::min(wanted, refused / 2);
  if (wanted < min_bytes_to_query) return wanted;
  std::size_t bytes = gpu_library().driver.free_bytes();
  if (bytes < wanted && thread_allocator != nullptr)
    bytes += thread_allocator->idle_bytes(gpu.index);
  return std::min(bytes, wanted);
}

void note_gpu_shortage(const Gpu& gpu, std::size_t refused_bytes) {
  shortage_on(gpu).end = Clock::now() + shortage_duration;
  shortage_on(gpu).refused_bytes = refused_bytes;
}

void forget_gpu_shortages() {
  for (LastShortage& shortage : shortages) shortage.refused_bytes = 0;
}

}  // namespace faltung
