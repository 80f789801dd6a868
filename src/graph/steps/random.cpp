// Emits and runs the step that draws uniform random numbers. Its generator is SplitMix64.
#include <unistd.h>

#include <bit>
#include <random>

#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

std::uint64_t split_mix(std::uint64_t key, std::uint64_t position) {
  std::uint64_t z = key + (position + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

std::uint64_t fresh_seed() {
  std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

}  // namespace

RandomSource::RandomSource(std::optional<double> seed)
    : is_seeded_(seed.has_value()),
      seed_(seed ? std::bit_cast<std::uint64_t>(*seed) : fresh_seed()) {}

// Processes that were forked from one parent have copies of a source, and must still differ.
std::uint64_t RandomSource::next_key() {
  return split_mix(split_mix(seed_, is_seeded_ ? 0 : getpid()), runs_++);
}

Slot draw_uniform(Emitter& emitter, DType type, const Dims& shape,
                  std::shared_ptr<RandomSource> source) {
  const Slot to = emitter.temporary(type, shape);
  if (!emitter.skips(to))
    emitter.emit({to.place, {}, RandomStep{type, to.count(), std::move(source)}});
  return to;
}

void run(const RandomStep& step, const StepCall& call) {
  const std::uint64_t key = step.source->next_key();
  const Blocks blocks(step.count, 8192);
  with_real(step.type, [&]<class T>(T) {
    constexpr int digits = std::numeric_limits<T>::digits;
    constexpr T unit = T{1} / (std::uint64_t{1} << digits);
    call.for_each_task(
        {blocks.count, call.team_for(4 * real(step.count))}, [&](Index task, const Worker&) {
          const Range range = blocks[task];
          for (Index at = range.first; at < range.end(); ++at) {
            const auto draw = static_cast<Index>(split_mix(key, at) >> (64 - digits));
            static_cast<T*>(call.output)[at] = static_cast<T>(draw) * unit;
          }
        });
  });
}

}  // namespace faltung::graph
