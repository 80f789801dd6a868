// How gemm cuts C = A B into blocks, where A is m x k and B is k x n.
//
//     for each task: a block of C's rows and columns       the threads share out these
//       for each chunk of at most kc terms
//         pack the chunk's block of B                      it stays in L2
//         for each strip of rows
//           pack the strip of A, if that pays
//           for each tile's rows                           the micro-kernel runs these two loops;
//             for each panel of B: form one tile           the rows stay in L1
//       store the block, if it was formed in scratch
//
// Tasks share nothing, so no thread ever waits for another.
#pragma once

#include <string>

#include "solvers/thread_team.hpp"

namespace faltung {

struct GemmBlocking {
  /// Where the micro-kernel reads B: in the caller's array, in the task's scratch, or in the copy
  /// that a layer has packed ahead.
  enum class BSource : std::uint8_t { in_place, packed, prepared };

  /// Upper bounds on the blocks, which the constructor rounds to whole tiles.
  struct Limits {
    Index rows;
    Index columns;
    Index depth;
    Index products;  ///< These lie along the innermost batch axis.
  };

  BSource b_source;
  bool packs_a;
  bool staged;  ///< A block is formed in scratch, and is then stored.
  bool stream;  ///< C is written with non-temporal stores.
  Blocks rows;
  Blocks columns;
  Blocks depth;  ///< Its blocks are the chunks.

  /// A chain is a run of chunks. A very long sum has several, each of which starts from 0, so that
  /// the rounding errors stay small.
  Blocks chains;

  Blocks products;    ///< A task may take several small products along the innermost batch axis.
  Index strip_rows;   ///< One call of the micro-kernel takes so many rows.
  Index panel_width;  ///< It is nr, or less if B is narrower than that.

  // The parts of a thread's scratch, in this order, have so many elements.
  Index b_size;
  Index a_size;
  Index staging_size;
  Index totals_size;  ///< The chains are added up here.

  GemmBlocking(const MatmulProblem& problem, const Machine& machine, const Limits& limits);

  /// Returns the largest blocks that suit the caches and the workspace.
  static Limits for_one_thread(const MatmulProblem& problem, const Machine& machine);

  Index scratch() const { return b_size + a_size + staging_size + totals_size; }
  Index tasks() const { return rows.count * columns.count * products.count * outer_products_; }
  double task_cycles() const { return task_cycles_; }
  double cycles() const;
  std::string describe() const;

 private:
  void estimate(const MatmulProblem& problem, const Machine& machine);

  Index outer_products_;  ///< This is the size of all batch axes but the innermost.
  double task_cycles_ = 0;
};

/// A long sum into a small result has fewer blocks than there are threads. But the sum of each
/// chunk starts from 0, so the chunks can be formed side by side, kept, and then added in their
/// order. That gives the bits of one thread.
struct SharedSums {
  Blocks runs;            ///< A task forms one run of the chunks of one block.
  Index chunk_size = 0;   ///< The sums of one chunk take so many elements.
  std::size_t bytes = 0;  ///< The sums of all chunks of all blocks take so many bytes.
  Division division;
  double duration = any_cost;  ///< It stays infinite if there is only one chunk, or no room.

  SharedSums() = default;
  SharedSums(const GemmBlocking& alone, const Machine& machine);
};

}  // namespace faltung
