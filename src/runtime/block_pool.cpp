#include "runtime/block_pool.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <iterator>
#include <new>

#include "runtime/lock.hpp"
#include "runtime/system.hpp"

namespace faltung {
namespace {

/// What fills at least this much of a huge page gets all of it.
constexpr std::size_t huge_from_bytes = os::huge_page_bytes / 2;

/// More classes waste less memory, and fewer let more sizes share a block.
constexpr std::size_t classes_per_doubling = 8;

/// A kept block may be this much larger than wanted. Results of varying size then share a few
/// blocks, which stay in the cache.
constexpr std::size_t widest_fit = 2;

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

std::size_t size_class(std::size_t bytes) {
  bytes = round_up(bytes, std::max<std::size_t>(std::bit_floor(bytes) / classes_per_doubling, 64));
  const bool fills_last_page = bytes % os::huge_page_bytes >= huge_from_bytes;
  return fills_last_page ? round_up(bytes, os::huge_page_bytes) : bytes;
}

}  // namespace

BlockPool::Block BlockPool::Block::obtain(std::size_t bytes) {
  return {bytes >= huge_from_bytes ? os::map_huge(bytes) : std::aligned_alloc(64, bytes), bytes};
}

void BlockPool::Block::release() const {
  if (bytes >= huge_from_bytes) {
    os::unmap(data, bytes);
  } else {
    std::free(data);
  }
}

BlockPool::BlockPool(std::size_t limit) : usage_{.bytes = 0, .limit = limit} {
  kept_.reserve(max_blocks);  // So that freeing a block cannot throw.
}

std::shared_ptr<void> BlockPool::allocate(std::size_t bytes, std::size_t most) {
  const std::optional<Block> kept = take(bytes, std::min(most, widest_fit * bytes));
  bytes = size_class(bytes) <= most ? size_class(bytes) : round_up(bytes, 64);
  const Block block = kept ? *kept : obtain(bytes);
  if (block.data == nullptr) return nullptr;
  return {block.data, [this, block](void* /*data*/) { keep(block); }};
}

std::shared_ptr<void> BlockPool::allocate_once(std::size_t bytes) {
  const Block block = obtain(round_up(bytes, 64));
  if (block.data == nullptr) return nullptr;
  return {block.data, [block](void* /*data*/) { block.release(); }};
}

PoolUsage BlockPool::usage() const {
  const auto lock = lock_shared_state();
  return usage_;
}

void BlockPool::drain() {
  for (auto lock = lock_shared_state(); !kept_.empty();) release_oldest(lock);
}

BlockPool::Block BlockPool::obtain(std::size_t bytes) {
  if (const Block block = Block::obtain(bytes); block.data != nullptr) return block;
  drain();
  return Block::obtain(bytes);
}

std::optional<BlockPool::Block> BlockPool::take(std::size_t least, std::size_t most) {
  const auto lock = lock_shared_state();
  const auto newest = std::find_if(kept_.rbegin(), kept_.rend(), [&](const Block& block) {
    return block.bytes >= least && block.bytes <= most;
  });
  if (newest == kept_.rend()) return std::nullopt;
  return remove(std::prev(newest.base()));
}

void BlockPool::keep(Block block) {
  if (block.bytes > usage_.limit) return block.release();
  auto lock = lock_shared_state();
  while (kept_.size() == max_blocks || usage_.bytes + block.bytes > usage_.limit) {
    release_oldest(lock);
  }
  kept_.push_back(block);
  usage_.bytes += block.bytes;
}

BlockPool::Block BlockPool::remove(std::vector<Block>::iterator block) {
  const Block removed = *block;
  kept_.erase(block);
  usage_.bytes -= removed.bytes;
  return removed;
}

void BlockPool::release_oldest(std::unique_lock<std::mutex>& lock) {
  const Block oldest = remove(kept_.begin());
  lock.unlock();
  oldest.release();
  lock.lock();
}

}  // namespace faltung
