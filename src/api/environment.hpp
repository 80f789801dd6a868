// The settings that the machine and the environment variables give, before any option.
#pragma once

#include "api/settings.hpp"

namespace faltung {

/// Throws ValueError if a variable is invalid.
Settings detect_settings();

}  // namespace faltung
