#include "faltung/info.hpp"

#include <atomic>
#include <chrono>

#include "api/settings.hpp"
#include "core/text.hpp"
#include "kernels/select.hpp"
#include "runtime/cpu.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/thread_pool.hpp"

namespace faltung {

Info info() {
  const Settings settings = current_settings();
  const PoolUsage pool = pool_usage();
  Info found = {.version = FALTUNG_VERSION,
                .cpu = cpu().model,
                .isa = settings.request.resources.kernels->name,
                .available_isas = {},
                .l1_bytes = cpu().l1_bytes,
                .l2_bytes = cpu().l2_bytes,
                .l3_bytes = cpu().l3_bytes,
                .cores = usable_cores().count,
                .threads = settings.request.resources.threads,
                .threads_source = settings.threads_source,
                .pooled_bytes = pool.bytes,
                .pool_limit = pool.limit};
  for (const KernelSet* kernels : available_kernels()) {
    found.available_isas.emplace_back(kernels->name);
  }
  return found;
}

double measure_peak(DType dtype, double seconds) {
  using Clock = std::chrono::steady_clock;
  if (!(seconds > 0 && seconds <= 60)) fail("seconds is ", seconds, "; it must be in (0, 60]");
  const Resources resources = current_settings().request.resources;
  const auto multiply_adds = with_kernels(
      *resources.kernels, dtype, [](const auto& kernels) { return kernels.multiply_adds; });

  constexpr Index rounds_between_clock_readings = 20'000;
  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  std::atomic<std::int64_t> operations = 0;
  parallel_for({.workspace = {}, .executor = &thread_pool()},
               {resources.threads, resources.threads}, [&](Index, const Worker&) {
                 do {
                   operations += static_cast<Index>(multiply_adds(rounds_between_clock_readings));
                 } while (elapsed() < seconds);
               });
  return static_cast<double>(operations) / elapsed() / 1e9;
}

void release_memory() { drain_pool(); }

}  // namespace faltung
