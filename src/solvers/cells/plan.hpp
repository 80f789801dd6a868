// What the solvers on cells have in common. A task is a box of pixels and a block of columns, in
// one repeat of the layer. A solver says what a task costs, how to pack a block, and how to run a
// task.
#pragma once

#include "solvers/cells/panels.hpp"
#include "solvers/cells/patch.hpp"
#include "solvers/cells/result.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {

struct CellLimits {
  Index pixels;
  Index columns;
};

struct CellBlocking {
  Boxes boxes;
  Blocks columns;
  Index repeats = 1;
  Index column_bytes = 0;  ///< A column of the packed weights takes so much.
  Index block_bytes = 0;   ///< A block of them takes so much, in whole cache lines.
  Index matrix_bytes = 0;  ///< All of a repeat's take so much.
  Index fixed_bytes = 0;   ///< This part of the next does not shrink with the box.
  Index own_bytes = 0;     ///< A task needs so much scratch, in whole cache lines.
  bool packs = false;      ///< The weights are not prepared, so a task packs its block.
  bool by_pixels = false;  ///< A thread takes all columns of its boxes; see keeps_rows_together().
  double cycles = 0;       ///< An average task takes so long.

  /// Sets the blocks. The solver then adds its scratch, and calls estimate().
  CellBlocking(const CellLayer& layer, const Machine& machine, const Boxes& its_boxes,
               const Blocks& its_columns, Index bytes_of_column);

  /// Sets the cycles, from those of a whole task, and those of packing one column.
  void estimate(const CellLayer& layer, const Machine& machine, double whole, double packing);

  Index tasks() const { return repeats * columns.count * boxes.count(); }
  double task_cycles() const { return cycles; }
  Index scratch_bytes() const { return own_bytes + (packs ? block_bytes : 0); }

  /// Returns the scratch in a Machine's elements, as balance_tasks() counts it.
  Index scratch() const { return scratch_bytes() / Index{sizeof(Cell)}; }
};

using CellBlocker = std::function<CellBlocking(const Machine&, const CellLimits&)>;
using CellBuilder = std::function<PlanPtr(const CellBlocking&, int threads)>;

/// Shrinks the limits until a task suits the caches and the workspace, and bids with that blocking.
Bid bid_on_cells(const CellLayer& layer, const Resources& resources, CellLimits limits,
                 const CellBlocker& block, const CellBuilder& build);

class CellPlan : public Plan {
 public:
  void pack(const void* weight, void* packed) const final;
  void unpack(const void* packed, void* weight) const final;

 protected:
  struct Task {
    Box box;
    Range columns;
    Operands operands;         ///< These are the repeat's.
    Index channel;             ///< The repeat starts at this channel of the bias.
    const std::byte* weights;  ///< These are the packed weights of the columns.
    bool weights_are_cold;
    std::byte* scratch;
    const Worker& worker;
  };

  /// `form` must tell this packing from all others of the same weight.
  CellPlan(const CellLayer& layer, const KernelSet& kernels, const CellBlocking& blocking,
           int threads, const std::string& form);

  virtual void pack_block(const void* weight, Range columns, std::byte* to) const = 0;
  virtual void unpack_block(const std::byte* /*from*/, Range /*columns*/, void* /*weight*/) const {}

  void for_each_task(const Operands& operands, const Context& context,
                     FunctionRef<void(const Task&)> body) const;

  /// Returns the part of a description that tells of the tasks.
  std::string describe_tasks() const;

  CellLayer layer_;
  const KernelSet& kernels_;
  const CellSet& set_;
  CellBlocking blocking_;
};

}  // namespace faltung
