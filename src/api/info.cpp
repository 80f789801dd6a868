// Reports on the machine and the library's memory, and measures the two limits of the roofline: the
// peak rate of arithmetic and the bandwidth of memory.
#include "faltung/info.hpp"

#include <atomic>
#include <chrono>
#include <cstring>

#include "api/prepared.hpp"
#include "api/settings.hpp"
#include "core/text.hpp"
#include "kernels/select.hpp"
#include "planner/tunings.hpp"
#include "runtime/cpu.hpp"
#include "runtime/gpu.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/system.hpp"
#include "runtime/thread_pool.hpp"

namespace faltung {

namespace {

/// Repeats `step` on every thread for about so many seconds. The step returns how much work it did,
/// and this function returns the rate of all threads together.
double billions_per_second(int threads, double seconds, FunctionRef<double()> step) {
  using Clock = std::chrono::steady_clock;
  if (!(seconds > 0 && seconds <= 60)) fail("seconds is ", seconds, "; it must be in (0, 60]");
  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  std::atomic<std::int64_t> done = 0;
  parallel_for({.workspace = {}, .executor = &thread_pool()}, {threads, threads},
               [&](Index, const Worker&) {
                 do {
                   done += static_cast<Index>(step());
                 } while (elapsed() < seconds);
               });
  return static_cast<double>(done) / elapsed() / 1e9;
}

}  // namespace

Info info() {
  const Settings settings = current_settings();
  const PoolUsage pool = pool_usage();
  const UsableCores cores = usable_cores();
  Info found = {.version = FALTUNG_VERSION,
                .cpu = cpu().model,
                .isa = settings.request.resources.kernels->name,
                .available_isas = {},
                .l1_bytes = cpu().l1_bytes,
                .l2_bytes = cpu().l2_bytes,
                .l3_bytes = cpu().l3_bytes,
                .cores = cores.count,
                .machine_cores = os::online_cores(),
                .cores_source = cores.limited_by,
                .threads = settings.request.resources.threads,
                .threads_source = settings.threads_source,
                .pooled_bytes = pool.bytes,
                .pool_limit = pool.limit,
                .prepared_bytes = Prepared::all_held_bytes(),
                .tuning_file = settings.request.tunings->path().string()};
  for (const KernelSet* kernels : available_kernels()) {
    found.available_isas.emplace_back(kernels->name);
  }
  return found;
}

double measure_peak(DType dtype, double seconds) {
  const Resources resources = current_settings().request.resources;
  const auto multiply_adds = with_entry(resources.kernels->kernels, dtype,
                                        [](const auto& kernels) { return kernels.multiply_adds; });
  constexpr Index rounds_between_clock_readings = 20'000;
  return billions_per_second(resources.threads, seconds,
                             [&] { return multiply_adds(rounds_between_clock_readings); });
}

double measure_bandwidth(double seconds) {
  const int threads = current_settings().request.resources.threads;
  constexpr std::size_t piece = 256 << 10;
  // The source and the target are each well past the size of L3, unless memory is scarce.
  const std::size_t half =
      std::min({2 * cpu().l3_bytes + (32 << 20), std::size_t{512} << 20, usable_memory() / 8});
  const std::size_t pieces = half / piece;
  const std::shared_ptr<void> memory = allocate_once(2 * half, "arrays to measure on");
  auto* const first = static_cast<std::byte*>(memory.get());
  std::memset(first, 1, 2 * half);
  std::atomic<std::size_t> next = 0;
  return billions_per_second(threads, seconds, [&] {
    const std::size_t at = next++ % pieces * piece;
    std::memcpy(first + half + at, first + at, piece);
    return 2.0 * piece;
  });
}

void release_memory() {
  drain_pools();
  forget_gpu_shortages();
}

}  // namespace faltung
