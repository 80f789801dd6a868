// A cache of bounded size, which drops the entry that was used longest ago. It has no lock of its
// own.
#pragma once

#include <cstddef>
#include <list>
#include <unordered_map>

namespace faltung {

template <class Entry>
class LruCache {
 public:
  struct Item {
    std::size_t hash;
    Entry entry;
  };

  /// The cache hands the entries that it drops to the caller, who can thus free them after
  /// releasing its lock.
  using Dropped = std::list<Item>;

  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  /// Returns the entry with this hash that `matches`, or null, and marks the entry as just used. A
  /// small cache may give all entries the same hash.
  template <class Matches>
  Entry* find(std::size_t hash, const Matches& matches) {
    for (auto [at, end] = index_.equal_range(hash); at != end; ++at) {
      if (!matches(at->second->entry)) continue;
      items_.splice(items_.end(), items_, at->second);
      return &at->second->entry;
    }
    return nullptr;
  }

  /// Adds an entry, and drops the oldest if the cache is over its capacity. It changes nothing if
  /// it throws.
  void insert(std::size_t hash, Entry entry, Dropped& dropped) {
    std::list<Item> fresh;
    fresh.push_back({hash, std::move(entry)});
    index_.emplace(hash, fresh.begin());
    items_.splice(items_.end(), fresh);
    if (items_.size() > capacity_) drop_oldest(dropped);
  }

  void drop_oldest(Dropped& dropped) {
    auto at = index_.equal_range(items_.front().hash).first;
    while (at->second != items_.begin()) ++at;
    index_.erase(at);
    dropped.splice(dropped.end(), items_, items_.begin());
  }

  /// The oldest item comes first.
  const std::list<Item>& items() const { return items_; }

 private:
  std::size_t capacity_;
  std::list<Item> items_;
  std::unordered_multimap<std::size_t, typename std::list<Item>::iterator> index_;
};

}  // namespace faltung
