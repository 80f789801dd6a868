// Tells the user of something that went wrong without making the result wrong.
#pragma once

#include <string_view>

namespace faltung {

/// Passes it to the handler of set_warning_handler(). No lock may be held.
void warn(std::string_view message);

}  // namespace faltung
