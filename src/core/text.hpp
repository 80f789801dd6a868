// Building messages.
#pragma once

#include <sstream>
#include <string>
#include <string_view>

#include "faltung/array.hpp"
#include "faltung/errors.hpp"

namespace faltung {

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  std::string_view before;
  for (const auto& item : items) {
    text << before << item;
    before = separator;
  }
  return text.str();
}

/// As Python writes a tuple.
inline std::ostream& operator<<(std::ostream& text, const Dims& dims) {
  return text << '(' << join(dims, ", ") << (dims.size() == 1 ? ",)" : ")");
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

/// Out of line, so that a check that passes costs only its comparison.
template <class Error = ValueError, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

}  // namespace faltung
