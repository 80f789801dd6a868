// Implements GpuDriver with the CUDA runtime. The runtime is linked statically, so its last error
// and its memory pools are separate from the host program's. Contexts and streams are shared.
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>

#include "core/text.hpp"
#include "cuda/nvidia/check.hpp"
#include "cuda/nvidia/process.hpp"
#include "cuda/vendor.hpp"

namespace faltung::cuda {
namespace {

constexpr std::size_t oldest_cudnn = 90800;

/// Our pool keeps up to 1 / pool_divisor of a GPU's memory when its stream is waited for. Keeping
/// more would spare more calls the milliseconds that mapping takes, and leave other libraries less.
constexpr std::size_t pool_divisor = 8;

/// select() returns this for a thread that had no context. Given this, it restores that state.
constexpr int no_context = -2;

constexpr const char* fork_advice =
    "CUDA cannot be used in a process that was forked after its parent had used it; start workers "
    "with 'spawn' or 'forkserver'";

std::atomic<bool> forked = false;
std::atomic<bool> exiting = false;

cudaStream_t native(GpuStream stream) { return static_cast<cudaStream_t>(stream); }

std::string cuda_version(int number) { return concat(number / 1000, '.', number % 1000 / 10); }

/// Formats a version number of cuDNN or cuBLASLt.
std::string library_version(std::size_t number) {
  return concat(number / 10000, '.', number / 100 % 100, '.', number % 100);
}

int count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  if (status == cudaErrorInitializationError)
    fail<DeviceError>("CUDA could not be initialised; note that ", fork_advice);
  int version = 0;
  cudaDriverGetVersion(&version);
  if (status == cudaErrorStubLibrary)
    fail<DeviceError>("there is no NVIDIA driver: the libcuda.so.1 that was found is a stub");
  if (status == cudaErrorInsufficientDriver && version == 0)
    fail<DeviceError>("there is no NVIDIA driver: libcuda.so.1 cannot be loaded");
  if (status == cudaErrorInsufficientDriver) {
    fail<DeviceError>("the NVIDIA driver supports CUDA ", cuda_version(version),
                      ", and this build of Faltung needs one for CUDA ", CUDART_VERSION / 1000);
  }
  if (status != cudaErrorNoDevice) check(status, "looking for GPUs");
  fail<DeviceError>("the NVIDIA driver finds no GPU, or CUDA_VISIBLE_DEVICES hides them all");
}

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), "asking about a GPU");
  return value;
}

int selected_gpu() {
  int index = 0;
  check(cudaGetDevice(&index), "asking which GPU is selected");
  return index;
}

/// Returns a GPU's properties, without creating a context on it.
Gpu describe(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "asking about a GPU");
  const int capability = 10 * properties.major + properties.minor;
  const int lanes = capability <= 80 ? 64 : 128;  // A multiprocessor has so many float32 lanes.
  const double gigahertz = attribute(cudaDevAttrClockRate, index) * 1e-6;
  const double memory_gigahertz = attribute(cudaDevAttrMemoryClockRate, index) * 1e-6;
  return {.index = index,
          .name = properties.name,
          .architecture = concat("sm_", capability),
          .libraries = concat("cuDNN ", library_version(cudnnGetVersion()), ", cuBLASLt ",
                              library_version(cublasLtGetVersion())),
          .memory_bytes = properties.totalGlobalMem,
          .shared_bytes = properties.sharedMemPerBlockOptin,
          .multiprocessors = properties.multiProcessorCount,
          .bandwidth = 2 * memory_gigahertz * properties.memoryBusWidth / 8,
          .gflops = 2 * gigahertz * lanes * properties.multiProcessorCount};
}

std::vector<Gpu> find_gpus() {
  std::vector<Gpu> all;
  for (int index = 0, count = count_gpus(); index < count; ++index) all.push_back(describe(index));
  if (cudnnGetVersion() < oldest_cudnn) {
    fail<DeviceError>("cuDNN ", library_version(cudnnGetVersion()),
                      " is loaded, and Faltung needs ", library_version(oldest_cudnn), " or later");
  }
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return all;
}

/// Looks up a function of the driver at run time. If this library linked to the driver, it could
/// not be loaded on a machine without one, and so could not say what is missing.
template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned abi = 12000;
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, abi, cudaEnableDefault, nullptr),
        "looking up a function of the driver");
  if (address == nullptr) fail<DeviceError>("the NVIDIA driver lacks ", name);
  return reinterpret_cast<Function*>(address);
}

using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

Event new_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  return {event, cudaEventDestroy};
}

class Driver final : public GpuDriver {
 public:
  std::span<const Gpu> gpus() const override {
    if (forked) fail<DeviceError>(fork_advice);
    static const auto& all = *new std::vector<Gpu>(find_gpus());
    return all;
  }

