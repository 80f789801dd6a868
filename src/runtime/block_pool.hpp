// A pool of large blocks of memory. It keeps those that were freed a moment ago, whose pages are
// already mapped, for the next request.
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
  /// A pool keeps at most so many blocks. That is enough for the live results of a deep network,
  /// and few enough to search one by one.
  static constexpr std::size_t max_blocks = 128;

  /// A block that nobody takes goes back to the system after so many sweeps; see sweeper.hpp.
  static constexpr int max_sweeps = 3;

  /// The pool keeps at most `limit` bytes of freed blocks.
  explicit BlockPool(std::size_t limit = std::numeric_limits<std::size_t>::max());
  ~BlockPool();
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;

  /// Returns the fitting block that is the likeliest to be in this thread's cache, or else one that
  /// another pool keeps, or a new one, or null if the system has none. The block has at most `most`
  /// bytes. It is aligned to 64 bytes, and from 1 MiB on to a huge page.
  std::shared_ptr<void> allocate(std::size_t bytes, std::size_t most);

  /// Returns the kept blocks to the system, and keeps none from now on.
  void close();

  PoolUsage usage() const;

  /// Returns the blocks of all pools to the system.
  static void drain_all();

  /// Ages the kept blocks of all pools, and releases those whose time is up. Returns whether any
  /// block is left.
  static bool sweep_all();

 private:
  struct Block {
    void* data = nullptr;
    std::size_t bytes = 0;
    std::thread::id freed_by{};
    int sweeps = 0;  ///< The number of sweeps since it was freed.

    /// Gets a block from the system. Its `data` is null on failure.
    static Block obtain(std::size_t bytes);
    void release() const;
  };

  std::optional<Block> take(std::size_t least, std::size_t most);
  static std::optional<Block> take_from_any(std::size_t least, std::size_t most);
  Block obtain(std::size_t bytes, std::size_t least, std::size_t most);
  void keep(Block block);

  // The caller of these three holds the pool's lock. release_oldest() lets go of the lock while it
  // unmaps, which can take milliseconds.
  std::optional<Block> remove_fitting(std::size_t least, std::size_t most);
  Block remove(std::vector<Block>::iterator block);
  void release_oldest(Lock& lock);

  /// Releases the blocks of all pools that have been kept for at least so many sweeps.
  static void release_swept(int least_sweeps);

  /// Releases the kept blocks in a forked child, which would have to copy their pages before it
  /// could use them, and may never make a call.
  static void drain_after_fork();
  static const int drains_after_fork;

  std::vector<Block> kept_;  ///< The oldest block comes first.
  PoolUsage usage_;
  std::size_t lent_bytes_ = 0;  ///< The size of the blocks that are in use.
  std::size_t peak_bytes_ = 0;  ///< The peak of lent_bytes_ since the pool was last swept empty.
};

}  // namespace faltung
