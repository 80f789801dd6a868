// How the solvers of a packed kernel cut C = A B into blocks, where A is m x k and B is k x n.
//
//     for each slab of B: some chunks of some columns      it stays in L3
//       pack its panels                                    the threads share out these
//       for each task: a block of C's rows and columns     and then these
//         for each chunk of at most kc terms
//           pack the strip of A                            it stays in L2
//           for each panel of B                            it stays in L1
//             for each tile's rows: form one tile          the kernel runs this loop
//         store the block, if it was formed in scratch
//
// All threads thus read one packed copy of B. If a layer has packed B ahead, all of it is one slab.
// So it is if A has only one strip: each panel is then packed by the task that needs it.
#pragma once

#include <optional>
#include <string>

#include "kernels/packed_kernel.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {

/// Returns why no packed kernel can form a product with this output stage and accuracy, if so.
std::optional<Refusal> refuse_packed(const MatmulProblem& problem, Summation sums,
                                     const Machine& machine);

struct PackedBlocking {
  enum class BSource : std::uint8_t { prepared, shared, by_task };

  /// Upper bounds on a task's block, which the constructor rounds to whole tiles.
  struct Limits {
    Index rows;
    Index columns;
  };

  /// What a solver's way of reading its factors adds to that of a plain matrix.
  struct Extras {
    double a_passes = 0;    ///< A is read so many more times before it is packed,
    double b_passes = 0;    ///< and so is B.
    double c_passes = 0;    ///< C is updated so many more times.
    double a_cycles = 0;    ///< Each element of A takes so many more cycles.
    bool copies_a = false;  ///< A's rows are copied before they are packed, whatever their strides.
    bool spare = false;     ///< The factors need room for `packed_together` rows or columns.
  };

  /// A task packs so many columns of a shared slab. Their rows are read in long runs, and their
  /// panels are still in L2 when they are finished.
  static constexpr Index packed_together = 128;

  /// So many rows of A are copied at once, if they cannot be packed from where they lie. They are
  /// whole tiles, and whole cache lines of a matrix that is stored by columns.
  static constexpr Index copied_together = 48;

  Summation sums;
  Extras extras;
  PackedKernelShape kernel;
  Limits limits;
  BSource b_source;
  bool staged;   ///< A block is formed in scratch, and is then stored.
  Blocks depth;  ///< Its blocks are the chunks.
  Blocks slab_chunks;
  Blocks slab_columns;
  Blocks rows;
  Blocks columns;  ///< These divide the columns of one slab.

  // All sizes count elements.
  Index row_stride;  ///< The copied rows of A lie so far apart.
  Index panel_size;
  Index slab_size = 0;  ///< It is 0 unless B is shared.

  // The parts of a thread's scratch, in this order.
  Index strip_size;
  Index notes_size;
  Index copy_size;
  Index own_panel_size;
  Index staging_size;
  Index subtotals_size;  ///< If it is not 0, all chunks of a slab but the last are added up here.
  Index spare_size;

  PackedBlocking(const MatmulProblem& problem, Summation kind, const Extras& added,
                 const Machine& machine, const Limits& most);

  /// Returns the blocks that suit the caches, on one thread.
  static PackedBlocking for_one_thread(const MatmulProblem& problem, Summation kind,
                                       const Extras& added, const Machine& machine);

  /// Returns a lower bound on the cycles of any blocking, which lets a hopeless bid skip its
  /// search.
  static double least_cycles(const MatmulProblem& problem, Summation kind, const Machine& machine);

  /// Returns the workspace that one thread needs.
  std::size_t workspace_bytes(const Machine& machine) const {
    return machine.bytes(slab_size) + machine.bytes(scratch());
  }

  Index scratch() const {
    return strip_size + notes_size + copy_size + own_panel_size + staging_size + subtotals_size +
           spare_size;
  }

  /// Returns the number of tasks that the threads share at once.
  Index tasks() const { return rows.count * columns.count * products_together; }
  double task_cycles() const { return task_cycles_; }
  double cycles() const { return cycles_; }
  std::string describe() const;

  /// The tasks of so many products of a batch run together. It is 1 if B is shared.
  Index products_together;

 private:
  void cut_slabs(const MatmulProblem& problem, const Machine& machine);
  void estimate(const MatmulProblem& problem, const Machine& machine);

  double task_cycles_ = 0;
  double cycles_ = 0;
};

}  // namespace faltung
