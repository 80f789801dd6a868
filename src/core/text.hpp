// Building messages, and taking lines apart.
#pragma once

#include <iomanip>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "faltung/array.hpp"
#include "faltung/errors.hpp"

namespace faltung {

namespace detail {

/// Setting up a stream takes as long as a solver's whole bid, so these types do without one.
template <class Part>
concept Plain = std::is_convertible_v<const Part&, std::string_view> ||
    (std::is_integral_v<Part> && !std::is_same_v<Part, bool>);

template <Plain Part>
void append(std::string& text, const Part& part) {
  if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
    text += std::to_string(part);
  } else {
    text += part;
  }
}

}  // namespace detail

/// Returns the items, which are numbers or words, with the separator between them.
template <class Range>
std::string join(const Range& items, std::string_view separator) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += before;
    detail::append(text, item);
    before = separator;
  }
  return text;
}

inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// Writes a shape as Python writes a tuple.
inline std::ostream& operator<<(std::ostream& text, const Dims& dims) {
  return text << '(' << join(dims, ", ") << (dims.size() == 1 ? ",)" : ")");
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  if constexpr ((detail::Plain<Parts> && ...)) {
    std::string text;
    (detail::append(text, parts), ...);
    return text;
  } else {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    text.exceptions(std::ios::badbit);  // See reader_of.
    (text << ... << parts);
    return text.str();
  }
}

/// Returns a stream that reads the text. A plain stream would depend on the program's locale, and
/// would take a lack of memory for the text's end.
inline std::istringstream reader_of(std::string_view text) {
  std::istringstream reader{std::string(text)};
  reader.imbue(std::locale::classic());
  reader.exceptions(std::ios::badbit);
  return reader;
}

/// Returns a count with its noun, as in "1 task" and "2 tasks".
template <class Number>
std::string counted(Number count, std::string_view thing) {
  return concat(count, ' ', thing, count == 1 ? "" : "s");
}

/// Returns a size with its unit, as in "1.5 MiB".
inline std::string readable_bytes(std::size_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  const bool large = bytes >= std::size_t{1} << 20;
  return concat(std::fixed, std::setprecision(1),
                static_cast<double>(bytes) / (large ? 1 << 20 : 1 << 10), large ? " MiB" : " KiB");
}

/// Throws an error whose message joins the parts. It is out of line, so that a check that passes
/// costs only its comparison.
template <class Error = ValueError, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

}  // namespace faltung
