// The options of a call, with all of their sources taken into account.
#pragma once

#include "planner/planner.hpp"

namespace faltung {

struct Settings {
  Request request;
  const char* threads_source = "";
  bool verbose = false;
  bool (*interrupt_check)() = nullptr;
};

/// This thread's. Throws ValueError if an environment variable is invalid.
Settings current_settings();

}  // namespace faltung
