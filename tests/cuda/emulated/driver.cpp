// The emulated GPU's driver. It allocates host memory, and records what happens in the Machine.
#include <array>
#include <chrono>
#include <cstring>
#include <mutex>
#include <new>
#include <utility>

#include "core/text.hpp"
#include "cuda/kernels/launch.hpp"
#include "cuda/vendor.hpp"
#include "machine.hpp"

extern "C" faltung::emulated::Machine* faltung_emulated_machine() {
  static faltung::emulated::Machine machine;
  return &machine;
}

namespace faltung::cuda {
namespace {

emulated::Machine& machine() { return *faltung_emulated_machine(); }

constexpr std::align_val_t alignment{256};
constexpr std::size_t shared_bytes = 163 << 10;

thread_local int selected = 0;
std::mutex counting;

Gpu made_up(int index) {
  return {.index = index,
          .name = "Emulated GPU",
          .architecture = "host",
          .libraries = "made-up engines",
          .memory_bytes = std::size_t{1} << 34,
          .shared_bytes = shared_bytes,
          .multiprocessors = 132,
          .bandwidth = 3350,
          .gflops = 67'000};
}

class Driver final : public GpuDriver {
 public:
  std::span<const Gpu> gpus() const override {
    if (machine().has_driver == 0) fail<DeviceError>("there is no NVIDIA driver");
    return gpus_;
  }

  int select(int index) const override { return std::exchange(selected, index); }
  std::size_t free_bytes() const override { return machine().free_bytes; }

  void* allocate(std::size_t bytes, GpuStream /*stream*/) const override {
    if (std::cmp_greater(bytes, std::min(machine().largest_block, machine().free_bytes))) {
      ++machine().refused_blocks;
      return nullptr;
    }
    void* memory = std::memset(::operator new(bytes, alignment), 0xff, bytes);
    const std::scoped_lock lock(counting);
    ++machine().live_blocks;
    return memory;
  }

  void release(void* memory, GpuStream /*stream*/) const noexcept override {
    ::operator delete(memory, alignment);
    const std::scoped_lock lock(counting);
    --machine().live_blocks;
  }

  void upload(std::span<const std::byte> from, void* to, GpuStream /*stream*/) const override {
    std::memcpy(to, from.data(), from.size());
  }

  bool is_capturing(GpuStream /*stream*/) const override { return machine().capturing != 0; }

  double time(GpuStream stream, FunctionRef<void()> queue) const override {
    if (is_capturing(stream)) fail<DeviceError>("waiting for a stream that is being captured");
    const auto start = std::chrono::steady_clock::now();
    queue();
    ++machine().waits;
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  std::array<Gpu, 2> gpus_ = {made_up(0), made_up(1)};
};

}  // namespace

const GpuDriver& driver() {
  static const Driver one;
  return one;
}

void note_launch(Index blocks, std::size_t shared, GpuStream stream) {
  if (blocks < 1 || blocks > most_blocks || shared > shared_bytes) {
    fail<DeviceError>("a launch of ", blocks, " blocks with ", shared, " bytes of shared memory");
  }
  const std::scoped_lock lock(counting);
  ++machine().launches;
  machine().last_stream = stream;
  machine().last_gpu = selected;
}

}  // namespace faltung::cuda
