// The tuning results that a process knows: the file's, and any that could not be written to it.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/solver.hpp"
#include "faltung/tuning.hpp"
#include "planner/tuning_file.hpp"
#include "planner/tuning_key.hpp"

namespace faltung {

/// Any thread may call it. Whatever is wrong with the file, it gives one warning and carries on.
class Tunings {
 public:
  /// The file is read when it is first needed.
  explicit Tunings(std::filesystem::path path) : path_(std::move(path)) {}

  /// The process's one for this file. It is never destroyed.
  static Tunings& at(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }

  /// Changes whenever the results do.
  std::uint64_t edition() const { return edition_.load(std::memory_order_acquire); }

  bool empty() { return current()->records.empty(); }

  /// The algorithm of the nearest result for the problem with this line, if one is near enough. It
  /// is "auto" where the time or the memory did not suffice to measure.
  std::optional<std::string> find(const Resources& resources, std::string_view line);

  /// Returns whether it reached the file, which it does not try unless it is `lasting`.
  bool add(const Resources& resources, const Tuning& tuning, bool lasting = true);

  void reload() { adopt(TuningFile::read(path_)); }

 private:
  struct Results {
    std::vector<TuningRecord> records;
    /// By setting and family: the sizes, and the number of the record.
    std::unordered_map<std::string, std::vector<std::pair<TuningKey, std::size_t>>> index;
  };

  std::shared_ptr<const Results> current();
  void adopt(const TuningFile& file);

  std::filesystem::path path_;
  std::atomic<std::uint64_t> edition_ = 0;
  std::atomic<bool> warned_ = false;

  // Under lock_shared_state().
  std::shared_ptr<const Results> results_;
  std::vector<TuningRecord> own_;  ///< What this process has measured. They stay, come what may.
};

}  // namespace faltung
