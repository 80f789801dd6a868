// Memory for results, packed weights and scratch. Touching fresh pages costs more than a thin
// convolution does, so large blocks are backed by huge pages, and are kept for some seconds after
// they are freed.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <span>
#include <string_view>

namespace faltung {

class BlockPool;

/// Returns the size of the machine's memory, or the limit of a control group if that is lower.
std::size_t usable_memory();

/// Returns uninitialised memory that is aligned to 64 bytes, and never null. So that blocks can be
/// reused, it may take more than `bytes`, but not more than `most`. Throws a std::bad_alloc that
/// names the purpose, at once if the request is larger than the memory. A large block comes from
/// `pool` or, if that is null, from the pool that the process shares.
std::shared_ptr<void> allocate(std::size_t bytes, std::string_view purpose,
                               std::size_t most = std::numeric_limits<std::size_t>::max(),
                               BlockPool* pool = nullptr);

/// Does what allocate() does, for weights and other memory that no loop allocates again. It takes
/// no more than `bytes`, and the block is not kept once it is freed.
std::shared_ptr<void> allocate_once(std::size_t bytes, std::string_view purpose);

/// Returns the size of a block from allocate_once(), or 0 if the block is small or came from
/// elsewhere.
std::size_t mapped_size(const std::shared_ptr<const void>& block);

/// Scratch for one call. A large block comes from the pool. Each thread keeps its last small one,
/// so that a short call does not allocate; a call from within a call gets another.
class Workspace {
 public:
  /// Allocates at most `limit`. `pool` is as in allocate().
  Workspace(std::size_t bytes, std::size_t limit, BlockPool* pool = nullptr);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(block_.get()), size_}; }

 private:
  std::shared_ptr<void> block_;
  std::size_t capacity_ = 0;  ///< It is 0 unless the thread is to keep the block.
  std::size_t size_ = 0;
};

struct PoolUsage {
  std::size_t bytes = 0;
  std::size_t limit = 0;
};

PoolUsage pool_usage();

/// Gives the blocks that any pool keeps, this thread's scratch and malloc's free pages back to the
/// system.
void drain_pools();

}  // namespace faltung
