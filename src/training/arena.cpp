// The arena takes the smallest gap that fits, which keeps the large ones whole.
#include "training/arena.hpp"

#include <algorithm>
#include <bit>
#include <list>
#include <vector>

#include "runtime/block_pool.hpp"

namespace faltung::training {
namespace {

/// Each segment is about as large as all before it. A larger one leaves less unused at its end, but
/// one small tensor can keep all of its pages.
constexpr std::size_t least_segment_bytes = std::size_t{4} << 20;
constexpr std::size_t most_segment_bytes = std::size_t{256} << 20;

class Arena {
 public:
  void* take(std::size_t bytes) {
    std::size_t held = 0;
    {
      const Lock lock = lock_object(this);
      if (void* found = take_gap(bytes)) return found;
      for (const Segment& segment : segments_) held += segment.bytes;
    }
    const std::size_t usual = std::bit_ceil(std::max({least_segment_bytes, held, 4 * bytes}));
    std::size_t size = std::max(bytes, std::min({usual, most_segment_bytes, usable_memory()}));
    std::shared_ptr<void> memory = size > bytes ? pool_->allocate(size, size) : nullptr;
    if (!memory) {
      size = bytes;
      memory = allocate(size, "a tensor", size, pool_.get());
    }
    std::list<Segment> fresh = {{std::move(memory), size, {{0, bytes}}}};
    const Lock lock = lock_object(this);
    segments_.splice(segments_.end(), fresh);
    return segments_.back().start();
  }

  void give_back(const void* data) {
    std::list<Segment> empty;  // It is freed after the lock is let go.
    const Lock lock = lock_object(this);
    const auto segment = std::ranges::find_if(segments_, [&](const Segment& one) {
      return !std::less<>()(data, one.start()) && std::less<>()(data, one.start() + one.bytes);
    });
    std::erase_if(segment->used,
                  [&](const Piece& piece) { return segment->start() + piece.offset == data; });
    if (segment->used.empty()) empty.splice(empty.end(), segments_, segment);
  }

 private:
  struct Piece {
    std::size_t offset;
    std::size_t bytes;
  };

  struct Segment {
    std::shared_ptr<void> memory;
    std::size_t bytes;
    std::vector<Piece> used;  ///< These are in the order of their offsets.

    std::byte* start() const { return static_cast<std::byte*>(memory.get()); }
  };

  void* take_gap(std::size_t bytes) {
    Segment* best = nullptr;
    Piece gap = {0, std::numeric_limits<std::size_t>::max()};
    for (Segment& segment : segments_) {
      std::size_t start = 0;
      const auto consider = [&](const Piece& next) {
        if (next.offset - start >= bytes && next.offset - start < gap.bytes) {
          best = &segment;
          gap = {start, next.offset - start};
        }
        start = next.offset + next.bytes;
      };
      std::ranges::for_each(segment.used, consider);
      consider({segment.bytes, 0});
    }
    if (best == nullptr) return nullptr;
    best->used.insert(std::ranges::lower_bound(best->used, gap.offset, {}, &Piece::offset),
                      {gap.offset, bytes});
    return best->start() + gap.offset;
  }

  std::shared_ptr<BlockPool> pool_ = std::make_shared<BlockPool>();
  std::list<Segment> segments_;
};

}  // namespace

std::shared_ptr<void> allocate_in_arena(std::size_t bytes) {
  static Arena& arena = *new Arena;  // Tensors may outlive the destructors.
  return {arena.take((std::max<std::size_t>(bytes, 1) + 63) / 64 * 64),
          [](const void* data) { arena.give_back(data); }};
}

}  // namespace faltung::training
