// The state of a node that draws random numbers.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace faltung::graph {

/// Each draw is a hash of its run and its position, so it does not depend on the threads. Any
/// thread may use a source.
class RandomSource {
 public:
  /// With a seed, the runs of every new source draw the same series.
  explicit RandomSource(std::optional<double> seed);

  /// Returns the key for the draws of one more run.
  std::uint64_t next_key();

 private:
  bool is_seeded_;
  std::uint64_t seed_;
  std::atomic<std::uint64_t> runs_ = 0;
};

}  // namespace faltung::graph
