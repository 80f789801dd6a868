// The launch layer, which lets the same source of a kernel run on a GPU and, for tests, on the
// host.
//
// A kernel is a struct of its arguments, with `static constexpr int threads` and an operator() that
// does the work of one thread block as a series of steps. On a GPU, barriers separate the steps. On
// the host, a step is a loop over the threads.
#pragma once

#include <cstddef>

#include "core/context.hpp"
#include "faltung/array.hpp"

#ifdef __CUDACC__
#include "cuda/nvidia/check.hpp"
#define FALTUNG_DEVICE __device__ __forceinline__
#define FALTUNG_UNROLL _Pragma("unroll")
#define FALTUNG_NO_UNROLL _Pragma("unroll 1")
#else
#include <algorithm>
#include <array>
#include <vector>
#define FALTUNG_DEVICE inline
#define FALTUNG_UNROLL
#define FALTUNG_NO_UNROLL
#endif

namespace faltung::cuda {

/// One launch has at most so many blocks.
inline constexpr Index most_blocks = (Index{1} << 31) - 1;

#ifdef __CUDACC__

class Block {
 public:
  FALTUNG_DEVICE unsigned index() const { return blockIdx.x; }
  FALTUNG_DEVICE unsigned count() const { return gridDim.x; }

  /// Returns the block's shared memory, which is uninitialised and aligned to 16 bytes.
  template <class T>
  FALTUNG_DEVICE T* shared() const {
    extern __shared__ __align__(16) unsigned char memory[];
    return reinterpret_cast<T*>(memory);
  }

  /// Each thread calls body(its number), once all have ended the previous step. This is a barrier,
  /// so every thread of the block must reach it.
  template <class Body>
  FALTUNG_DEVICE void step(const Body& body) {
    if (stepped_) __syncthreads();
    stepped_ = true;
    body(static_cast<int>(threadIdx.x));
  }

 private:
  bool stepped_ = false;
};

/// A value that each thread keeps from one step to the next.
template <class T, int Threads>
struct PerThread {
  FALTUNG_DEVICE T& operator[](int /*thread*/) { return value; }
  T value;
};

/// If a kernel declares `resident_blocks`, the compiler limits its registers so that so many blocks
/// fit on a multiprocessor.
template <class Kernel>
constexpr int resident_blocks_of() {
  if constexpr (requires { Kernel::resident_blocks; }) {
    return Kernel::resident_blocks;
  } else {
    return 0;
  }
}

template <class Kernel>
__global__ void __launch_bounds__(Kernel::threads, resident_blocks_of<Kernel>())
    run(const __grid_constant__ Kernel kernel) {
  Block block;
  kernel(block);
}

template <class Kernel>
void launch(const Kernel& kernel, Index blocks, std::size_t shared_bytes, GpuStream stream) {
  if (blocks > most_blocks) check(cudaErrorInvalidConfiguration, "launching a kernel");
  constexpr std::size_t shared_without_asking = 48 << 10;
  if (shared_bytes > shared_without_asking)
    allow_most_shared(reinterpret_cast<const void*>(run<Kernel>));
  void* arguments[] = {const_cast<Kernel*>(&kernel)};
  check(cudaLaunchKernel(run<Kernel>, dim3(static_cast<unsigned>(blocks)), dim3(Kernel::threads),
                         arguments, shared_bytes, static_cast<cudaStream_t>(stream)),
        "launching a kernel");
}

#else

class Block {
 public:
  Block(unsigned index, unsigned count, int threads, void* shared)
      : index_(index), count_(count), threads_(threads), shared_(shared) {}

  unsigned index() const { return index_; }
  unsigned count() const { return count_; }

  template <class T>
  T* shared() const {
    return static_cast<T*>(shared_);
  }

  /// Odd and even blocks run their threads in opposite orders, which exposes races within a step.
  template <class Body>
  void step(const Body& body) const {
    for (int at = 0; at < threads_; ++at) body(index_ % 2 == 1 ? at : threads_ - 1 - at);
  }

 private:
  unsigned index_;
  unsigned count_;
  int threads_;
  void* shared_;
};

template <class T, int Threads>
using PerThread = std::array<T, Threads>;

/// The emulated driver defines this. It records a launch, and throws if a GPU would refuse it.
void note_launch(Index blocks, std::size_t shared_bytes, GpuStream stream);

template <class Kernel>
void launch(const Kernel& kernel, Index blocks, std::size_t shared_bytes, GpuStream stream) {
  note_launch(blocks, shared_bytes, stream);
  std::vector<std::byte> shared(shared_bytes);
  for (Index at = blocks - 1; at >= 0; --at) {
    std::ranges::fill(shared, std::byte{0xff});  // These bytes are NaN in every type.
    Block block(static_cast<unsigned>(at), static_cast<unsigned>(blocks), Kernel::threads,
                shared.data());
    kernel(block);
  }
}

#endif

}  // namespace faltung::cuda
