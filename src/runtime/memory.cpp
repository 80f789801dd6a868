// Allocation. Small blocks come from malloc, and large ones from a block pool or straight from the
// system.
#include "runtime/memory.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>

#include "runtime/block_pool.hpp"
#include "runtime/cgroup.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/system.hpp"

namespace faltung {
namespace {

constexpr std::size_t alignment = 64;

/// Blocks of at least this size are pooled. From about here on, malloc returns freed memory to the
/// system, and its pages fault again at the next use.
constexpr std::size_t pooled_from_bytes = std::size_t{128} << 10;

/// The pool keeps at most this much, and at most this fraction of the memory.
constexpr std::size_t max_pool_bytes = std::size_t{1} << 30;
constexpr std::size_t pool_fraction = 16;

struct Heap {
  static std::size_t measure() {
    const std::size_t physical = os::physical_memory();
    return std::min<std::size_t>(physical, cgroup_memory().value_or(physical));
  }

  std::size_t memory = measure();
  std::shared_ptr<BlockPool> pool =
      std::make_shared<BlockPool>(std::min(max_pool_bytes, memory / pool_fraction));
};

Heap& heap() {
  static Heap& heap = *new Heap;  // Arrays may outlive the destructors.
  return heap;
}

// The heap is created when the library is loaded. A child that was forked in the middle of another
// thread's first call would wait for it forever.
[[maybe_unused]] const Heap& heap_created_on_load = heap();

constexpr std::size_t header_bytes = 64;

/// Puts a shared_ptr's counts at the head of the block from malloc that they count, and frees the
/// block with them: one allocation in place of two.
template <class T>
struct HeaderAllocator {
  using value_type = T;

  explicit HeaderAllocator(void* start) : block(start) {}
  template <class Other>
  HeaderAllocator(const HeaderAllocator<Other>& other) : block(other.block) {}

  T* allocate(std::size_t /*one*/) const {
    static_assert(sizeof(T) <= header_bytes);
    return static_cast<T*>(block);
  }
  void deallocate(T* header, std::size_t /*one*/) const { std::free(header); }

  friend bool operator==(const HeaderAllocator&, const HeaderAllocator&) = default;

  void* block;
};

/// Aligns by hand, since aligned_alloc bypasses malloc's per-thread cache.
std::shared_ptr<void> allocate_small(std::size_t bytes) {
  void* block = std::malloc(header_bytes + alignment + bytes);
  if (block == nullptr) return nullptr;
  std::byte* data = static_cast<std::byte*>(block) + header_bytes;
  data += -reinterpret_cast<std::uintptr_t>(data) % alignment;
  return {data, [](void* /*data*/) {}, HeaderAllocator<std::byte>(block)};
}

/// The deleter of a block that has pages of its own.
struct Unmap {
  std::size_t bytes;

  void operator()(void* first) const { os::unmap(first, bytes); }
};

/// A destructor that runs after that of the thread's scratch may still make a call.
thread_local bool thread_is_ending = false;

struct KeptScratch {
  std::shared_ptr<void> block;
  std::size_t capacity = 0;

  ~KeptScratch() { thread_is_ending = true; }
};

KeptScratch* kept_scratch() {
  if (thread_is_ending) return nullptr;
  thread_local KeptScratch kept;
  return &kept;
}

}  // namespace

std::size_t usable_memory() { return heap().memory; }

std::shared_ptr<void> allocate(std::size_t bytes, std::string_view purpose, std::size_t most,
                               BlockPool* pool) {
  std::shared_ptr<void> block;
  if (bytes < pooled_from_bytes) {
    block = allocate_small(bytes);
  } else if (bytes <= heap().memory) {
    block = (pool != nullptr ? *pool : *heap().pool).allocate(bytes, most);
  }
  if (!block) throw OutOfMemory(purpose, bytes);
  return block;
}

std::shared_ptr<void> allocate_once(std::size_t bytes, std::string_view purpose) {
  if (bytes < pooled_from_bytes || bytes > heap().memory) return allocate(bytes, purpose);
  void* first = os::map_huge(bytes);
  if (first == nullptr) {
    BlockPool::drain_all();
    first = os::map_huge(bytes);
  }
  if (first == nullptr) throw OutOfMemory(purpose, bytes);
  return {first, Unmap{bytes}};
}

std::size_t mapped_size(const std::shared_ptr<const void>& block) {
  const Unmap* unmap = std::get_deleter<Unmap>(block);
  return unmap != nullptr ? unmap->bytes : 0;
}

Workspace::Workspace(std::size_t bytes, std::size_t limit, BlockPool* pool) : size_(bytes) {
  if (bytes == 0) return;
  if (bytes >= pooled_from_bytes) {
    // A huge page is physically contiguous, so what fits the L2 cache has no conflicts in it.
    const bool huge = limit >= os::huge_page_bytes;
    block_ =
        allocate(huge ? std::max(bytes, os::huge_page_bytes) : bytes, "the workspace", limit, pool);
    return;
  }
  if (KeptScratch* kept = kept_scratch()) {
    block_ = std::move(kept->block);
    capacity_ = std::exchange(kept->capacity, 0);
    if (capacity_ >= bytes) return;
    block_.reset();
  }
  capacity_ = bytes;
  block_ = allocate(bytes, "the workspace");
}

Workspace::~Workspace() {
  if (capacity_ == 0) return;
  if (KeptScratch* kept = kept_scratch(); kept != nullptr && kept->capacity < capacity_) {
    kept->block = std::move(block_);
    kept->capacity = capacity_;
  }
}

PoolUsage pool_usage() { return heap().pool->usage(); }

void drain_pools() {
  if (KeptScratch* kept = kept_scratch()) {
    kept->block.reset();
    kept->capacity = 0;
  }
  BlockPool::drain_all();
  os::trim_heap();
}

}  // namespace faltung