  int select(int index) const override {
    static const auto get_context = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    static const auto set_context = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
    CUcontext context = nullptr;
    const bool bound = get_context(&context) == CUDA_SUCCESS && context != nullptr;
    // The runtime says that a thread without a context has GPU 0. But to go back to that GPU would
    // create a context on it, which takes hundreds of megabytes.
    const int before = bound ? selected_gpu() : no_context;
    if (index == before) return before;
    if (index == no_context) {
      set_context(nullptr);
    } else {
      check(cudaSetDevice(index), "selecting a GPU");
    }
    return before;
  }

  std::size_t free_bytes() const override {
    const RelaxedCapture relaxed;
    constexpr const char* doing = "asking how much memory is free";
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), doing);
    const std::scoped_lock lock(mutex_);
    const auto pool = pools_.find(selected_gpu());
    if (pool == pools_.end()) return free;
    std::uint64_t held = 0;
    std::uint64_t used = 0;
    check(cudaMemPoolGetAttribute(pool->second, cudaMemPoolAttrReservedMemCurrent, &held), doing);
    check(cudaMemPoolGetAttribute(pool->second, cudaMemPoolAttrUsedMemCurrent, &used), doing);
    return free + (held > used ? held - used : 0);
  }

  void* allocate(std::size_t bytes, GpuStream stream) const override {
    const RelaxedCapture relaxed;
    void* memory = nullptr;
    const cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool(), native(stream));
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "allocating memory");
    return memory;
  }

  void release(void* memory, GpuStream stream) const noexcept override {
    if (is_exiting_or_forked()) return;
    const RelaxedCapture relaxed;
    if (cudaFreeAsync(memory, native(stream)) != cudaSuccess) cudaGetLastError();
  }

  void upload(std::span<const std::byte> from, void* to, GpuStream stream) const override {
    if (from.empty()) return;
    if (is_capturing(stream))
      fail<DeviceError>("host memory cannot be copied to a GPU while a graph is being captured");
    // CUDA stages pageable memory before it returns, but reads pinned memory only in stream order.
    cudaPointerAttributes source{};
    check(cudaPointerGetAttributes(&source, from.data()), "copying to a GPU");
    std::vector<std::byte> pageable;
    if (source.type != cudaMemoryTypeUnregistered) {
      pageable.assign(from.begin(), from.end());
      from = pageable;
    }
    check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyHostToDevice, native(stream)),
          "copying to a GPU");
  }

  bool is_capturing(GpuStream stream) const override {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    const cudaError_t status = cudaStreamIsCapturing(native(stream), &capture);
    // The default stream would synchronise with another stream that is being captured.
    if (status == cudaErrorStreamCaptureImplicit) {
      cudaGetLastError();
      return true;
    }
    check(status, "asking whether a stream is being captured");
    return capture != cudaStreamCaptureStatusNone;
  }

  double time(GpuStream stream, FunctionRef<void()> queue) const override {
    constexpr const char* doing = "timing a plan";
    const Event start = new_event();
    const Event end = new_event();
    check(cudaEventRecord(start.get(), native(stream)), doing);
    queue();
    check(cudaEventRecord(end.get(), native(stream)), doing);
    check(cudaEventSynchronize(end.get()), doing);
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), doing);
    return milliseconds * 1e-3;
  }

 private:
  /// The default pool's settings are the host program's to choose, so we have our own.
  cudaMemPool_t pool() const {
    const int index = selected_gpu();
    const std::scoped_lock lock(mutex_);
    if (const auto found = pools_.find(index); found != pools_.end()) return found->second;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = index;
    cudaMemPool_t made = nullptr;
    check(cudaMemPoolCreate(&made, &properties), "creating a memory pool");
    std::uint64_t kept = gpus()[index].memory_bytes / pool_divisor;
    check(cudaMemPoolSetAttribute(made, cudaMemPoolAttrReleaseThreshold, &kept),
          "creating a memory pool");
    watch_for_exit();
    return pools_[index] = made;
  }

  mutable std::mutex mutex_;
  mutable std::map<int, cudaMemPool_t> pools_;
};

}  // namespace

const GpuDriver& driver() {
  static const Driver& one = *new Driver;  // Arrays may be freed by the last static destructor.
  return one;
}

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  const char* advice = status == cudaErrorNoKernelImageForDevice
                           ? "; build Faltung with this GPU in CMAKE_CUDA_ARCHITECTURES"
                           : "";
  fail<DeviceError>("CUDA failed while ", doing, ": ", cudaGetErrorString(status), " (",
                    cudaGetErrorName(status), ")", advice);
}

void allow_most_shared(const void* kernel) {
  const auto bytes = static_cast<int>(driver().gpus()[selected_gpu()].shared_bytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "giving a kernel more shared memory");
}

void watch_for_exit() {
  std::atexit([] { exiting = true; });
}

bool is_exiting_or_forked() { return forked || exiting; }

}  // namespace faltung::cuda
