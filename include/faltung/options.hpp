// How calls run. Each call reads its options anew: ScopedOptions overrides configure(), which
// overrides the FALTUNG_* environment variables, which override what is detected.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace faltung {

enum class Accuracy : std::uint8_t {
  strict,    ///< Plain sums of products.
  standard,  ///< Each output is within 1e-4 (float64: 1e-11) of the sum of its terms' sizes.
  fast,      ///< Relative L2 error at most 1e-4; subnormal numbers are flushed to zero.
};

std::string_view name_of(Accuracy accuracy);

/// A field that is not set leaves that option as it is.
struct Options {
  std::optional<int> threads{};  ///< At most this many; small calls use fewer.
  std::optional<Accuracy> accuracy{};
  std::optional<std::size_t> workspace_limit{};  ///< Bytes of scratch for one call, in all.
  std::optional<std::string> algorithm{};        ///< A candidate's name, or "auto".
  std::optional<std::string> isa{};              ///< One of Info::available_isas, or "auto".
  std::optional<bool> tune{};  ///< Whether a call times the candidates if no stored result matches,
  std::optional<double> tune_seconds{};  ///< and for about how long at most.
};

/// Sets options for the process. Throws ValueError, and changes nothing, if one is invalid.
void configure(const Options& options);

/// The options of this thread's next call, with every field set.
Options current_options();

/// Sets options for this thread's calls while it lives. Scopes nest.
class ScopedOptions {
 public:
  [[nodiscard]] explicit ScopedOptions(const Options& options);
  ~ScopedOptions();
  ScopedOptions(const ScopedOptions&) = delete;
  ScopedOptions& operator=(const ScopedOptions&) = delete;

 private:
  Options outer_;
};

void set_num_threads(int threads);
int get_num_threads();

/// A long call asks `check` on the calling thread about every 50 ms, and throws Interrupted once it
/// returns true. Null, the default, turns that off.
void set_interrupt_check(bool (*check)());

}  // namespace faltung
