// depthwise-planes, for a weight gradient: a task takes a block of planes through all images, band
// by band. Each tap has a vector of sums, whose lanes are added up at the end.
#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/planes/blocking.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {
namespace {

/// A long sum is formed in three levels: the rows of a band, a chain of bands, and all chains. Each
/// has at most so many additions, so that together they stay within twice longest_chain.
constexpr Index longest_level = 2 * longest_chain / 3;

struct PlaneGradientBlocking : PlaneBlocking {
  Blocks chains;    ///< These divide the bands of all images.
  Index sums_size;  ///< The sums of a chain have this size, and so have the totals.
  double cycles_each;

  PlaneGradientBlocking(const ConvProblem& p, const Machine& machine, const Limits& most)
      : PlaneBlocking(p, machine, most),
        chains(images * rows.count, longest_level / machine.vectors(p.axes[2].output)),
        sums_size(planes.size * p.out_channels * p.taps() * machine.lanes) {
    const Rates& rates = machine.rates;
    const Index width = p.axes[2].output;
    const double filter = rates.planes_filter +
                          machine.passes * real(machine.vectors(width) * p.taps()) *
                              (rates.planes_store + rates.planes_gradient_tap * real(rows.size)) +
                          machine.read_cycles({real(rows.size), width, p.output.spatial[1]});
    cycles_each = rates.task + rates.element * real(sums_size) +
                  real(images) * rows.fractional_count() *
                      (padding_cycles(p, machine) + real(planes.size * p.out_channels) * filter);
  }

  /// The sums of a block take at most a quarter of L1.
  static Limits for_one_thread(const ConvProblem& p, const Machine& machine) {
    Limits limits = PlaneBlocking::for_one_thread(p, machine);
    limits.rows = std::min(limits.rows, longest_level);
    const Index room = std::min(machine.l1, machine.workspace / 2) / 4;
    limits.planes =
        std::clamp<Index>(room / (p.out_channels * p.taps() * machine.lanes), 1, p.groups);
    return limits;
  }

  Index tasks() const { return planes.count; }
  Index scratch() const { return PlaneBlocking::scratch() + 2 * sums_size; }
  double task_cycles() const { return cycles_each; }
  double cycles() const { return cycles_each * planes.fractional_count(); }
};

template <class T>
class PlanesGradient final : public Plan {
 public:
  PlanesGradient(const ConvProblem& problem, const PlaneGradientBlocking& alone,
                 const Machine& machine)
      : p_(problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, p_.types)),
        blocks_(alone) {
    using Limits = PlaneBlocking::Limits;
    const ThreadTeam team(machine.resources, alone.cycles());
    blocks_ = balance_tasks(
        alone, PlaneGradientBlocking::for_one_thread(p_, machine), {&Limits::planes}, team, machine,
        [&](const Limits& most) { return PlaneGradientBlocking(p_, machine, most); });
    division_ = team.divide(blocks_.tasks(), machine.bytes(blocks_.scratch()));
    summary_.threads = division_.threads;
    summary_.workspace_bytes = division_.threads * division_.scratch_bytes;
  }

  std::string describe() const override {
    return concat(counted(division_.tasks, "task"), " of ", counted(blocks_.planes.size, "plane"),
                  ", in bands of ", counted(blocks_.rows.size, "row"));
  }

  void run(const Operands& operands, const Context& context) const override {
    parallel_for(context, division_, [&](Index task, const Worker& worker) {
      const Range planes = blocks_.planes[task];
      T* const totals = reinterpret_cast<T*>(worker.scratch);
      T* const sums = totals + blocks_.sums_size;
      add_chain(operands, planes, blocks_.chains[0], totals, worker);
      for (Index chain = 1; chain < blocks_.chains.count; ++chain) {
        add_chain(operands, planes, blocks_.chains[chain], sums, worker);
        add(kernels_, sums, totals, {{blocks_.sums_size, 1, 1}});
      }
      store(operands, planes, totals, sums);
    });
  }

 private:
  /// Leaves the sum over some bands in `sums`.
  void add_chain(const Operands& operands, Range planes, Range bands, T* sums,
                 const Worker& worker) const {
    T* const patch = reinterpret_cast<T*>(worker.scratch) + 2 * blocks_.sums_size;
    // The cast is safe, since the kernel only reads the gradient of the outputs.
    const Target gradient(const_cast<void*>(operands.weight), p_.types.weight);
    fill(kernels_, T{0}, sums, blocks_.sums_size);
    for (Index number = bands.first; number < bands.end(); ++number) {
      if (number % 16 == 15 && worker.cancelled()) return;
      Index image = number;
      const Range rows = blocks_.rows.take(image);
      kernels_.planes_gradient(blocks_.run_of(p_, {operands.input, p_.types.input}, gradient, image,
                                              planes, rows, patch),
                               sums);
    }
  }

  /// Adds up the lanes of the totals in `spare`, and writes the result.
  void store(const Operands& operands, Range planes, const T* totals, T* spare) const {
    const Index lanes = kernels_.lanes;
    const Index count = planes.size * p_.out_channels * p_.taps();
    fill(kernels_, T{0}, spare, count);
    for (Index lane = 0; lane < lanes; ++lane)
      add(kernels_, totals + lane, spare, {{count, lanes, 1}});
    const Index width = p_.axes[2].kernel;
    OutputStage<T>(kernels_, p_.epilogue, operands)
        .store(spare, Target(operands.output, p_.types.output) + planes.first * p_.weight_group,
               {{planes.size, p_.out_channels * p_.taps(), p_.weight_group},
                {p_.out_channels, p_.taps(), p_.weight.outer},
                {p_.axes[1].kernel, width, p_.weight.spatial[1]},
                {width, 1, p_.weight.spatial[2]}});
  }

  ConvProblem p_;
  const Kernels<T>& kernels_;
  PlaneGradientBlocking blocks_;
  Division division_;
};

}  // namespace

Offer offer_gradient_planes(const ConvProblem& p, const BidRequest& request) {
  if (auto refusal = refuse_planes(p)) return *std::move(refusal);
  // The threads can share out only the planes.
  constexpr Index fewest_groups = 8;
  if (p.groups < fewest_groups) return Refusal{concat("needs at least ", fewest_groups, " groups")};
  const Machine machine(request.resources, p);
  const PlaneGradientBlocking alone(p, machine, PlaneGradientBlocking::for_one_thread(p, machine));
  if (alone.chains.count > longest_level || machine.vectors(p.axes[2].output) > longest_level)
    return Refusal{"needs fewer pixels, or its sums would lose accuracy"};
  return Bid{machine.cost_in_tasks(alone.cycles(), p.groups), machine.bytes(alone.scratch()),
             builder<PlanesGradient>(p, alone, machine)};
}

}  // namespace faltung
