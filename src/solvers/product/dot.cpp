// dot: it reduces a product to dot products of A's rows with B's columns, which must both be
// contiguous along the sum. It packs nothing, so it wins when one factor has so few rows that the
// other is hardly reused. The solver transposes the product if need be, so that A is the smaller.
#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {
namespace {

struct DotLimits {
  Index rows;
  Index columns;
};

/// A task is a block of the result. Its rows of A stay in the caches while B's columns pass by.
struct DotBlocking {
  static constexpr Index tile = 4;  ///< Blocks are cut at multiples of so many rows and columns.

  Blocks rows;
  Blocks columns;
  Blocks depth;  ///< Its blocks are the chunks of the sum.

  /// A chain is a run of chunks. Each chain but the first is summed from 0 and then added to the
  /// totals, so that the rounding errors stay small.
  Blocks chains;

  Index products;  ///< This is the size of the whole batch.
  double cycles_each;

  DotBlocking(const MatmulProblem& p, const Machine& machine, const DotLimits& limits)
      : rows(p.m, limits.rows, tile),
        columns(p.n, limits.columns, tile),
        depth(p.k, machine.kc * machine.lanes / 2, machine.lanes),
        chains(depth.count, longest_chain),
        products(p.batch_size()) {
    const Rates& rates = machine.rates;
    const double sums = real(std::max<Index>(rows.size, 2) * round_up(columns.size, tile));
    // A tile of dot products loads more than the micro-kernel's does, so it is never faster.
    const double per_vector = std::max(machine.passes * rates.dot_vector, machine.step_cycles());
    const double chunk = sums * (real(machine.vectors(depth.size)) * per_vector + rates.dot_lanes);
    cycles_each =
        chunk * depth.fractional_count() + rates.task +
        machine.copy_cycles(move_for(p.c.column == 1 ? 1 : columns.size, 1), rows.size,
                            columns.size) +
        machine.write_cycles({real(rows.size), columns.size, p.c.row}) +
        rates.dot_traffic * machine.read_cycles({real(rows.size + columns.size), p.k, p.k});
  }

  static DotLimits for_one_thread(const MatmulProblem& p, const Machine& machine) {
    // More rows would reuse each column of B more often, but crowd the caches.
    constexpr Index most_block_rows = 16;
    const Index rows = std::min(p.m, most_block_rows);
    const Index room = std::min(machine.l1 / 4, machine.workspace);
    return {rows, std::min(p.n, std::max<Index>(1, room / rows))};
  }

  Index tasks() const { return rows.count * columns.count * products; }
  Index scratch() const { return (chains.count > 1 ? 2 : 1) * rows.size * columns.size; }
  double task_cycles() const { return cycles_each; }
  double cycles() const {
    return cycles_each * rows.fractional_count() * columns.fractional_count() * real(products);
  }
};

template <class T>
class DotPlan final : public Plan {
 public:
  DotPlan(const MatmulProblem& problem, bool exchanged, const DotBlocking& alone,
          const Machine& machine)
      : exchanged_(exchanged),
        p_(problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, p_.types)),
        blocks_(alone) {
    const ThreadTeam team(machine.resources, alone.cycles());
    blocks_ = balance_tasks(alone, DotBlocking::for_one_thread(p_, machine),
                            {&DotLimits::columns, &DotLimits::rows}, team, machine,
                            [&](const DotLimits& most) { return DotBlocking(p_, machine, most); });
    division_ = team.divide(blocks_.tasks(), machine.bytes(blocks_.scratch()));
    summary_.threads = division_.threads;
    summary_.workspace_bytes = division_.threads * division_.scratch_bytes;
  }

  std::string describe() const override {
    return concat(counted(division_.tasks, "task"), " of ", blocks_.rows.size, " by ",
                  blocks_.columns.size, " dot products");
  }

  void run(const Operands& operands, const Context& context) const override {
    parallel_for(context, division_, [&](Index task, const Worker& worker) {
      const Range rows = blocks_.rows.take(task);
      const Range columns = blocks_.columns.take(task);
      Matrices at(operands, p_.types, exchanged_);
      at.advance(p_, task, p_.batch_rank);
      at.advance_to(p_, rows.first, columns.first);
      run_block(operands, at, rows.size, columns.size, worker);
    });
  }

 private:
  void run_block(const Operands& operands, const Matrices& at, Index rows, Index columns,
                 const Worker& worker) const {
    const Rows<T> sums = {reinterpret_cast<T*>(worker.scratch), columns};
    // The sums start from the residual, unless they are to be scaled.
    if (p_.epilogue.residual && !p_.epilogue.scales) {
      copy(kernels_, at.residual, sums.data,
           {{rows, p_.residual.row, columns}, {columns, p_.residual.column, 1}});
    } else {
      fill(kernels_, T{0}, sums.data, rows * columns);
    }
    constexpr Index chunks_per_poll = 8;  // Asking whether the call was cancelled is not free.
    const auto add_chain = [&](Range chunks, T* to) {
      for (Index chunk = chunks.first; chunk < chunks.end(); ++chunk) {
        if (chunk % chunks_per_poll == chunks_per_poll - 1 && worker.cancelled()) return;
        const Range terms = blocks_.depth[chunk];
        kernels_.add_dots({rows,
                           columns,
                           terms.size,
                           {(at.a + terms.first).data, p_.a.row},
                           {(at.b + terms.first).data, p_.b.column},
                           {to, columns}});
      }
    };
    add_chain(blocks_.chains[0], sums.data);
    for (Index chain = 1; chain < blocks_.chains.count; ++chain) {
      T* const chain_sums = sums.data + rows * columns;
      fill(kernels_, T{0}, chain_sums, rows * columns);
      add_chain(blocks_.chains[chain], chain_sums);
      add(kernels_, chain_sums, sums.data, {{rows * columns, 1, 1}});
    }
    const OutputStage<T> stage(kernels_, p_.epilogue, operands);
    finish_block(kernels_, stage, stage.post_ops(at.channel, p_.bias), p_, at.residual, sums, rows,
                 columns);
    stage.store(sums.data, at.c, {{rows, columns, p_.c.row}, {columns, 1, p_.c.column}});
  }

  bool exchanged_;
  MatmulProblem p_;
  const Kernels<T>& kernels_;
  DotBlocking blocks_;
  Division division_;
};

}  // namespace

Offer offer_dot(const MatmulProblem& problem, const BidRequest& request) {
  if (problem.a.column != 1 || problem.b.row != 1) {
    return Refusal{"needs both factors contiguous along the sum"};
  }
  const bool exchanged = problem.m > problem.n;
  const MatmulProblem p = exchanged ? transposed(problem) : problem;
  const Machine machine(request.resources, p);
  const DotBlocking alone(p, machine, DotBlocking::for_one_thread(p, machine));
  return Bid{alone.cycles(), machine.bytes(alone.scratch()),
             builder<DotPlan>(p, exchanged, alone, machine)};
}

}  // namespace faltung
