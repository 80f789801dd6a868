// The largest buffer first, each at the lowest offset that no buffer of its lifetime has taken. Low
// offsets are then reused all the time, and stay in the caches.
#include "graph/passes/passes.hpp"

namespace faltung::graph {

void plan_arena(Program& program) {
  constexpr std::size_t line_bytes = 64;
  std::vector<Buffer*> waiting;
  for (Buffer& buffer : program.buffers) {
    if (buffer.kind != Buffer::Kind::arena || buffer.first < 0) continue;
    buffer.bytes = (buffer.bytes + line_bytes - 1) / line_bytes * line_bytes;
    waiting.push_back(&buffer);
  }
  std::stable_sort(waiting.begin(), waiting.end(),
                   [](const Buffer* a, const Buffer* b) { return a->bytes > b->bytes; });

  std::vector<const Buffer*> placed;  // By their offsets.
  for (Buffer* buffer : waiting) {
    for (const Buffer* other : placed) {
      if (other->last < buffer->first || buffer->last < other->first) continue;
      if (buffer->position + buffer->bytes <= other->position) break;
      buffer->position = std::max(buffer->position, other->position + other->bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, buffer->position, {}, &Buffer::position),
                  buffer);
    program.arena_bytes = std::max(program.arena_bytes, buffer->position + buffer->bytes);
  }
}

}  // namespace faltung::graph
