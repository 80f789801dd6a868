// What the solvers of the gather and depthwise kernels share: the limits of those kernels, and a
// model of a launch's duration that ranks their tilings.
#pragma once

#include <optional>

#include "core/solver.hpp"
#include "cuda/solvers/cost.hpp"

namespace faltung::cuda {

/// Returns a refusal if neither kernel can take the problem.
std::optional<Refusal> refusal_of_tiled(const ConvProblem& problem);

/// The work of one launch. The counts for a block were taken from the kernel's machine code.
struct LaunchProfile {
  Index blocks = 0;
  int most_resident = 1;  ///< A multiprocessor has the registers for so many blocks.
  std::size_t shared_bytes = 0;
  /// A block's busiest warp issues so many instructions. An average would not do: a block has one
  /// warp for each scheduler, and the same warp may be idle in all blocks.
  double instructions = 0;
  /// An instruction takes so many cycles if no other warp fills the gaps.
  double cycles_alone = 2;
  double wavefronts = 0;    ///< A block keeps shared memory and L1 busy for so many cycles.
  double waits = 1;         ///< A block waits for global memory so many times in a row.
  double bytes = 0;         ///< The whole launch must move so many bytes.
  double wasted_bytes = 0;  ///< It moves so many more, in partly used 32-byte sectors.
};

/// The estimated time of a launch, in nanoseconds. The default is infinite.
class Duration {
 public:
  Duration() = default;
  Duration(const Gpu& gpu, const LaunchProfile& profile);

  bool is_known() const { return total_ != any_cost; }

  /// Compares two tilings of a kernel, with all of their losses.
  bool beats(const Duration& other) const { return total_ < other.total_; }

  /// Returns the cost to bid. It leaves out the losses from imperfect overlap and partial sectors,
  /// because kernel_cost() does not charge other solvers for them.
  double cost() const;

 private:
  double bound_ = any_cost;
  double total_ = any_cost;
};

/// Returns the extra traffic from moving data in contiguous runs of so many bytes, as a fraction.
double sector_waste(double run_bytes);

}  // namespace faltung::cuda
