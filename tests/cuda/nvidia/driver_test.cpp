// The real GPU library must load on a machine without NVIDIA's driver, and explain its errors.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <string>

#include "core/gpu_library.hpp"
#include "cuda/nvidia/check.hpp"
#include "faltung/errors.hpp"

namespace faltung::cuda {
namespace {

template <class Call>
std::string device_error_of(const Call& call) {
  try {
    call();
  } catch (const DeviceError& error) {
    return error.what();
  }
  return "";
}

const GpuLibrary* built_library() {
  void* handle = dlopen(FALTUNG_CUDA_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return nullptr;
  return reinterpret_cast<decltype(&faltung_gpu_library)>(dlsym(handle, "faltung_gpu_library"))();
}

TEST(Driver, TheLibraryLoadsWithoutOneAndSaysThatItIsMissing) {
  const GpuLibrary* library = built_library();
  ASSERT_NE(library, nullptr) << dlerror();  // NOLINT(concurrency-mt-unsafe)
  EXPECT_FALSE(library->conv_solvers.empty());
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_EQ(device_error_of([&] { library->driver.gpus(); }),
              "there is no NVIDIA driver: libcuda.so.1 cannot be loaded");
  }
  EXPECT_NE(device_error_of([&] { library->driver.select(0); }), "");
}

TEST(Driver, AnErrorSaysWhatWasBeingDone) {
  EXPECT_EQ(device_error_of([] { check(cudaSuccess, "resting"); }), "");
  EXPECT_EQ(device_error_of([] { check(cudaErrorInvalidValue, "launching a kernel"); }),
            "CUDA failed while launching a kernel: invalid argument (cudaErrorInvalidValue)");
}

}  // namespace
}  // namespace faltung::cuda
