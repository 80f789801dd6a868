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
  strict,    ///< Each output is a plain sum of products.
  standard,  ///< Each output is within 1e-4 (float64: 1e-11) of the sum of its terms' sizes.
  fast,      ///< The relative L2 error is at most 1e-4. Subnormal numbers are flushed to zero.
};

std::string_view name_of(Accuracy accuracy);

/// A field that is not set leaves that option as it is.
struct Options {
  std::optional<int> threads{};  ///< A call uses at most so many threads, a small one fewer.
  std::optional<Accuracy> accuracy{};
  std::optional<std::size_t> workspace_limit{};  ///< The most bytes of scratch for a whole call.
  std::optional<std::string> algorithm{};        ///< This is a candidate's name, or "auto".
  std::optional<std::string> isa{};  ///< This is one of Info::available_isas, or "auto".

  /// If this is true, a call times the candidates unless a stored result matches.
  std::optional<bool> tune{};

  std::optional<double> tune_seconds{};  ///< The timing takes about so long at most.
};

/// Sets options for the process. Throws ValueError, and changes nothing, if one is invalid.
void configure(const Options& options);

/// Returns the options of this thread's next call, with every field set.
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
