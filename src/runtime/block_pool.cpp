// The block pool. Sizes are rounded up to classes, so that similar requests can share a block.
#include "runtime/block_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <iterator>

#include "runtime/lock.hpp"
#include "runtime/sweeper.hpp"
#include "runtime/system.hpp"

namespace faltung {
namespace {

/// A block that fills at least this much of a huge page gets all of it.
constexpr std::size_t huge_from_bytes = os::huge_page_bytes / 2;

/// More size classes waste less memory, and fewer let more sizes share a block.
constexpr std::size_t classes_per_doubling = 8;

/// A kept block may be so many times as large as the request. Results of varying size then share a
/// few blocks, which stay in the cache.
constexpr std::size_t max_oversize = 2;

/// A pool's blocks, in use or kept, take at most twice its peak and this much more. That holds a
/// block of each size for a loop, but not one for each step of a size that keeps growing.
constexpr std::size_t slack_bytes = std::size_t{32} << 20;

/// Returns the list of pools, which lock_shared_state() guards. It is never destroyed, since arrays
/// may outlive the static destructors.
std::vector<BlockPool*>& all_pools() {
  static auto& pools = *new std::vector<BlockPool*>;
  return pools;
}

std::atomic<std::size_t> all_kept_bytes = 0;

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

std::size_t size_class(std::size_t bytes) {
  bytes = round_up(bytes, std::max<std::size_t>(std::bit_floor(bytes) / classes_per_doubling, 64));
  const bool fills_last_page = bytes % os::huge_page_bytes >= huge_from_bytes;
  return fills_last_page ? round_up(bytes, os::huge_page_bytes) : bytes;
}

}  // namespace

const int BlockPool::drains_after_fork = pthread_atfork(nullptr, nullptr, drain_after_fork);

BlockPool::Block BlockPool::Block::obtain(std::size_t bytes) {
  return {bytes >= huge_from_bytes ? os::map_huge(bytes) : std::aligned_alloc(64, bytes), bytes};
}

void BlockPool::Block::release() const {
  if (bytes >= huge_from_bytes) return os::unmap(data, bytes);
  std::free(data);
  note_freed_heap(bytes);
}

BlockPool::BlockPool(std::size_t limit) : usage_{.bytes = 0, .limit = limit} {
  kept_.reserve(max_blocks);  // Freeing a block then cannot throw.
  const Lock lock = lock_shared_state();
  all_pools().push_back(this);
}

BlockPool::~BlockPool() {
  close();
  const Lock lock = lock_shared_state();
  std::erase(all_pools(), this);
}

void BlockPool::close() {
  Lock lock = lock_object(this);
  usage_.limit = 0;
  while (!kept_.empty()) release_oldest(lock);
}

std::shared_ptr<void> BlockPool::allocate(std::size_t bytes, std::size_t most) {
  bytes = round_up(std::max<std::size_t>(bytes, 1), 64);
  most = std::max(most, bytes);
  const std::size_t most_kept = std::min(most, max_oversize * bytes);
  const std::optional<Block> kept = take(bytes, most_kept);
  const std::size_t fresh = size_class(bytes) <= most ? size_class(bytes) : bytes;
  const Block block = kept ? *kept : obtain(fresh, bytes, most_kept);
  if (block.data == nullptr) return nullptr;
  return {block.data, [pool = shared_from_this(), block](void* /*data*/) { pool->keep(block); }};
}

PoolUsage BlockPool::usage() const {
  const Lock lock = lock_object(this);
  return usage_;
}

void BlockPool::drain_all() { release_swept(0); }

bool BlockPool::sweep_all() {
  {
    const Lock lock_of_list = lock_shared_state();
    for (BlockPool* pool : all_pools()) {
      const Lock lock = lock_object(pool);
      for (Block& block : pool->kept_) ++block.sweeps;
    }
  }
  release_swept(max_sweeps);
  return all_kept_bytes > 0;
}

std::optional<BlockPool::Block> BlockPool::take(std::size_t least, std::size_t most) {
  const Lock lock = lock_object(this);
  const std::optional<Block> block = remove_fitting(least, most);
  if (block) lent_bytes_ += block->bytes;
  peak_bytes_ = std::max(peak_bytes_, lent_bytes_);
  return block;
}

// Models that are called in turn thus pass a few blocks around, rather than each keeping its own.
std::optional<BlockPool::Block> BlockPool::take_from_any(std::size_t least, std::size_t most) {
  if (all_kept_bytes < least) return std::nullopt;
  const Lock lock_of_list = lock_shared_state();
  for (BlockPool* pool : all_pools()) {
    const Lock lock = lock_object(pool);
    if (const std::optional<Block> block = pool->remove_fitting(least, most)) return block;
  }
  return std::nullopt;
}

BlockPool::Block BlockPool::obtain(std::size_t bytes, std::size_t least, std::size_t most) {
  const std::optional<Block> spare = take_from_any(least, most);
  Block block = spare ? *spare : Block::obtain(bytes);
  if (block.data == nullptr) {
    drain_all();
    block = Block::obtain(bytes);
  }
  if (block.data == nullptr) return block;
  Lock lock = lock_object(this);
  lent_bytes_ += block.bytes;
  peak_bytes_ = std::max(peak_bytes_, lent_bytes_);
  while (usage_.bytes + lent_bytes_ > 2 * peak_bytes_ + slack_bytes) release_oldest(lock);
  return block;
}

void BlockPool::keep(Block block) {
  const bool needs_sweeping = all_kept_bytes + block.bytes > unswept_bytes;
  if (needs_sweeping && !may_start_sweeper()) os::free_lazily(block.data, block.bytes);
  Lock lock = lock_object(this);
  lent_bytes_ -= block.bytes;
  const auto fits = [&] { return block.bytes <= usage_.limit; };
  while (fits() && (kept_.size() == max_blocks || usage_.bytes + block.bytes > usage_.limit))
    release_oldest(lock);
  if (!fits()) {
    lock.unlock();
    return block.release();
  }
  kept_.push_back({block.data, block.bytes, std::this_thread::get_id()});
  usage_.bytes += block.bytes;
  all_kept_bytes += block.bytes;
  lock.unlock();
  if (needs_sweeping) start_sweeper();
}

std::optional<BlockPool::Block> BlockPool::remove_fitting(std::size_t least, std::size_t most) {
  const auto fits = [&](const Block& block) { return block.bytes >= least && block.bytes <= most; };
  const auto is_own = [&, self = std::this_thread::get_id()](const Block& block) {
    return block.freed_by == self && fits(block);
  };
  auto newest = std::find_if(kept_.rbegin(), kept_.rend(), is_own);
  if (newest == kept_.rend()) newest = std::find_if(kept_.rbegin(), kept_.rend(), fits);
  if (newest == kept_.rend()) return std::nullopt;
  return remove(std::prev(newest.base()));
}

BlockPool::Block BlockPool::remove(std::vector<Block>::iterator block) {
  const Block removed = *block;
  kept_.erase(block);
  usage_.bytes -= removed.bytes;
  all_kept_bytes -= removed.bytes;
  return removed;
}

void BlockPool::release_oldest(Lock& lock) {
  const Block oldest = remove(kept_.begin());
  lock.unlock();
  oldest.release();
  lock.lock();
}

void BlockPool::release_swept(int least_sweeps) {
  // Pools may come and go while no lock is held, so each search starts anew.
  const auto take_due = [&]() -> std::optional<Block> {
    const Lock lock_of_list = lock_shared_state();
    for (BlockPool* pool : all_pools()) {
      const Lock lock = lock_object(pool);
      if (pool->kept_.empty() || pool->kept_.front().sweeps < least_sweeps) continue;
      if (pool->kept_.size() == 1) pool->peak_bytes_ = pool->lent_bytes_;
      return pool->remove(pool->kept_.begin());
    }
    return std::nullopt;
  };
  while (const std::optional<Block> due = take_due()) due->release();
}

void BlockPool::drain_after_fork() {
  // The child has no other thread, and the lock may not have been let go yet.
  if (all_kept_bytes == 0) return;
  for (BlockPool* pool : all_pools()) {
    while (!pool->kept_.empty()) pool->remove(pool->kept_.begin()).release();
  }
}

}  // namespace faltung
