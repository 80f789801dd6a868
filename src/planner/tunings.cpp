// Merges the file's tuning results with this process's own, and finds the one that is nearest to a
// problem.
#include "planner/tunings.hpp"

#include <algorithm>
#include <map>

#include "core/text.hpp"
#include "faltung/gpu.hpp"
#include "kernels/kernel_set.hpp"
#include "runtime/cpu.hpp"
#include "runtime/lock.hpp"
#include "runtime/warning.hpp"

namespace faltung {
namespace {

std::string setting_of(const Resources& resources) {
  const Gpu* gpu = resources.gpu;
  std::string model(trimmed(gpu != nullptr ? gpu->name : cpu().model));
  std::ranges::replace(model, '|', '/');
  // Unless the accuracy is "fast", TF32 brings in cuDNN and cuBLASLt engines that a result without
  // it was not timed against.
  const bool adds_tf32 = resources.tf32 && resources.accuracy != Accuracy::fast;
  return concat(model, " | ", gpu != nullptr ? gpu->libraries : resources.kernels->name,
                adds_tf32 ? " with TF32" : "", " | threads=", resources.threads,
                " accuracy=", name_of(resources.accuracy),
                " workspace_limit=", resources.workspace_limit);
}

std::string note_on(const Tuning& tuning) {
  std::vector<std::string> times;
  times.reserve(tuning.timings.size());
  for (const Timing& timing : tuning.timings) {
    times.push_back(
        concat(timing.algorithm, ' ', std::setprecision(3), timing.seconds * 1e3, " ms"));
  }
  return join(times, ", ");
}

}  // namespace

Tunings& Tunings::at(const std::filesystem::path& path) {
  static std::map<std::filesystem::path, Tunings>* all = nullptr;
  const auto lock = lock_shared_state();
  if (all == nullptr) all = new std::map<std::filesystem::path, Tunings>;
  return all->try_emplace(path, path).first->second;
}

std::optional<std::string> Tunings::find(const Resources& resources, std::string_view line) {
  const std::shared_ptr<const Results> results = current();
  const std::optional<TuningKey> wanted = TuningKey::of(line);
  if (!wanted) return std::nullopt;
  const auto family = results->index.find(setting_of(resources) + wanted->family);
  if (family == results->index.end()) return std::nullopt;
  std::optional<std::string> algorithm;
  double nearest = 1 + 1e-9;
  for (const auto& [key, number] : family->second) {
    if (key.distance(*wanted) > nearest) continue;  // In a tie, the later record wins.
    nearest = key.distance(*wanted);
    algorithm = results->records[number].algorithm;
  }
  return algorithm;
}

bool Tunings::add(const Resources& resources, const Tuning& tuning, bool lasting) {
  const TuningRecord record = {setting_of(resources), tuning.problem,
                               tuning.timings.empty() ? "auto" : tuning.algorithm, note_on(tuning)};
  {
    const auto lock = lock_shared_state();
    own_.push_back(record);
    const auto is_outdated = [&](const TuningRecord& old) {
      return old.setting == record.setting && old.problem == record.problem;
    };
    const auto last = own_.end() - 1;
    own_.erase(std::remove_if(own_.begin(), last, is_outdated), last);
  }
  const TuningFile file = lasting ? TuningFile::add(path_, record) : TuningFile::read(path_);
  adopt(file);
  return file.saved;
}

std::shared_ptr<const Tunings::Results> Tunings::current() {
  if (const auto lock = lock_shared_state(); results_) return results_;
  reload();
  const auto lock = lock_shared_state();
  return results_;
}

void Tunings::adopt(const TuningFile& file) {
  for (bool done = false; !done;) {
    auto lock = lock_shared_state();
    const std::vector<TuningRecord> own = own_;
    const std::shared_ptr<const Results> before = results_;
    lock.unlock();

    const auto results = std::make_shared<Results>();
    results->records = file.records;
    for (const TuningRecord& record : own) {
      // Another process may have measured what this one could not.
      results->records.insert(
          record.algorithm == "auto" ? results->records.begin() : results->records.end(), record);
    }
    if (before && before->records == results->records) break;
    for (std::size_t number = 0; number < results->records.size(); ++number) {
      const TuningRecord& record = results->records[number];
      if (const auto key = TuningKey::of(record.problem)) {
        results->index[record.setting + key->family].emplace_back(*key, number);
      }
    }

    lock.lock();
    done = own_ == own;  // If another thread has added a result meanwhile, start again.
    if (done) results_ = results;
    if (done && before) ++edition_;
  }
  if (!file.fault.empty() && !warned_.exchange(true)) {
    warn(concat("the tuning file ", path_.string(), ' ', file.fault));
  }
}

}  // namespace faltung
