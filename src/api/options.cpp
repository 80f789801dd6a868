// Resolves the options of a call. The defaults come first, configure() overrides them, and a
// thread's ScopedOptions override both. Each thread caches the outcome.
#include "faltung/options.hpp"

#include <pthread.h>

#include <atomic>
#include <bit>
#include <cctype>
#include <utility>

#include "api/enumerations.hpp"
#include "api/environment.hpp"
#include "core/text.hpp"
#include "kernels/select.hpp"
#include "planner/ranking.hpp"
#include "runtime/gpu.hpp"
#include "runtime/host_threads.hpp"
#include "runtime/lock.hpp"
#include "runtime/thread_pool.hpp"

namespace faltung {
namespace {

/// A GPU's default workspace limit is its memory divided by this. That is wider than the CPU's,
/// since its fastest engines may hold copies of whole batches.
constexpr std::size_t gpu_memory_per_workspace = 16;

/// Counts the changes to what all threads share. A thread keeps its resolved settings until the
/// count moves.
std::atomic<std::uint64_t> version = 1;
std::atomic<bool (*)()> interrupt_check = nullptr;

/// The settings that the whole process shares. lock_shared_state() guards them.
struct Shared {
  std::optional<Settings> defaults;
  Options configured;
};

Shared& shared() {
  static Shared& state = *new Shared();  // It is never destroyed, since calls may outlast main().
  return state;
}

thread_local Tf32 framework_tf32;
thread_local Options scoped;
thread_local const Rates* own_rates = nullptr;
thread_local Settings resolved;
thread_local std::uint64_t resolved_version = 0;

const KernelSet* find_kernels(std::string_view name) {
  if (name == "auto") return available_kernels().front();
  std::vector<std::string_view> names;
  for (const KernelSet* kernels : available_kernels()) {
    if (kernels->name == name) return kernels;
    names.emplace_back(kernels->name);
  }
  fail("isa is '", name, "'; on this CPU it must be one of auto, ", join(names, ", "));
}

std::string_view find_algorithm(std::string_view name) {
  if (name == "auto") return {};
  if (name.starts_with("cuda-") || name.starts_with("cudnn") ||
      name.starts_with("cublas")) {  // The GPU library's names start so.
    try {
      gpu_library();
    } catch (const DeviceError& error) {
      fail("algorithm is '", name, "', but ", error.what());
    }
  }
  const std::vector<std::string_view> names = algorithm_names();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    fail("algorithm is '", name, "'; it must be one of auto, ", join(names, ", "));
  }
  return *found;
}

/// Throws, before it changes anything, if an option is invalid.
void merge(const Options& options, Options& into) {
  Settings().apply(options, "");
  if (options.threads) into.threads = options.threads;
  if (options.accuracy) into.accuracy = options.accuracy;
  if (options.workspace_limit) into.workspace_limit = options.workspace_limit;
  if (options.algorithm) into.algorithm = options.algorithm;
  if (options.isa) into.isa = options.isa;
  if (options.tune) into.tune = options.tune;
  if (options.tune_seconds) into.tune_seconds = options.tune_seconds;
}

Settings detect() {
  // A worker process often sets its own affinity or environment before its first call.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    shared().defaults.reset();
    ++version;
  });
  return detect_settings();
}

Settings resolve() {
  auto lock = lock_shared_state();
  const Shared seen = shared();
  lock.unlock();
  Settings settings = seen.defaults ? *seen.defaults : detect();
  if (!seen.defaults) {
    lock.lock();
    shared().defaults = settings;
    lock.unlock();
  }
  settings.apply(seen.configured, "configure");
  settings.apply(scoped, "options");
  settings.request.interrupt_check = interrupt_check;
  settings.request.resources.rates = own_rates;
  return settings;
}

}  // namespace

void Settings::apply(const Options& options, const char* source) {
  Resources& resources = request.resources;
  if (options.threads) {
    if (*options.threads < 1 || *options.threads > max_threads) {
      fail("threads is ", *options.threads, "; it must be from 1 to ", max_threads);
    }
    resources.threads = *options.threads;
    threads_source = source;
  }
  if (options.accuracy) {
    check_enumerator(*options.accuracy, accuracy_names, "accuracy");
    resources.accuracy = *options.accuracy;
    accuracy_is_set = true;
  }
  if (options.workspace_limit) {
    resources.workspace_limit = *options.workspace_limit;
    limit_is_set = true;
  }
  if (options.algorithm) request.algorithm = find_algorithm(*options.algorithm);
  if (options.isa) resources.kernels = find_kernels(*options.isa);
  if (options.tune) request.tune = *options.tune;
  if (options.tune_seconds) {
    constexpr double a_day = 86'400;
    if (!(*options.tune_seconds > 0 && *options.tune_seconds <= a_day)) {
      fail("tune_seconds is ", *options.tune_seconds, "; it must be above 0, and at most ", a_day);
    }
    request.tune_seconds = *options.tune_seconds;
  }
}

