// What the solvers of the tiled kernels share: their limits, and a model of a launch.
#pragma once

#include <optional>

#include "core/solver.hpp"
#include "cuda/solvers/cost.hpp"

namespace faltung::cuda {

/// Why none of these kernels can take the problem, if so.
std::optional<Refusal> refusal_of_tiled(const ConvProblem& problem);

/// A launch, with what one block does counted from the kernel's machine code.
struct Load {
  Index blocks = 0;
  int most_resident = 1;  ///< Blocks that a multiprocessor has the registers for.
  std::size_t shared_bytes = 0;
  /// Of the busiest warp. A block has one for each scheduler, and the same may be idle in all
  /// blocks.
  double instructions = 0;
  double lone_turns = 2;    ///< What one of them takes if no other warp fills the gaps.
  double wavefronts = 0;    ///< Turns of the shared memory and L1.
  double waits = 1;         ///< For global memory, one after another.
  double bytes = 0;         ///< That the whole launch must move,
  double wasted_bytes = 0;  ///< and that it moves besides, in partial sectors.
};

/// How long a launch takes, in nanoseconds. By default, for ever.
class Duration {
 public:
  Duration() = default;
  Duration(const Gpu& gpu, const Load& load);

  bool is_known() const { return total_ != any_cost; }

  /// Ranks the tilings of a kernel.
  bool beats(const Duration& other) const { return total_ < other.total_; }

  /// On the scale of kernel_cost, which has no losses from overlap or sectors for anybody.
  double cost() const;

 private:
  double bound_ = any_cost;
  double total_ = any_cost;
};

/// What moving runs of so many bytes wastes, as a share of them.
double sector_waste(double run_bytes);

/// In units of `unit`.
inline Index count_of(Index size, Index unit) { return (size + unit - 1) / unit; }

}  // namespace faltung::cuda
