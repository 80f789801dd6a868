// batch-lanes: for many tiny products, whose rows are too short to fill a vector. It reduces them
// to sums of element-wise products, with the vector lanes along the batch. A task copies a block of
// the factors so that each of their elements is one run over the batch.
#include <array>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {
namespace {

/// No side of a product is longer than this. Beyond it, the other solvers fill their vectors.
constexpr Index longest_side = 8;

const BatchAxis& inner_axis(const MatmulProblem& p) { return p.batch[p.batch_rank - 1]; }

/// Returns the number of elements in the three matrices of one product.
Index elements_of(const MatmulProblem& p) { return p.m * p.k + p.k * p.n + p.m * p.n; }

struct LaneBlocking {
  struct Limits {
    Index products;
  };

  Blocks products;  ///< These divide the innermost batch axis.
  Index outer;      ///< The other batch axes have so many positions.
  Index run;        ///< The runs of successive elements lie so far apart in scratch.
  Index size;
  double cycles_each;

  LaneBlocking(const MatmulProblem& p, const Machine& machine, const Limits& most)
      : products(inner_axis(p).size, most.products, machine.line),
        outer(p.batch_size() / products.total),
        run(machine.odd_lines(products.size)),
        size(elements_of(p) * run) {
    const BatchAxis& inner = inner_axis(p);
    const auto copying = [&](Index elements, Index stride) {
      const Move move = move_for(stride, stride == elements ? 1 : stride);
      return machine.copy_cycles(move, elements, products.size) +
             machine.read_cycles({real(products.size), elements, elements});
    };
    cycles_each =
        machine.rates.task + copying(p.m * p.k, inner.a) + copying(p.k * p.n, inner.b) +
        copying(p.m * p.n, inner.c) +
        machine.rates.direct_groups * real(p.n) * machine.multiply_cycles(p.m, products.size, p.k);
  }

  /// The copies of a block stay in L1, if that leaves them some cache lines each.
  static Limits for_one_thread(const MatmulProblem& p, const Machine& machine) {
    const Index room = std::min(machine.l1 / 2, machine.workspace / 2) / elements_of(p);
    return {std::min(inner_axis(p).size, std::max(room, machine.line))};
  }

  Index tasks() const { return products.count * outer; }
  Index scratch() const { return size; }
  double task_cycles() const { return cycles_each; }
  double cycles() const { return cycles_each * products.fractional_count() * real(outer); }
};

template <class T>
class BatchLanesPlan final : public Plan {
 public:
  BatchLanesPlan(const MatmulProblem& problem, const LaneBlocking& alone, const Machine& machine)
      : p_(problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, p_.types)),
        micro_(machine.micro_kernel<T>()),
        blocks_(alone) {
    using Limits = LaneBlocking::Limits;
    const ThreadTeam team(machine.resources, alone.cycles());
    blocks_ =
        balance_tasks(alone, LaneBlocking::for_one_thread(p_, machine), {&Limits::products}, team,
                      machine, [&](const Limits& most) { return LaneBlocking(p_, machine, most); });
    division_ = team.divide(blocks_.tasks(), machine.bytes(blocks_.scratch()));
    summary_.threads = division_.threads;
    summary_.workspace_bytes = division_.threads * division_.scratch_bytes;
    for (Index at = 0; at < longest_side; ++at) {
      row_offsets_[at] = static_cast<Offset>(at * p_.k * blocks_.run);
      term_offsets_[at] = static_cast<Offset>(at * blocks_.run);
    }
  }

  std::string describe() const override {
    return concat(counted(division_.tasks, "task"), " of ",
                  counted(blocks_.products.size, "product"));
  }

  void run(const Operands& operands, const Context& context) const override {
    const OutputStage<T> stage(kernels_, p_.epilogue, operands);
    const BatchAxis& inner = inner_axis(p_);
    const Index run = blocks_.run;
    parallel_for(context, division_, [&](Index task, const Worker& worker) {
      const auto [first, count] = blocks_.products.take(task);
      Matrices at(operands, p_.types);
      at.advance(p_, task, p_.batch_rank - 1);
      at.advance(inner, first);
      T* const a = reinterpret_cast<T*>(worker.scratch);
      T* const b = a + p_.m * p_.k * run;
      T* const c = b + p_.k * p_.n * run;
      copy(kernels_, at.a, a,
           {{p_.m, p_.a.row, p_.k * run}, {p_.k, p_.a.column, run}, {count, inner.a, 1}});
      copy(kernels_, at.b, b,
           {{p_.k, p_.b.row, p_.n * run}, {p_.n, p_.b.column, run}, {count, inner.b, 1}});

      // Each repetition forms one column of all the results.
      Product<T> product;
      product.rows = p_.m;
      product.columns = count;
      product.depth = p_.k;
      product.a = {.data = a,
                   .rows = row_offsets_.data(),
                   .depths = term_offsets_.data(),
                   .by_column = true};
      product.b = {b, p_.n * run, micro_.shape.nr};
      product.c = {c, p_.n * run};
      product.post_ops.activation = p_.epilogue.activation;
      product.repeat = {.size = p_.n, .b = run, .c = run};
      micro_.multiply(product);
      stage.store(c, at.c,
                  {{p_.m, p_.n * run, p_.c.row}, {p_.n, run, p_.c.column}, {count, 1, inner.c}});
    });
  }

 private:
  MatmulProblem p_;
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;
  LaneBlocking blocks_;
  Division division_;
  std::array<Offset, longest_side> row_offsets_{};
  std::array<Offset, longest_side> term_offsets_{};
};

}  // namespace

Offer offer_batch_lanes(const MatmulProblem& p, const BidRequest& request) {
  if (p.batch_rank == 0 || p.k == 0 || std::max({p.m, p.k, p.n}) > longest_side)
    return Refusal{concat("needs a batch of products whose sides are from 1 to ", longest_side)};
  if (p.epilogue.bias != BiasKind::none || p.epilogue.residual)
    return Refusal{"can add neither a bias nor a residual"};
  const Machine machine(request.resources, p);
  const LaneBlocking alone(p, machine, LaneBlocking::for_one_thread(p, machine));
  return Bid{alone.cycles(), machine.bytes(alone.scratch()),
             builder<BatchLanesPlan>(p, alone, machine)};
}

}  // namespace faltung
