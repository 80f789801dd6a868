// Tells the user of something that went wrong without making the result wrong.
#pragma once

#include <string_view>

namespace faltung {

/// Passes the message to the handler from set_warning_handler(). The caller must hold no lock.
void warn(std::string_view message);

}  // namespace faltung
