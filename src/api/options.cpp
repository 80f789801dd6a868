#include "faltung/options.hpp"

#include <pthread.h>

#include <atomic>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <utility>

#include "api/settings.hpp"
#include "core/text.hpp"
#include "kernels/select.hpp"
#include "runtime/cpu.hpp"
#include "runtime/lock.hpp"
#include "runtime/thread_pool.hpp"

namespace faltung {
namespace {

/// Far more than any cache-sized plan needs, so it binds only those that hold whole arrays.
constexpr std::size_t default_workspace_limit = std::size_t{256} << 20;

/// Counts the changes to what all threads share, so that each can keep its settings until then.
std::atomic<std::uint64_t> version = 1;
std::atomic<bool (*)()> interrupt_check = nullptr;

/// What the whole process shares, under lock_shared_state().
struct Shared {
  std::optional<Settings> defaults;
  Options configured;
};

Shared& shared() {
  static Shared& state = *new Shared();  // Never destroyed: calls may outlast main().
  return state;
}

thread_local Options scoped;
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
  const std::vector<std::string_view> names = algorithm_names();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    fail("algorithm is '", name, "'; it must be one of auto, ", join(names, ", "));
  }
  return *found;
}

/// Throws ValueError if an option is invalid.
void apply(const Options& options, const char* source, Settings& settings) {
  Resources& resources = settings.request.resources;
  if (options.threads) {
    if (*options.threads < 1 || *options.threads > max_threads) {
      fail("threads is ", *options.threads, "; it must be from 1 to ", max_threads);
    }
    resources.threads = *options.threads;
    settings.threads_source = source;
  }
  if (options.accuracy) resources.accuracy = *options.accuracy;
  if (options.workspace_limit) resources.workspace_limit = *options.workspace_limit;
  if (options.algorithm) settings.request.algorithm = find_algorithm(*options.algorithm);
  if (options.isa) resources.kernels = find_kernels(*options.isa);
}

/// Throws, before it changes anything, if an option is invalid.
void merge(const Options& options, Options& into) {
  Settings trial;
  apply(options, "", trial);
  if (options.threads) into.threads = options.threads;
  if (options.accuracy) into.accuracy = options.accuracy;
  if (options.workspace_limit) into.workspace_limit = options.workspace_limit;
  if (options.algorithm) into.algorithm = options.algorithm;
  if (options.isa) into.isa = options.isa;
}

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): there is no other way.
  return value == nullptr ? "" : value;
}

std::optional<int> parse_count(std::string_view text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(count)
                                                                  : std::nullopt;
}

void read_environment(Settings& settings) {
  const auto read = [&](const char* name, const auto& parse) {
    const std::string_view value = variable(name);
    try {
      if (!value.empty()) apply(parse(value), name, settings);
    } catch (const ValueError& error) {
      fail("the environment variable ", name, " is invalid: ", error.what());
    }
  };
  read("OMP_NUM_THREADS", [](std::string_view value) {
    // It belongs to another library, so what does not suit this one is passed over.
    const std::optional<int> outermost = parse_count(value.substr(0, value.find(',')));
    return outermost > 0 ? Options{.threads = std::min(*outermost, max_threads)} : Options{};
  });
  read("FALTUNG_NUM_THREADS", [](std::string_view value) {
    if (!parse_count(value)) fail("threads is '", value, "'; it must be a whole number");
    return Options{.threads = parse_count(value)};
  });
  read("FALTUNG_ACCURACY", [](auto value) { return Options{.accuracy = parse_accuracy(value)}; });
  read("FALTUNG_WORKSPACE_LIMIT",
       [](auto value) { return Options{.workspace_limit = parse_bytes(value)}; });
  read("FALTUNG_ALGORITHM", [](auto value) { return Options{.algorithm = std::string(value)}; });
  read("FALTUNG_ISA", [](auto value) { return Options{.isa = std::string(value)}; });
  settings.verbose = !variable("FALTUNG_VERBOSE").empty() && variable("FALTUNG_VERBOSE") != "0";
}

Settings detect() {
  // A worker process often sets its own affinity or environment before its first call.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    shared().defaults.reset();
    ++version;
  });
  const UsableCores cores = usable_cores();
  Settings settings;
  settings.request.resources = {available_kernels().front(), std::min(cores.count, max_threads),
                                default_workspace_limit, Accuracy::standard};
  settings.threads_source = cores.limited_by;
  read_environment(settings);
  return settings;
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
  apply(seen.configured, "configure", settings);
  apply(scoped, "options", settings);
  settings.interrupt_check = interrupt_check;
  return settings;
}

}  // namespace

Settings current_settings() {
  if (const std::uint64_t now = version; now != resolved_version) {
    resolved = resolve();
    resolved_version = now;
  }
  return resolved;
}

void configure(const Options& options) {
  const auto lock = lock_shared_state();
  merge(options, shared().configured);
  ++version;
}

Options current_options() {
  const auto [resources, algorithm] = current_settings().request;
  return {resources.threads, resources.accuracy, resources.workspace_limit,
          std::string(algorithm.empty() ? "auto" : algorithm), resources.kernels->name};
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
  std::istringstream words{std::string(text)};
  words.imbue(std::locale::classic());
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
