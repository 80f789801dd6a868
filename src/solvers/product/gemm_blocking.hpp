// How gemm cuts a product. A task is a block of the result. For each chunk of the sum it brings a
// block of b into the second cache, and passes the rows of a over it, a tile at a time. Tasks share
// nothing, so no thread ever waits for another.
#pragma once

#include <string>

#include "solvers/blocks.hpp"
#include "solvers/machine.hpp"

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
  Blocks products;  ///< Along the innermost batch axis.
  Index strip;      ///< The rows of one call of the kernel.
  Index width;      ///< The stride of a packed panel's rows.

  // The parts of a thread's scratch, in elements.
  Index right_size;
  Index left_size;
  Index staging_size;

  GemmBlocking(const MatmulProblem& problem, const Machine& machine, const Limits& limits);

  /// The largest blocks that suit the caches and the workspace.
  static Limits for_one_thread(const MatmulProblem& problem, const Machine& machine);

  Index scratch() const { return right_size + left_size + staging_size; }
  Index tasks() const { return rows.count * columns.count * products.count * outer_products_; }
  double task_cycles() const { return task_cycles_; }
  double cycles() const;
  std::string describe() const;

 private:
  void estimate(const MatmulProblem& problem, const Machine& machine);

  Index outer_products_;
  double task_cycles_ = 0;
};

}  // namespace faltung
