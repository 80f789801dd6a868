// Runs the element-wise steps that need no rounding: those on integers and bool, comparisons,
// selections and remainders.
#include <cstring>

#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

/// Copies of an operand that is repeated along a row, so that one loop serves every broadcast.
class Repeated {
 public:
  static constexpr Index length = 512;

  const void* fill(const std::byte* element, Index bytes, Index count) {
    if (element == source_) return copies_.data();
    source_ = element;
    std::uint64_t pattern = 0;
    std::memcpy(&pattern, element, bytes);
    for (Index filled = bytes; filled < 8; filled *= 2) pattern |= pattern << 8 * filled;
    for (Index at = 0; at < count * bytes; at += 8) std::memcpy(&copies_[at], &pattern, 8);
    return copies_.data();
  }

 private:
  const std::byte* source_ = nullptr;
  alignas(64) std::array<std::byte, length * 8> copies_;
};

}  // namespace

void run(const ExactMapStep& step, const StepCall& call) {
  const Index size = size_of(step.type);
  const std::array bytes = {compares(step.function) ? 1 : size,
                            step.function == Map::select ? 1 : size, size, size};
  call.for_each_plane(step.nest, [&](Nest::Offsets at, const auto& rows, const auto& columns) {
    std::array<Repeated, 3> repeated;
    const bool repeats = std::ranges::count(columns.strides, 0) > 0;
    const Index longest = repeats ? std::min(Repeated::length, columns.size) : columns.size;
    for (Index row = 0; row < rows.size; ++row, Nest::advance(at, rows, 1)) {
      for (Index first = 0; first < columns.size; first += longest) {
        ExactRun part = {static_cast<std::byte*>(call.output) + (at[0] + first) * bytes[0],
                         {},
                         std::min(longest, columns.size - first)};
        for (int k = 0; k < 3; ++k) {
          const std::byte* from = call.input<std::byte>(k) + at[k + 1] * bytes[k + 1];
          part.operands[k] = columns.strides[k + 1] != 0
                                 ? from + first * bytes[k + 1]
                                 : repeated[k].fill(from, bytes[k + 1], longest);
        }
        call.kernels.operators->map_exactly(step.function, step.type, part);
      }
    }
  });
}

}  // namespace faltung::graph
