// How gemm cuts a product. A task is a block of the result. For each chunk of the sum it brings a
// block of b into the second cache, and passes the rows of a over it, a tile at a time. Tasks share
// nothing, so no thread ever waits for another.
#pragma once

#include <string>

#include "solvers/sharing.hpp"

namespace faltung {

struct GemmBlocking {
  enum class Right : std::uint8_t { in_place, packed, prepared };

  struct Limits {
    Index rows;
    Index columns;
    Index depth;
    Index products;
  };

  Right right;
  bool copies_left;  ///< Whether a is copied, a strip at a time, to make its rows contiguous.
  bool staged;       ///< Whether the block is formed in scratch, as c's rows are not contiguous.
  bool stream;
  Blocks rows;
  Blocks columns;
  Blocks depth;
  Blocks chains;    ///< Of the chunks. If there are several, each is summed from 0.
  Blocks products;  ///< Along the innermost batch axis.
  Index strip;      ///< The rows of one call of the kernel.
  Index width;      ///< The stride of a packed panel's rows.

  // The parts of a thread's scratch, in elements.
  Index right_size;
  Index left_size;
  Index staging_size;
  Index totals_size;  ///< For the sum of the chains.

  GemmBlocking(const MatmulProblem& problem, const Machine& machine, const Limits& limits);

  /// The largest blocks that suit the caches and the workspace.
  static Limits for_one_thread(const MatmulProblem& problem, const Machine& machine);

  Index scratch() const { return right_size + left_size + staging_size + totals_size; }
  Index tasks() const { return rows.count * columns.count * products.count * outer_products_; }
  double task_cycles() const { return task_cycles_; }
  double cycles() const;
  std::string describe() const;

 private:
  void estimate(const MatmulProblem& problem, const Machine& machine);

  Index outer_products_;
  double task_cycles_ = 0;
};

/// A long sum into a small result has fewer blocks than there are threads. But the sum of each
/// chunk starts from 0, so the chunks can be formed side by side, kept, and then added in their
/// order. That gives the bits of one thread.
struct SharedSums {
  Blocks runs;  ///< Of the chunks of a block; a task has one.
  Index chunk_size = 0;
  std::size_t bytes = 0;  ///< For all chunks of all blocks.
  Division division;
  double duration = any_cost;  ///< It stays so if there is one chunk, or no room.

  SharedSums() = default;
  SharedSums(const GemmBlocking& alone, const Machine& machine);
};

}  // namespace faltung
