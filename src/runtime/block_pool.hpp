// Large blocks of memory, and the bounded store of those that were freed.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/memory.hpp"

namespace faltung {

/// Any thread may call it. It must outlive its blocks.
class BlockPool {
 public:
  /// Enough for the live results of a deep network, and few enough to search one by one.
  static constexpr std::size_t max_blocks = 128;

  /// Keeps at most `limit` bytes.
  explicit BlockPool(std::size_t limit);
  ~BlockPool() { drain(); }
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;

  /// The fitting block that was freed last, as it is the likeliest to be in a cache, or a new one;
  /// in either case of at most `most` bytes. Aligned to 64 bytes, and from 1 MiB to a huge page.
  /// Null if the system has none.
  std::shared_ptr<void> allocate(std::size_t bytes, std::size_t most);

  /// A new block, which goes back to the system when it is freed.
  std::shared_ptr<void> allocate_once(std::size_t bytes);

  PoolUsage usage() const;
  void drain();

 private:
  struct Block {
    void* data = nullptr;
    std::size_t bytes = 0;

    /// `data` is null on failure.
    static Block obtain(std::size_t bytes);
    void release() const;
  };

  /// Gives up the kept blocks if there is no room beside them.
  Block obtain(std::size_t bytes);

  std::optional<Block> take(std::size_t least, std::size_t most);
  void keep(Block block);

  /// The caller holds the lock.
  Block remove(std::vector<Block>::iterator block);

  /// Lets go of the lock meanwhile, since unmapping can take milliseconds.
  void release_oldest(std::unique_lock<std::mutex>& lock);

  std::vector<Block> kept_;  ///< The oldest first.
  PoolUsage usage_;
};

}  // namespace faltung
