// The options of a call, with all of their sources taken into account.
#pragma once

#include "planner/planner.hpp"

namespace faltung {

struct Settings {
  Request request;
  const char* threads_source = "";
  bool verbose = false;
  bool limit_is_set = false;     ///< If not, a GPU has a default of its own.
  bool accuracy_is_set = false;  ///< If not, PyTorch's TF32 settings decide for its CUDA tensors.

  /// Throws ValueError if an option is invalid.
  void apply(const Options& options, const char* source);

  /// For a call on these operands. Throws DeviceError if their GPU cannot be used.
  template <class Problem>
  Request request_on(const Location& location, const Problem& problem,
                     const Operands& operands) const;
};

/// Where the framework that makes this thread's call lets a GPU use TF32.
struct Tf32 {
  bool convolutions = false;
  bool products = false;
};

/// It holds unless the user has set the accuracy. Returns what was set before.
Tf32 set_framework_tf32(Tf32 allowed);

/// This thread's. Throws ValueError if an environment variable is invalid.
Settings current_settings();

/// Undoes configure({.threads}), so that they are detected again, as a forked child needs.
void forget_configured_threads();

/// For tests: this thread's calls are planned by these rates, which must never change or die. Null
/// stands for the calibrated ones.
void set_rates(const Rates* rates);

}  // namespace faltung
