// Declares the settings of a call, which are its options with all sources taken into account.
#pragma once

#include "planner/planner.hpp"

namespace faltung {

struct Settings {
  Request request;
  const char* threads_source = "";
  bool verbose = false;
  bool limit_is_set = false;     ///< Unless the user sets a limit, a GPU has its own default.
  bool accuracy_is_set = false;  ///< Unless the user sets it, PyTorch's TF32 flags decide on CUDA.

  /// Overrides the settings with those options that are set. `source` names where they came from.
  /// Throws ValueError if an option is invalid.
  void apply(const Options& options, const char* source);

  /// Returns the request for a call on these operands. Throws DeviceError if their GPU cannot be
  /// used.
  template <class Problem>
  Request request_on(const Location& location, const Problem& problem,
                     const Operands& operands) const;
};

/// The operations for which the framework that makes this thread's call lets a GPU use TF32.
struct Tf32 {
  bool convolutions = false;
  bool products = false;
};

/// Sets this thread's TF32 flags, which hold unless the user has set the accuracy. Returns the
/// previous ones.
Tf32 set_framework_tf32(Tf32 allowed);

/// Returns this thread's settings. Throws ValueError if an environment variable is invalid.
Settings current_settings();

/// Undoes configure({.threads}), so that they are detected again, as a forked child needs.
void forget_configured_threads();

/// Lets a test plan this thread's calls by these rates, which must never change or die. Null stands
/// for the calibrated ones.
void set_rates(const Rates* rates);

}  // namespace faltung
