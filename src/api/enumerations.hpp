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

/// Throws ValueError unless the type exists, and TypeError unless it is floating-point. The message
/// ends with `more`, which may name further types.
inline void check_dtype(std::string_view name, DType dtype, std::string_view more = "") {
  if (size_of(dtype) != 0 && is_float(dtype)) return;
  constexpr std::string_view rule = "; it must be one of float32, float64, float16, bfloat16";
  if (size_of(dtype) == 0)
    fail(name, "'s dtype has the number ", static_cast<int>(dtype), rule, more);
  fail<TypeError>(name, " is ", name_of(dtype), rule, more);
}

}  // namespace faltung
