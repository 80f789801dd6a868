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

/// Any thread may use the results. Whatever is wrong with the file, there is one warning, and calls
/// carry on.
class Tunings {
 public:
  /// The file is read when it is first needed.
  explicit Tunings(std::filesystem::path path) : path_(std::move(path)) {}

  /// Returns the process's results for this file. They are never destroyed.
  static Tunings& at(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }

  /// Returns a number that changes whenever the results do.
  std::uint64_t edition() const { return edition_.load(std::memory_order_acquire); }

  bool empty() { return current()->records.empty(); }

  /// Returns the algorithm of the nearest result for the problem with this line, if one is near
  /// enough. It is "auto" where the time or the memory did not suffice to measure.
  std::optional<std::string> find(const Resources& resources, std::string_view line);

  /// Adds a result, and also writes it to the file if it is `lasting`. Returns whether it was
  /// written.
  bool add(const Resources& resources, const Tuning& tuning, bool lasting = true);

  void reload() { adopt(TuningFile::read(path_)); }

 private:
  struct Results {
    std::vector<TuningRecord> records;
    /// This maps a setting and a family to their records' keys and positions.
    std::unordered_map<std::string, std::vector<std::pair<TuningKey, std::size_t>>> index;
  };

  std::shared_ptr<const Results> current();
  void adopt(const TuningFile& file);

  std::filesystem::path path_;
  std::atomic<std::uint64_t> edition_ = 0;
  std::atomic<bool> warned_ = false;

  // lock_shared_state() guards these two.
  std::shared_ptr<const Results> results_;

  /// This process's own results, which stay whatever happens to the file.
  std::vector<TuningRecord> own_;
};

}  // namespace faltung
