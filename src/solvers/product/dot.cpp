// dot: for factors that are both contiguous along the sum. It packs nothing, so it wins when one
// factor has so few rows that the other is hardly reused.
#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/blocks.hpp"
#include "solvers/machine.hpp"
#include "solvers/offers.hpp"
#include "solvers/operands.hpp"

namespace faltung {
namespace {

struct Limits {
  Index rows;
  Index columns;
};

/// A task is a block of the result. Its rows of a stay in the caches while those of b pass by.
struct DotBlocking {
  static constexpr Index tile = 4;

  Blocks rows;
  Blocks columns;
  Blocks depth;
  Index products;
  double cycles_each;

  DotBlocking(const MatmulProblem& p, const Machine& machine, const Limits& limits)
      : rows(p.m, limits.rows, tile),
        columns(p.n, limits.columns, tile),
        depth(p.k, machine.depth() * machine.lanes / 2, machine.lanes),
        products(p.batch_size()) {
    // A tile has few sums for its loads, most of which are not aligned.
    constexpr double cycles_per_vector = 0.7;
    constexpr double cycles_to_add_lanes = 3;
    const double sums = real(std::max<Index>(rows.size, 2) * round_up(columns.size, tile));
    const double chunk = sums * (real(ceil_div(depth.size, machine.lanes)) * cycles_per_vector +
                                 cycles_to_add_lanes);
    cycles_each = chunk * depth.share() + machine.multiply_cycles(rows.size, columns.size, 0) +
                  machine.fetch_cycles(p.k * (rows.size + columns.size)) / 2 + task_overhead;
  }

  Index tasks() const { return rows.count * columns.count * products; }
  double task_cycles() const { return cycles_each; }
};

template <class T>
class DotPlan final : public Plan {
 public:
  DotPlan(const MatmulProblem& problem, const Machine& machine, const Resources& resources)
      : exchanged_(problem.m > problem.n),
        p_(exchanged_ ? transposed(problem) : problem),
        kernels_(kernels_for<T>(*resources.kernels, p_.dtype)),
        blocks_(p_, machine, limits(machine)) {
    const auto scratch = [&] { return machine.bytes(blocks_.rows.size * blocks_.columns.size); };
    summary_.cost = blocks_.task_cycles() * blocks_.rows.share() * blocks_.columns.share() *
                    real(blocks_.products);
    const int threads = useful_threads(resources, summary_.cost, scratch());
    blocks_ = share_out(limits(machine), {&Limits::columns, &Limits::rows}, threads,
                        [&](const Limits& most) { return DotBlocking(p_, machine, most); });
    division_ = {blocks_.tasks(), static_cast<int>(std::min<Index>(threads, blocks_.tasks())),
                 scratch()};
    summary_.threads = division_.threads;
    summary_.workspace_bytes = division_.threads * division_.scratch_bytes;
    summary_.details = concat(division_.tasks, " tasks of ", blocks_.rows.size, " by ",
                              blocks_.columns.size, " dot products");
  }

  void run(const Operands& operands, const Context& context) const override {
    parallel_for(context, division_, [&](Index task, const Worker& worker) {
      const Range rows = blocks_.rows.take(task);
      const Range columns = blocks_.columns.take(task);
      Matrices<T> at(operands, p_.dtype, exchanged_);
      at.advance(p_, task, p_.batch_rank);
      at.advance_to(p_, rows.first, columns.first);
      run_block(at, rows.size, columns.size, worker);
    });
  }

 private:
  Limits limits(const Machine& machine) const {
    const Index rows = std::min<Index>(p_.m, 16);
    const Index room = std::min(machine.l1 / 4, machine.workspace);
    return {rows, std::min(p_.n, std::max<Index>(1, room / rows))};
  }

  void run_block(const Matrices<T>& at, Index rows, Index columns, const Worker& worker) const {
    const Rows<T> sums = {reinterpret_cast<T*>(worker.scratch), columns};
    if (p_.epilogue.residual) {
      copy(kernels_, at.residual, sums.data,
           {{rows, p_.residual.row, columns}, {columns, p_.residual.column, 1}});
    } else {
      fill(kernels_, T{0}, sums.data, rows * columns);
    }
    for (Index chunk = 0; chunk < blocks_.depth.count; ++chunk) {
      if (chunk % 8 == 7 && worker.cancelled()) return;
      const Range terms = blocks_.depth[chunk];
      kernels_.add_dots({rows,
                         columns,
                         terms.size,
                         {(at.a + terms.first).data, p_.a.row},
                         {(at.b + terms.first).data, p_.b.column},
                         sums});
    }
    if (at.bias != nullptr || p_.epilogue.activation.kind != Activation::none) {
      Product<T> steps;  // A product without terms is just its epilogue.
      steps.rows = rows;
      steps.columns = columns;
      steps.bias = at.bias;
      steps.bias_strides = p_.bias;
      steps.addend = {sums.data, columns};
      steps.activation = p_.epilogue.activation;
      steps.c = sums;
      kernels_.multiply(steps);
    }
    copy(kernels_, sums.data, at.c, {{rows, columns, p_.c.row}, {columns, 1, p_.c.column}});
  }

  bool exchanged_;
  MatmulProblem p_;
  const Kernels<T>& kernels_;
  DotBlocking blocks_;
  Division division_;
};

}  // namespace

Offer offer_dot(const MatmulProblem& problem, const Resources& resources, const PartPlanner&) {
  if (problem.a.column != 1 || problem.b.row != 1) {
    return Refusal{"needs both factors contiguous along the sum"};
  }
  return make_plan<DotPlan>(problem.dtype, problem, Machine(resources, problem.dtype), resources);
}

}  // namespace faltung
