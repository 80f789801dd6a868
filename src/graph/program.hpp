// A program is a network for inputs of one shape, as a list of steps on buffers. It does not change
// once it is made, and threads share it.
#pragma once

#include <string>

#include "graph/steps/step.hpp"

namespace faltung::graph {

struct Buffer {
  enum class Kind : std::uint8_t { constant, arena, input, output };

  Kind kind = Kind::arena;

  /// This is the offset in the arena, or the number of the input or output.
  std::size_t position = 0;

  const void* data = nullptr;  ///< Only a constant has data, and an owner.
  std::shared_ptr<const void> owner{};
  std::size_t bytes = 0;  ///< Only a buffer in the arena has a size.
};

/// The steps that came from one node of the network. A profile has an entry for each such group.
struct StepGroup {
  std::size_t end = 0;  ///< The steps start where the group before ends.
  std::string_view name;
  std::string operators;
  Dims shape;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<StepGroup> groups;
  std::vector<Slot> outputs;
  std::size_t arena_bytes = 0;
  std::shared_ptr<const void> names;  ///< This keeps the names of the groups alive.
};

/// Finds the addresses of the places in one run. An `End` is an input or an output, and has `data`.
template <class End>
struct Addresses {
  std::span<const Buffer> buffers;
  std::byte* arena = nullptr;
  std::span<const End> inputs{};
  std::span<const End> outputs{};

  /// Returns null for no place, and for an empty tensor that has no address.
  void* operator()(Place place) const {
    if (place.buffer < 0) return nullptr;
    const Buffer& buffer = buffers[place.buffer];
    const void* base = buffer.data;
    switch (buffer.kind) {
      case Buffer::Kind::constant: break;
      case Buffer::Kind::arena: base = arena + buffer.position; break;
      case Buffer::Kind::input: base = inputs[buffer.position].data; break;
      case Buffer::Kind::output: base = outputs[buffer.position].data; break;
    }
    return base == nullptr ? nullptr
                           : static_cast<std::byte*>(const_cast<void*>(base)) + place.offset;
  }
};

/// Returns a listing with a line for each step, such as
/// "  out0 = map add float32 relu over 64 (arena+256, in0)".
std::string to_string(const Program& program);

}  // namespace faltung::graph
