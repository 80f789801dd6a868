// The model of a core by which solvers size their blocks and estimate their cycles. Its constants
// are in rates.hpp.
#pragma once

#include <cstdint>

#include "core/solver.hpp"
#include "kernels/select.hpp"
#include "solvers/blocks.hpp"
#include "solvers/rates.hpp"

namespace faltung {

/// How a strided copy moves its elements: as contiguous rows, as rows of every second or fourth
/// element, as transposed squares of vectors, or one by one. See kernels/copy_loops.hpp.
enum class Move : std::uint8_t { rows, spaced_rows, transposed, elements };

/// Returns how a block is copied whose destination is contiguous along an axis that has the stride
/// `along` in the source. `other` is the source's stride along the block's other axis.
inline Move move_for(Index along, Index other) {
  if (along == 0 || along == 1) return Move::rows;
  if (along == 2 || along == 4) return Move::spaced_rows;
  return other == 1 ? Move::transposed : Move::elements;
}

/// Beside a large term, each addition of a small one can lose 2^-24 of a float32 sum, and 1,677
/// such losses make 1e-4. So a long sum is formed in levels, each of about this many additions.
inline constexpr Index longest_chain = 640;

/// A part of an operand, as `count` contiguous runs of `length` elements that start `stride` apart.
struct Runs {
  double count;
  Index length;
  Index stride;
};

/// Returns the runs of a block of a matrix.
inline Runs runs_of(Index height, Index width, MatrixStrides strides) {
  return strides.row == 1 && strides.column != 1 ? Runs{real(width), height, strides.column}
                                                 : Runs{real(height), width, strides.row};
}

/// One core, as one problem sees it. All sizes count elements of the type of the problem's sums.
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
  double passes;    ///< It is 2 if the core executes a vector in two halves, and else 1.

  // These are copied from the record of the micro-kernel with which the solver is asked to bid; see
  // kernels/micro_kernel.hpp.
  Index mr;
  Index nr;
  Index max_mr;
  Index kc;
  Index mc;
  Index b_block;

  Machine(const Resources& given, const ConvProblem& problem);
  Machine(const Resources& given, const MatmulProblem& problem);

  /// Returns the record of the micro-kernel for this bid. T must be the type of the sums.
  template <class T>
  const MicroKernel<T>& micro_kernel() const {
    return entry_for<MicroKernel<T>>(*resources.kernels->micro_kernels[resources.micro_kernel],
                                     factor_type_);
  }

  const PackedKernelShape& packed_shape(Summation sums) const;

  /// Returns the time of a term in the paired kernel, as a share of its time in a plain one.
  double paired_step() const;

  /// Returns whether a result of this size should be written with non-temporal stores, because it
  /// would only push useful data out of the caches.
  bool should_stream(Index elements) const { return elements > l3 / 4 * 3; }

  /// Rounds a number of elements up to whole cache lines.
  Index whole_lines(Index elements) const { return (elements + line - 1) & -line; }

  /// Returns the bytes that so many elements take, in whole cache lines.
  std::size_t bytes(Index elements) const {
    return static_cast<std::size_t>(whole_lines(elements)) * element_bytes;
  }

  /// Rounds a number of elements up to an odd number of cache lines. Rows of such a length fall
  /// into different sets of a cache.
  Index odd_lines(Index elements) const { return whole_lines(elements) | line; }

  Index vectors(Index elements) const { return (elements + lanes - 1) >> lane_bits_; }

  /// Returns the cycles of so many multiply-adds of vectors at the micro-kernel's peak rate.
  double peak_cycles(double multiply_adds) const {
    return multiply_adds * passes / shape_->multiply_adds_per_cycle;
  }

  /// Returns the cycles of one call of the micro-kernel, if its operands are in cache. If B is read
  /// `in_place`, its panels lie side by side, and a tile of few rows can take several.
  double multiply_cycles(Index rows, Index columns, Index depth, bool in_place = false) const;

  /// Returns the cycles of one multiply-add of vectors in a whole tile, with its share of the
  /// loads.
  double step_cycles() const;

  /// Returns the cycles of one strided copy, if its operands are in cache.
  double copy_cycles(Move move, Index runs, Index run_length) const;

  /// These return the cycles to fetch or write back a part of the caller's arrays. They depend on
  /// the level of the caches that can hold all operands of the problem.
  double read_cycles(const Runs& runs) const { return traffic(runs, read_rate_); }
  double write_cycles(const Runs& runs) const;

  /// Returns the cycles to move scratch that does not stay in L2.
  double spill_cycles(Index elements) const {
    return real(elements) * real(element_bytes) * rates.far_byte;
  }

  /// The roofline: returns the time of `cycles` of arithmetic that reads `elements` of the weights
  /// as it goes. All weights have `total` elements, which decides where they come from. Only
  /// the first of a weight's `readers` finds it cold.
  double roofline_cycles(double cycles, Index elements, Index total, Index readers = 1) const;

  /// Returns the cycles that each call must save, for a layer to keep so many more elements.
  double keeping_cycles(double elements) const {
    return peak_cycles(resources.network.kept_byte_price * elements * real(element_bytes) /
                       real(lanes));
  }

  // A cost must not depend on the threads, but it can favour what would suit several.

  /// Returns the cost of work that comes in so many tasks. Few long tasks cost a little more.
  double cost_in_tasks(double cycles, Index tasks) const;

  /// Returns the cost of one of several parts that run in turn, each shared among the threads by
  /// itself. That adds a charge for the start and the end of each, which the threads cannot share.
  double cost_as_part(double cycles) const;

  /// Returns the factor on the cost of a plan that holds `shared` elements, and `scratch` for each
  /// thread. It is above 1 if the workspace would leave no room for a second thread.
  double crowding(Index shared, Index scratch) const {
    constexpr double lost_speedup = 1.6;  // This is about what a second thread would gain.
    return shared + 2 * scratch > workspace ? lost_speedup : 1;
  }

  /// A thread is worth waking only for so many cycles, which are a few microseconds. Handing over
  /// less work takes as long as doing it.
  static constexpr double least_shared_cycles = 12'000;

 private:
  Machine(const Resources& given, const Types& types);

  /// Sets the rates of reading and writing, for operands that take `footprint` elements of cache.
  void place_operands(double footprint);

  /// Returns the share of so many elements that comes from main memory.
  double beyond_caches(double elements) const;

  double traffic(const Runs& runs, double rate) const;

  DType factor_type_;
  const MicroKernelShape* shape_;
  int lane_bits_ = 0;
  double read_rate_ = 0;  ///< Both rates are in cycles for one element.
  double write_rate_ = 0;
};

/// Returns the share of so many elements that a cache fails to hold from one use to the next.
inline double miss_share(Index cache, double elements) {
  // Other data takes its part too, and no cache evicts perfectly.
  constexpr double usable = 0.6;
  return elements <= usable * real(cache) ? 0 : 1 - usable * real(cache) / elements;
}

}  // namespace faltung
