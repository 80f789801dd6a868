// Holds the key=value words of a problem line while they are read.
#pragma once

#include <charconv>
#include <map>
#include <optional>
#include <vector>

#include "core/text.hpp"

namespace faltung {

/// Each word can be taken once, and finish() refuses those that are left. Every method throws
/// ValueError for a word that does not fit.
class Words {
 public:
  void add(const std::string& word) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos) fail("the word '", word, "' must have the form key=value");
    if (!values_.emplace(word.substr(0, equals), word.substr(equals + 1)).second) {
      fail("the word '", word, "' repeats its key");
    }
  }

  std::optional<std::string> text(const std::string& key) {
    known_.push_back(key);
    auto node = values_.extract(key);
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

  static Dims parse(std::string_view key, std::string_view value, char separator) {
    Dims numbers;
    for (const std::string_view part : split(value, separator)) {
      Index number = 0;
      const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), number);
      if (error != std::errc{} || end != part.data() + part.size()) {
        fail("the word '", key, '=', value, "' must hold integers, joined by '", separator, "'");
      }
      numbers.push_back(number);
    }
    return numbers;
  }

  /// Reads a value such as 224x224. Without a default in `usual`, the word must be there.
  Dims numbers(const std::string& key, const std::optional<Dims>& usual = {}) {
    const std::optional<std::string> value = text(key);
    if (!value && !usual) fail("the line lacks the word '", key, "=...'");
    return value ? parse(key, *value, 'x') : *usual;
  }

  Index number(const std::string& key, std::optional<Index> usual = {}) {
    const Dims all = numbers(key, usual ? std::optional(Dims{*usual}) : std::nullopt);
    if (all.size() != 1) fail("the word '", key, '=', join(all, "x"), "' must hold one number");
    return all[0];
  }

  /// Returns true if the word's value is `yes`, and false if it is `no` or the word is missing.
  bool choice(const std::string& key, std::string_view no, std::string_view yes) {
    const std::string value = text(key).value_or(std::string(no));
    if (value != no && value != yes)
      fail("the word '", key, '=', value, "' takes ", no, " or ", yes);
    return value == yes;
  }

  void finish() const {
    if (values_.empty()) return;
    const auto& [key, value] = *values_.begin();
    fail("the word '", key, '=', value, "' does not belong here; the keys are ",
         join(known_, ", "));
  }

 private:
  std::map<std::string, std::string> values_;
  std::vector<std::string> known_;
};

}  // namespace faltung
