// Memory for the tensors within a training step. Those of a forward pass have many sizes and all
// live at once, and the backward pass frees them as it makes others. A pool of whole blocks would
// hold the most that each size ever needed, so the arena cuts tensors out of large segments, and a
// gap serves any size. An empty segment goes to a pool, which keeps its pages for the next step.
#pragma once

#include <cstddef>
#include <memory>

namespace faltung::training {

/// Returns uninitialised memory that is aligned to 64 bytes. Any thread may call this, and any may
/// free the result. Throws std::bad_alloc.
std::shared_ptr<void> allocate_in_arena(std::size_t bytes);

}  // namespace faltung::training
