// The file of tuning results, which processes share. docs/why-is-it-slow.md gives its format.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace faltung {

/// One line of the file.
struct TuningRecord {
  std::string setting;  ///< Three fields name the CPU, the instruction set and the options.
  std::string problem;
  std::string algorithm;
  std::string note;  ///< The measured times, which only people read.

  friend bool operator==(const TuningRecord&, const TuningRecord&) = default;
};

struct TuningFile {
  static constexpr int version = 1;

  std::vector<TuningRecord> records{};

  /// This completes the sentence "the tuning file ...". It is empty if all is well.
  std::string fault{};

  bool replaceable = true;  ///< A file that has a newer format, or cannot be read, is left alone.
  bool saved = false;       ///< This is true if add() has written the file.

  /// A file that does not exist is empty, and without fault.
  static TuningFile read(const std::filesystem::path& path);

  /// Adds the record to what the file holds by now, in place of any for the same setting and
  /// problem. A reader sees either the old file or the new. If the old file is damaged or not
  /// Faltung's, a copy is kept beside the new.
  static TuningFile add(const std::filesystem::path& path, const TuningRecord& record);
};

}  // namespace faltung
