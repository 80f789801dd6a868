// Cuts a circuit into segments of equal work, and passes the waves through them.
#include "streams/pipeline.hpp"

#include <atomic>

#include "runtime/waiting.hpp"

namespace faltung::streams {

Pipeline::Pipeline(const Circuit& circuit, Index frames, int threads) : waves_(frames, frames) {
  // Work counts multiply-adds. A thread is worth waking for so many, and a stage with more for each
  // thread is better divided by itself.
  constexpr double least_work_each = 1 << 19;
  constexpr double divisible_work = 1 << 23;
  // A wave with less work for each stage, or fewer frames, would be mostly bookkeeping.
  constexpr double least_stage_work = 28 << 10;
  constexpr Index least_frames = 6;

  const auto stages = std::ssize(circuit.stages);
  starts_[1] = stages;
  const double total = circuit.work * real(frames);
  if (threads == 1 || total < 2 * least_work_each || !circuit.is_uniform ||
      circuit.heaviest_work * real(frames) >= divisible_work * threads)
    return;
  const auto most =
      static_cast<Index>(std::min<double>(most_waves, total / (least_stage_work * real(stages))));
  const Blocks waves(frames, round_up(ceil_div(frames, std::max<Index>(most, 1)), least_frames),
                     least_frames);
  const auto segments = static_cast<int>(
      std::min<double>({real(threads), real(waves.count / 2), total / least_work_each,
                        circuit.work / circuit.heaviest_work + 0.5}));
  if (segments < 2) return;

  segments_ = segments;
  waves_ = waves;
  double done = 0;
  Index stage = 0;
  for (int segment = 1; segment < segments; starts_[segment++] = stage) {
    while (done + circuit.stages[stage].work / 2 < circuit.work * segment / segments)
      done += circuit.stages[stage++].work;
  }
  starts_[segments] = stages;
}

// Segments are claimed in order, so each waits only for one that some thread is already running.
void Pipeline::run(Executor& executor, FunctionRef<void(int, int)> body) const {
  struct alignas(64) Progress {
    std::atomic<int> waves = 0;
  };
  std::array<Progress, most_segments> progress;
  std::atomic<int> claimed = 0;
  executor.run(segments_, [&](int /*thread*/) {
    for (int segment = claimed++; segment < segments_; segment = claimed++) {
      for (int wave = 0; wave < waves(); ++wave) {
        const auto has_come = [&] { return segment == 0 || progress[segment - 1].waves > wave; };
        while (!spin_until(has_come, std::chrono::milliseconds(1))) continue;
        body(segment, wave);
        progress[segment].waves.store(wave + 1, std::memory_order_release);
      }
    }
  });
}

}  // namespace faltung::streams
