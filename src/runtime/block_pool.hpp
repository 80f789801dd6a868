// Large blocks of memory, and the store of those that were freed a moment ago.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "runtime/lock.hpp"
#include "runtime/memory.hpp"

namespace faltung {

/// Keeps freed blocks for as long as a steady loop takes to want them again. Any thread may call
/// it. A shared_ptr must own it, since its blocks keep it alive.
class BlockPool : public std::enable_shared_from_this<BlockPool> {
 public:
  /// Enough for the live results of a deep network, and few enough to search one by one.
  static constexpr std::size_t max_blocks = 128;

  /// A block that nobody takes goes back to the system at this sweep after it was freed.
  static constexpr int last_sweep = 3;

  /// Keeps at most `limit` bytes.
  explicit BlockPool(std::size_t limit = std::numeric_limits<std::size_t>::max());
  ~BlockPool();
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;

  /// The fitting block that is the likeliest to be in this thread's cache, or a new one; in either
  /// case of at most `most` bytes. Aligned to 64 bytes, and from 1 MiB to a huge page. Null if the
  /// system has none.
  std::shared_ptr<void> allocate(std::size_t bytes, std::size_t most);

  /// Returns the kept blocks to the system, and keeps none from now on.
  void close();

  PoolUsage usage() const;

  /// Returns the blocks of all pools to the system.
  static void drain_all();

  /// Returns those whose time is up, and tells whether any block is left.
  static bool sweep_all();

 private:
  struct Block {
    void* data = nullptr;
    std::size_t bytes = 0;
    std::thread::id freed_by{};
    int sweeps = 0;  ///< The number of sweeps since it was freed.

    /// `data` is null on failure.
    static Block obtain(std::size_t bytes);
    void release() const;
  };

  std::optional<Block> take(std::size_t least, std::size_t most);
  Block obtain(std::size_t bytes);
  void keep(Block block);

  // The caller of these two holds the pool's lock. The second lets go of it while it unmaps, which
  // can take milliseconds.
  Block remove(std::vector<Block>::iterator block);
  void release_oldest(Lock& lock);

  static void release_swept(int least_sweeps);

  /// A child would have to copy the pages before it could use them, and may never make a call.
  static void drain_after_fork();
  static const int drains_after_fork;

  std::vector<Block> kept_;  ///< The oldest is first.
  PoolUsage usage_;
  std::size_t lent_bytes_ = 0;  ///< The size of the blocks that are in use.
  std::size_t peak_bytes_ =
      0;  ///< The most that was in use at once, since it was last swept empty.
};

}  // namespace faltung
