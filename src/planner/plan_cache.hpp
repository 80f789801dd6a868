// The plan cache, which keeps the decisions that were used lately.
#pragma once

#include <optional>

#include "core/lru_cache.hpp"
#include "planner/planner.hpp"
#include "runtime/lock.hpp"

namespace faltung {

/// Any thread may use the cache.
template <class Problem>
class PlanCache {
 public:
  /// This is more than the distinct layers of any network, and each takes some kilobytes.
  static constexpr std::size_t capacity = 2048;

  /// `edition` is the current Tunings::edition(). A decision that was made under another is not
  /// found.
  std::optional<Decision> find(const Problem& problem, const Request& request,
                               std::uint64_t edition) {
    const std::size_t hash = hash_of(problem);
    const auto lock = lock_shared_state();
    const Entry* found = entries_.find(hash, [&](const Entry& entry) {
      return entry.edition == edition && entry.request == request && entry.problem == problem;
    });
    return found != nullptr ? std::optional(found->decision) : std::nullopt;
  }

  void insert(const Problem& problem, const Request& request, std::uint64_t edition,
              const Decision& decision) {
    typename LruCache<Entry>::Dropped dropped;
    const auto lock = lock_shared_state();
    entries_.insert(hash_of(problem), {problem, request, edition, decision}, dropped);
  }

 private:
  struct Entry {
    Problem problem;
    Request request;
    std::uint64_t edition;
    Decision decision;
  };

  LruCache<Entry> entries_{capacity};
};

}  // namespace faltung
