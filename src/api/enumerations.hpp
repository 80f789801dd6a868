// A cast can put any number into an enumeration, so each one that a caller passes is checked before
// it chooses a branch or indexes a table.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "core/names.hpp"

namespace faltung {

/// Throws a ValueError that lists the names, unless `value` has one. The parts of `argument` are
/// joined to name it.
template <class Enum, std::size_t Count, class... Parts>
void check_enumerator(Enum value, const std::array<std::string_view, Count>& names,
                      const Parts&... argument) {
  if (const auto number = static_cast<std::size_t>(value); number >= Count)
    fail(argument..., " has the number ", number, "; it must be one of ", join(names, ", "));
}

/// Throws ValueError unless the view's type and device exist.
inline void check_enumerators(std::string_view name, const View& view) {
  check_enumerator(view.dtype, dtype_names, name, "'s dtype");
  check_enumerator(view.location.device, device_names, name, "'s device");
}

}  // namespace faltung
