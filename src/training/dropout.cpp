// Draws the masks of dropout.
#include <cmath>

#include "core/text.hpp"
#include "training/call.hpp"
#include "training/operations.hpp"

namespace faltung::training {

void draw_mask(std::span<std::uint32_t> mask, std::uint64_t seed, double drop) {
  if (!(drop >= 0 && drop <= 1))
    fail("the chance of dropout is ", drop, "; it must be from 0 to 1");
  if (drop == 1) return std::fill(mask.begin(), mask.end(), 0);
  const auto threshold = static_cast<std::uint64_t>(std::ldexp(drop, 64));
  const Call call;
  constexpr Index task_words = 2048;
  const Blocks blocks(std::ssize(mask), task_words, 16);
  call.step.for_each_task({blocks.count, call.step.team_for(16 * real(blocks.total))},
                          [&](Index task, const Worker&) {
                            call.kernels().draw_mask(seed, threshold, mask.data(),
                                                     blocks[task].first, blocks[task].size);
                          });
}

}  // namespace faltung::training
