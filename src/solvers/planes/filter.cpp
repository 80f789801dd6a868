// depthwise-planes: for groups of one input channel, on channels-first data. It reduces the
// convolution to bands of single planes, which are padded in L1 and filtered with the vector lanes
// along their rows. So nothing is transposed in memory.
//
// A transposed convolution with a stride of 2 is a short filter of stride 1 for each phase of the
// output. All phases read one patch, that of the *covering* convolution, whose window holds theirs.
#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/adapters.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/planes/blocking.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {
namespace {

/// Returns the phases of an axis of a transposed convolution, and turns its window into the
/// covering one.
PlaneSpread cover(Window& w) {
  PlaneSpread spread = {.stride = w.stride, .output = w.output};
  const Index pad = floor_div(w.kernel - 1 - w.pad, w.stride);
  for (Index phase = 0; phase < w.stride; ++phase) {
    const Index first = -floor_div(w.kernel - 1 - w.pad - phase, w.stride);
    const Index last_tap = phase + w.pad - first * w.stride;
    spread.phases[phase] = {first + pad, floor_div(last_tap, w.stride) + 1, last_tap};
  }
  w = {.input = w.input,
       .output = ceil_div(w.output, w.stride),
       .kernel = floor_div(w.stride - 1 + w.pad, w.stride) + pad + 1,
       .pad = pad};
  return spread;
}

/// A forward convolution, or the one that covers a transposed convolution.
struct PlaneProblem {
  ConvProblem p;
  PlaneSpread rows;
  PlaneSpread columns;
  Index taps;

  explicit PlaneProblem(const ConvProblem& given) : p(given), taps(given.taps()) {
    if (p.pass == Pass::forward) return;
    std::swap(p.weight.outer, p.weight.channel);
    rows = cover(p.axes[1]);
    columns = cover(p.axes[2]);
  }
};

struct FilterBlocking : PlaneBlocking {
  double cycles_each;

  FilterBlocking(const PlaneProblem& problem, const Machine& machine, const Limits& most)
      : PlaneBlocking(problem.p, machine, most) {
    const ConvProblem& p = problem.p;
    const Rates& rates = machine.rates;
    const Index width = p.axes[2].output;
    const double vectors = machine.passes * real(round_up(rows.size, PlaneRun<float>::tile_rows) *
                                                 machine.vectors(width));
    const double filtering =
        rates.planes_filter +
        vectors * (rates.planes_store * real(problem.rows.stride * problem.columns.stride) +
                   rates.planes_tap * real(problem.taps)) +
        machine.write_cycles({real(rows.size * problem.rows.stride), width * problem.columns.stride,
                              p.output.spatial[1]});
    cycles_each =
        rates.task + padding_cycles(p, machine) + real(planes.size * p.out_channels) * filtering;
  }

  Index tasks() const { return rows.count * planes.count * images; }
  double task_cycles() const { return cycles_each; }
  double cycles() const {
    return cycles_each * rows.fractional_count() * planes.fractional_count() * real(images);
  }
};

template <class T>
class PlanesPlan final : public Plan {
 public:
  PlanesPlan(const ConvProblem& given, const FilterBlocking& alone, const Machine& machine)
      : problem_(given),
        kernels_(kernels_for<T>(*machine.resources.kernels, given.types)),
        blocks_(alone) {
    using Limits = PlaneBlocking::Limits;
    const ThreadTeam team(machine.resources, alone.cycles());
    blocks_ = balance_tasks(
        alone, PlaneBlocking::for_one_thread(problem_.p, machine), {&Limits::planes, &Limits::rows},
        team, machine, [&](const Limits& most) { return FilterBlocking(problem_, machine, most); });
    division_ = team.divide(blocks_.tasks(), machine.bytes(blocks_.scratch()));
    summary_.threads = division_.threads;
    summary_.workspace_bytes = division_.threads * division_.scratch_bytes;
  }

  std::string describe() const override {
    return concat(counted(division_.tasks, "task"), " of ",
                  counted(blocks_.rows.size * problem_.rows.stride, "row"), " of ",
                  counted(blocks_.planes.size, "plane"));
  }

  void run(const Operands& operands, const Context& context) const override {
    const ConvProblem& p = problem_.p;
    const OutputStage<T> stage(kernels_, p.epilogue, operands);
    parallel_for(context, division_, [&](Index task, const Worker& worker) {
      const Range rows = blocks_.rows.take(task);
      const Range planes = blocks_.planes.take(task);
      // What remains of the task's number is the image.
      PlaneRun<T> run =
          blocks_.run_of(p, {operands.input, p.types.input}, {operands.output, p.types.output},
                         task, planes, rows, reinterpret_cast<T*>(worker.scratch));
      run.row_spread = problem_.rows;
      run.column_spread = problem_.columns;
      run.weights = (Source(operands.weight, p.types.weight) + planes.first * p.weight_group).data;
      run.weight_plane = p.weight_group;
      run.weight_filter = p.weight.outer;
      run.weight_taps = {p.weight.spatial[1], p.weight.spatial[2]};
      const Index bias_step = bias_step_of(p);
      run.post_ops = stage.post_ops(planes.first * p.out_channels * bias_step, {bias_step, 0});
      kernels_.filter_planes(run);
    });
  }

 private:
  PlaneProblem problem_;
  const Kernels<T>& kernels_;
  FilterBlocking blocks_;
  Division division_;
};

}  // namespace

Offer offer_depthwise_planes(const ConvProblem& p, const BidRequest& request) {
  if (p.pass != Pass::forward) {
    if (p.axes[2].stride == 1) {
      return offer_flipped(p, request, [](const ConvProblem& flipped, const BidRequest& same) {
        return offer_depthwise_planes(flipped, same);
      });
    }
    if (p.axes[2].dilation > 1)
      return Refusal{"needs no dilation if the convolution is transposed and has a stride"};
  }
  if (auto refusal = refuse_planes(p)) return *std::move(refusal);
  if (p.types != Types::all(p.types.input)) return Refusal{"needs arrays of one type"};
  if (converts_factors(p) && p.epilogue.activation.kind > Activation::relu6)
    return Refusal{"can apply only ReLU and ReLU6 to a 16-bit result"};
  const Machine machine(request.resources, p);
  const PlaneProblem problem(p);
  const FilterBlocking alone(problem, machine, PlaneBlocking::for_one_thread(problem.p, machine));
  return Bid{machine.cost_in_tasks(alone.cycles(), alone.tasks()), machine.bytes(alone.scratch()),
             builder<PlanesPlan>(p, alone, machine)};
}

}  // namespace faltung
