// How the threads share a short slice. To divide each small stage would take a hand-off for each,
// and move its frames between the cores. So each thread takes a *segment* of neighbouring stages,
// whose weights and histories then stay in its cache, and the slice passes through in *waves*:
//
//     segment 0   wave 0   wave 1   wave 2
//     segment 1            wave 0   wave 1   wave 2
#pragma once

#include "streams/circuit.hpp"

namespace faltung::streams {

class Pipeline {
 public:
  static constexpr int most_waves = 12;
  static constexpr int most_segments = most_waves / 2;

  /// Plans for so many frames. Where a pipeline would not pay, it has one segment and one wave.
  Pipeline(const Circuit& circuit, Index frames, int threads);

  int segments() const { return segments_; }
  int waves() const { return static_cast<int>(waves_.count); }
  Range frames_of(int wave) const { return waves_[wave]; }
  Range stages_of(int segment) const {
    return {starts_[segment], starts_[segment + 1] - starts_[segment]};
  }

  /// Calls body(segment, wave) for all of both, each after the one before it in either respect.
  /// The body must not throw.
  void run(Executor& executor, FunctionRef<void(int, int)> body) const;

 private:
  int segments_ = 1;
  Blocks waves_;
  std::array<Index, most_segments + 1> starts_{};
};

}  // namespace faltung::streams
