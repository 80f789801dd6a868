// Declares how the machine and the environment variables give the settings, before any option.
#pragma once

#include "api/settings.hpp"

namespace faltung {

/// Reads a size such as "1048576", "64MiB" or "1.5 GB". Throws ValueError on anything else.
std::size_t parse_bytes(std::string_view text);

/// Returns the default settings. Throws ValueError if an environment variable is invalid.
Settings detect_settings();

}  // namespace faltung
