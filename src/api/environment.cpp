// Finds the default settings from the machine and the environment variables.
#include "api/environment.hpp"

#include <cctype>
#include <charconv>
#include <cstdlib>
#include <filesystem>

#include "core/names.hpp"
#include "core/text.hpp"
#include "kernels/select.hpp"
#include "planner/tunings.hpp"
#include "runtime/cpu.hpp"
#include "runtime/system.hpp"
#include "runtime/thread_pool.hpp"

namespace faltung {
namespace {

/// The default limit is far more than any cache-sized plan needs, so it binds only the plans that
/// hold whole arrays.
constexpr std::size_t default_workspace_limit = std::size_t{256} << 20;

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

bool parse_switch(std::string_view name, std::string_view value) {
  std::string word(value);
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (word == "true" || word == "yes" || word == "on" || parse_count(word) > 0) return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  fail(name, " is '", value, "'; it must be 1 or 0");
}

std::filesystem::path cache_folder() {
  using std::filesystem::path;
  if (const path own = variable("FALTUNG_CACHE_DIR"); !own.empty()) {
    std::error_code ignored;
    return std::filesystem::absolute(own, ignored);  // The program may change its folder later.
  }
  if (const path caches = variable("XDG_CACHE_HOME"); caches.is_absolute())
    return caches / "faltung";
  const path home = variable("HOME");
  return (home.is_absolute() ? home : path(os::home_folder())) / os::cache_folder / "faltung";
}

void read_environment(Settings& settings) {
  const auto read = [&](const char* name, const auto& parse) {
    const std::string_view value = variable(name);
    try {
      if (!value.empty()) settings.apply(parse(value), name);
    } catch (const ValueError& error) {
      fail("the environment variable ", name, " is invalid: ", error.what());
    }
  };
  read("OMP_NUM_THREADS", [](std::string_view value) {
    // The variable belongs to OpenMP, so a value that does not suit this library is ignored.
    const std::optional<int> outermost = parse_count(value.substr(0, value.find(',')));
    return outermost > 0 ? Options{.threads = std::min(*outermost, max_threads)} : Options{};
  });
  read("FALTUNG_NUM_THREADS", [](std::string_view value) {
    if (!parse_count(value)) fail("threads is '", value, "'; it must be an integer");
    return Options{.threads = parse_count(value)};
  });
  read("FALTUNG_ACCURACY", [](auto value) { return Options{.accuracy = parse_accuracy(value)}; });
  read("FALTUNG_WORKSPACE_LIMIT",
       [](auto value) { return Options{.workspace_limit = parse_bytes(value)}; });
  read("FALTUNG_ALGORITHM", [](auto value) { return Options{.algorithm = std::string(value)}; });
  read("FALTUNG_ISA", [](auto value) { return Options{.isa = std::string(value)}; });
  read("FALTUNG_TUNE", [](auto value) { return Options{.tune = parse_switch("tune", value)}; });
  read("FALTUNG_TUNE_SECONDS", [](std::string_view value) {
    std::istringstream text = reader_of(value);
    double seconds = 0;
    if (!(text >> seconds) || !text.eof())
      fail("tune_seconds is '", value, "'; it must be a number");
    return Options{.tune_seconds = seconds};
  });
  read("FALTUNG_VERBOSE", [&](auto value) {
    settings.verbose = parse_switch("it", value);
    return Options{};
  });
}

}  // namespace

Settings detect_settings() {
  const UsableCores cores = usable_cores();
  Settings settings;
  settings.request.resources = {available_kernels().front(), std::min(cores.count, max_threads),
                                default_workspace_limit, Accuracy::standard};
  settings.threads_source = cores.limited_by;
  read_environment(settings);
  settings.request.tunings = &Tunings::at(cache_folder() / "tuning.txt");
  return settings;
}

}  // namespace faltung
