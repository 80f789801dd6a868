// The model of a core by which solvers size their blocks and estimate their cycles.
#pragma once

#include <cstdint>

#include "core/solver.hpp"
#include "kernels/select.hpp"
#include "solvers/blocks.hpp"
#include "solvers/rates.hpp"

namespace faltung {

/// How a strided copy moves its elements; see kernels/copy_loops.hpp.
enum class Move : std::uint8_t { rows, spaced_rows, transposed, elements };

/// For a copy whose destination is contiguous along an axis that has stride `along` in the source.
/// `other` is the source's stride along the block's other axis.
inline Move move_for(Index along, Index other) {
  if (along == 0 || along == 1) return Move::rows;
  if (along == 2 || along == 4) return Move::spaced_rows;
  return other == 1 ? Move::transposed : Move::elements;
}

/// Beside a large term, each addition of a small one can lose 2^-24 of a float32 sum, and 1,677
/// such losses make 1e-4. So a long sum is formed in levels, each of about this many additions.
inline constexpr Index longest_chain = 640;

/// Evenly spaced pieces of an operand.
struct Runs {
  double count;
  Index length;
  Index stride;
};

/// All sizes count elements of the type of the problem's sums.
struct Machine {
  Resources resources;
  const Rates& rates;
  Index element_bytes;
  Index line;  ///< A cache line has so many elements. Like `lanes`, it is a power of two.
  Index lanes;
  Index l1;
  Index l2;
  Index l3;
  Index workspace;  ///< A call may take so much scratch.
  double passes;    ///< This is 2 if the core's units are half as wide as a vector, and else 1.

  // These are copied from the record of the micro-kernel with which the solver is asked to bid.
  Index mr;
  Index nr;
  Index max_mr;
  Index kc;
  Index mc;
  Index b_block;

  Machine(const Resources& given, const ConvProblem& problem);
  Machine(const Resources& given, const MatmulProblem& problem);

  /// Returns that record. T must be the type of the sums.
  template <class T>
  const MicroKernel<T>& micro_kernel() const {
    return entry_for<MicroKernel<T>>(*resources.kernels->micro_kernels[resources.micro_kernel],
                                     factor_type_);
  }

  /// Whether a result of this size would only push useful data out of the caches.
  bool should_stream(Index elements) const { return elements > l3 / 4 * 3; }

  /// Rounded up to whole cache lines.
  Index whole_lines(Index elements) const { return (elements + line - 1) & -line; }
  std::size_t bytes(Index elements) const {
    return static_cast<std::size_t>(whole_lines(elements)) * element_bytes;
  }

  /// Rounded up to an odd number of lines: rows of this length fall into different sets of a cache.
  Index odd_lines(Index elements) const { return whole_lines(elements) | line; }

  Index vectors(Index elements) const { return (elements + lanes - 1) >> lane_bits_; }

  /// No product of so many multiply-adds of vectors costs less.
  double peak_cycles(double multiply_adds) const {
    return multiply_adds * passes / shape_->multiply_adds_per_cycle;
  }

  double multiply_cycles(Index rows, Index columns, Index depth) const;
  double copy_cycles(Move move, Index runs, Index run_length) const;

  /// For the operands, from wherever a problem of this size leaves them.
  double read_cycles(const Runs& runs) const { return traffic(runs, read_); }
  double write_cycles(const Runs& runs) const;

  /// For scratch that comes from beyond L2, or goes there.
  double spill_cycles(Index elements) const {
    return real(elements) * real(element_bytes) * rates.far_byte;
  }

  /// For work of so many `cycles` that reads, as it goes, `elements` of weights of size `total`.
  double while_streaming(double cycles, Index elements, Index total) const;

  // A cost must not depend on the threads, but it can favour what would suit several.

  /// For work that comes in so many tasks.
  double in_tasks(double cycles, Index tasks) const;

  /// For one of a series of parts, each of which is shared out by itself.
  double as_part(double cycles) const;

  /// The factor on the cost of a plan whose workspace would leave no room for a second thread.
  double crowding(Index shared, Index scratch) const {
    return shared + 2 * scratch > workspace ? 1.6 : 1;
  }

  /// Some microseconds: for a thread's share below that, the handing over takes as long.
  static constexpr double least_shared_cycles = 12'000;

 private:
  Machine(const Resources& given, const Types& types);

  /// `footprint` is what all of them take in the caches.
  void place_operands(double footprint);
  double beyond_caches(double elements) const;
  double traffic(const Runs& runs, double rate) const;

  DType factor_type_;
  const MicroKernelShape* shape_;
  int lane_bits_ = 0;
  double read_ = 0;  ///< For an element.
  double write_ = 0;
};

/// The share of so many elements that a cache fails to hold from one use to the next.
inline double beyond(Index cache, double elements) {
  // Other data takes its part too, and no cache evicts perfectly.
  constexpr double usable = 0.6;
  return elements <= usable * real(cache) ? 0 : 1 - usable * real(cache) / elements;
}

}  // namespace faltung
