// Creates the handles of cuDNN and cuBLASLt on demand, and recycles those of threads that end.
#include "cuda/nvidia/handles.hpp"

#include <map>
#include <mutex>

#include "core/text.hpp"
#include "cuda/nvidia/descriptor.hpp"
#include "cuda/nvidia/process.hpp"

namespace faltung::cuda {
namespace {

/// The handles that no thread owns, keyed by the index of their GPU.
struct Shared {
  std::mutex mutex;
  std::multimap<int, cudnnHandle_t> spare;
  std::map<int, cublasLtHandle_t> cublas;
};

Shared& shared() {
  static Shared& one = *new Shared;  // Threads may end after the static destructors have run.
  return one;
}

struct ThreadHandles {
  ~ThreadHandles() {
    if (is_exiting_or_forked()) return;
    const std::scoped_lock lock(shared().mutex);
    shared().spare.merge(held);
  }

  std::map<int, cudnnHandle_t> held;
};

/// The caller must hold the lock.
auto find_or_make_spare(int index) {
  auto& spare = shared().spare;
  if (const auto found = spare.find(index); found != spare.end()) return found;
  const RelaxedCapture relaxed;
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "creating a handle");
  return spare.emplace(index, handle);
}

}  // namespace

void check(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail<DeviceError>("cuBLASLt failed while ", doing, ": ", cublasLtGetStatusString(status), " (",
                    cublasLtGetStatusName(status), ")");
}

cudnnHandle_t cudnn_handle(int index) {
  thread_local ThreadHandles own;
  if (const auto found = own.held.find(index); found != own.held.end()) return found->second;
  const std::scoped_lock lock(shared().mutex);
  return own.held.insert(shared().spare.extract(find_or_make_spare(index))).position->second;
}

void keep_spare_cudnn_handle(int index) {
  const std::scoped_lock lock(shared().mutex);
  find_or_make_spare(index);
}

cublasLtHandle_t cublas_handle(int index) {
  const std::scoped_lock lock(shared().mutex);
  auto& handles = shared().cublas;
  if (const auto found = handles.find(index); found != handles.end()) return found->second;
  const RelaxedCapture relaxed;
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "creating a handle");
  return handles[index] = handle;
}

}  // namespace faltung::cuda
