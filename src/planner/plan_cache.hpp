// The decisions that were used lately.
#pragma once

#include <optional>
#include <unordered_map>

#include "planner/planner.hpp"
#include "runtime/lock.hpp"

namespace faltung {

/// Keeps two generations. When the young one is full the old one is dropped, with whatever was not
/// used in the meantime. Any thread may call it.
template <class Problem>
class PlanCache {
 public:
  /// More than the distinct layers of any network, at some kilobytes for each.
  static constexpr std::size_t generation = 1024;

  /// `edition` is that of the request's tuning results.
  std::optional<Decision> find(const Problem& problem, const Request& request,
                               std::uint64_t edition) {
    const std::size_t hash = hash_of(problem);
    std::optional<Decision> found;
    {
      const auto lock = lock_shared_state();
      if ((found = find_in(young_, hash, problem, request, edition))) return found;
      found = find_in(old_, hash, problem, request, edition);
    }
    if (found) insert(problem, request, edition, *found);
    return found;
  }

  void insert(const Problem& problem, const Request& request, std::uint64_t edition,
              const Decision& decision) {
    Entries dropped;  // Freed after the lock is let go.
    const auto lock = lock_shared_state();
    if (young_.size() >= generation) {
      dropped.swap(old_);
      old_.swap(young_);
    }
    young_.emplace(hash_of(problem), Entry{problem, request, edition, decision});
  }

 private:
  struct Entry {
    Problem problem;
    Request request;
    std::uint64_t edition;
    Decision decision;
  };
  using Entries = std::unordered_multimap<std::size_t, Entry>;

  static std::optional<Decision> find_in(const Entries& entries, std::size_t hash,
                                         const Problem& problem, const Request& request,
                                         std::uint64_t edition) {
    for (auto at = entries.find(hash); at != entries.end() && at->first == hash; ++at) {
      const Entry& entry = at->second;
      if (entry.edition == edition && entry.request == request && entry.problem == problem)
        return entry.decision;
    }
    return std::nullopt;
  }

  Entries young_;
  Entries old_;
};

}  // namespace faltung