Tf32 set_framework_tf32(Tf32 allowed) { return std::exchange(framework_tf32, allowed); }

template <class Problem>
Request Settings::request_on(const Location& location, const Problem& problem,
                             const Operands& operands) const {
  if (!location.is_gpu()) return request;
  const Gpu& gpu = gpu_at(location.index);
  std::uintptr_t addresses = 0;
  for (const void* data : {operands.input, operands.weight, operands.residual,
                           static_cast<const void*>(operands.output)})
    addresses |= reinterpret_cast<std::uintptr_t>(data);
  constexpr int vector = Resources::vector_bytes;
  const bool by_framework =
      std::is_same_v<Problem, ConvProblem> ? framework_tf32.convolutions : framework_tf32.products;
  const bool tf32 = accuracy_is_set ? request.resources.accuracy == Accuracy::fast : by_framework;
  Request on_gpu = request;
  on_gpu.resources = {
      .workspace_limit = limit_is_set ? request.resources.workspace_limit
                                      : std::bit_floor(gpu.memory_bytes / gpu_memory_per_workspace),
      .accuracy = request.resources.accuracy,
      .gpu = &gpu,
      .alignment =
          addresses % vector == 0 ? vector : static_cast<int>(size_of(problem.types.input)),
      .tf32 = tf32 && problem.types.input == DType::float32};
  return on_gpu;
}

template Request Settings::request_on(const Location&, const ConvProblem&, const Operands&) const;
template Request Settings::request_on(const Location&, const MatmulProblem&, const Operands&) const;

Settings current_settings() {
  if (const std::uint64_t now = version; now != resolved_version) {
    resolved = resolve();
    resolved_version = now;
  }
  Settings settings = resolved;
  if (const int host = host_threads(); host > 0 && !scoped.threads) {
    // A number that was set for this library is a bound; one that was detected gives way.
    const std::string_view source = settings.threads_source;
    int& threads = settings.request.resources.threads;
    threads =
        source == "configure" || source == "FALTUNG_NUM_THREADS" ? std::min(threads, host) : host;
  }
  return settings;
}

void configure(const Options& options) {
  Settings().apply(options, "");  // It may load the GPU library, which is too slow for the lock.
  const auto lock = lock_shared_state();
  merge(options, shared().configured);
  ++version;
}

void forget_configured_threads() {
  const auto lock = lock_shared_state();
  shared().configured.threads.reset();
  ++version;
}

void set_rates(const Rates* rates) {
  own_rates = rates;
  resolved_version = 0;
}

Options current_options() {
  const Request request = current_settings().request;
  const Resources& resources = request.resources;
  return {resources.threads,
          resources.accuracy,
          resources.workspace_limit,
          std::string(request.algorithm.empty() ? "auto" : request.algorithm),
          resources.kernels->name,
          request.tune,
          request.tune_seconds};
}

ScopedOptions::ScopedOptions(const Options& options) : outer_(scoped) {
  merge(options, scoped);
  resolved_version = 0;
}

ScopedOptions::~ScopedOptions() {
  scoped = std::move(outer_);
  resolved_version = 0;
}

void set_num_threads(int threads) { configure({.threads = threads}); }
int get_num_threads() { return current_settings().request.resources.threads; }

void set_interrupt_check(bool (*check)()) {
  interrupt_check = check;
  ++version;
}

std::size_t parse_bytes(std::string_view text) {
  constexpr auto units = std::to_array<std::pair<std::string_view, double>>({{"", 1},
                                                                             {"b", 1},
                                                                             {"kb", 1e3},
                                                                             {"mb", 1e6},
                                                                             {"gb", 1e9},
                                                                             {"k", 0x1p10},
                                                                             {"m", 0x1p20},
                                                                             {"g", 0x1p30},
                                                                             {"kib", 0x1p10},
                                                                             {"mib", 0x1p20},
                                                                             {"gib", 0x1p30}});
  std::istringstream words = reader_of(text);
  double amount = -1;
  std::string unit;
  std::string surplus;
  const bool has_amount = static_cast<bool>(words >> amount);
  words >> unit >> surplus;
  for (char& c : unit) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const auto& [name, bytes] : units) {
    if (has_amount && name == unit && surplus.empty() && amount >= 0 && amount * bytes < 0x1p63) {
      return static_cast<std::size_t>(amount * bytes);
    }
  }
  fail("workspace_limit is '", text, "'; it must be a size such as 1048576, 64MiB or 1.5GB");
}

}  // namespace faltung
