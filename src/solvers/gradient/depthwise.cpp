// depthwise, for a weight gradient: the tiles of the forward depthwise solver, with an accumulator
// for each tap. The lanes run along the channels, and both operands are read in place, a row of
// outputs at a time. blocking.hpp has a picture of the outer loops.
#include "solvers/depthwise_rows.hpp"
#include "solvers/gradient/gradient_plan.hpp"
#include "solvers/offers.hpp"

namespace faltung {
namespace {

GradientBlocking depthwise_blocking(const ConvProblem& p, const Machine& machine, Index most_groups,
                                    const BlockLimits& finer = {}) {
  const RowWalk walk(p.axes[2]);
  GradientBlocking blocking;
  blocking.groups = Blocks(p.groups, most_groups, machine.line);
  // The rows under a window stay in L2 until the next row of outputs needs them.
  const Index held = p.axes[0].kernel * p.axes[1].kernel * p.axes[2].stride * blocking.groups.size;
  blocking.cut_boxes(p, std::min(machine.l2 / 4 / held, machine.kc), {1, 1, walk.pitch()});
  blocking.narrow_blocks(finer, {machine.lanes, 1, 1});
  blocking.sums.group = 1;
  blocking.sums_size = blocking.lay_out_filters(p, machine.odd_lines(blocking.groups.size));
  blocking.own_scratch = walk.table_size(p, machine);

  const Index columns = std::min(blocking.boxes[innermost].size, p.axes[2].output);
  const double rows = real(blocking.boxes.pixels()) / real(blocking.boxes[innermost].size);
  double inputs = rows * real(columns);
  for (const Window& w : p.axes) inputs *= real(std::min(w.stride, w.kernel));
  const double reading = machine.read_cycles(
      {inputs + rows * real(columns), blocking.groups.size, p.input.spatial[2]});
  blocking.box_cycles = machine.rates.gradient_depthwise * rows *
                            walk.row_cycles(p, machine, columns, blocking.groups.size) +
                        machine.rates.depthwise_traffic * reading;
  // Each tile adds to the sums once. It has so few terms that a slab may take twice the usual
  // number of additions.
  blocking.cut_slabs(p, machine,
                     ceil_div(2 * longest_chain * tile_outputs, blocking.boxes.pixels()));
  return blocking;
}

template <class T>
class DepthwiseGradient final : public GradientPlan<T> {
  using GradientPlan<T>::p_;
  using GradientPlan<T>::blocking_;
  using GradientPlan<T>::kernels_;
  using Task = typename GradientPlan<T>::Task;

 public:
  DepthwiseGradient(const ConvProblem& problem, const GradientBlocking& blocking,
                    const Machine& machine)
      : GradientPlan<T>(problem, blocking, machine), walk_(problem.axes[2]) {}

  std::string describe() const override { return this->describe_tasks(); }

 private:
  bool sum(const Task& task) const override {
    fill(kernels_, T{0}, task.sums, blocking_.sums_size);
    DepthwiseRows tiles(p_, walk_, blocking_.sums.tap[2], task.scratch);
    for (Index number = task.boxes.first; number < task.boxes.end(); ++number) {
      if (number % 16 == 15 && task.worker.cancelled()) break;
      const Box box = blocking_.box(number);
      for (Index image = box[0].first; image < box[0].end(); ++image) {
        for (Index z = box[1].first; z < box[1].end(); ++z) {
          for (Index y = box[2].first; y < box[2].end(); ++y)
            add_row(task, tiles, image, z, y, box[3]);
        }
      }
    }
    return true;
  }

  void add_row(const Task& task, DepthwiseRows& tiles, Index image, Index z, Index y,
               Range columns) const {
    const ImageStrides& out = p_.output;
    const Source grad_output =
        this->grad_output_of(task) + image * out.outer + z * out.spatial[0] + y * out.spatial[1];
    DepthwiseRun<T> run;
    // The kernel takes grad_output in the place of the residual, and the sums in that of the
    // output.
    run.channels = task.block.groups.size;
    run.weight_step = blocking_.sums.tap[2];
    run.residual_step = walk_.interleaved * out.spatial[2];
    run.output = task.sums;
    tiles.for_each_tile(z, y, columns, this->input_of(task) + image * p_.input.outer, run,
                        [&](Index x) {
                          run.residual = (grad_output + x * out.spatial[2]).data;
                          kernels_.depthwise_gradient(run);
                        });
  }

  RowWalk walk_;
};

}  // namespace

Offer offer_gradient_depthwise(const ConvProblem& p, const BidRequest& request) {
  if (auto refusal = refuse_depthwise(p)) return *std::move(refusal);
  const Machine machine(request.resources, p);
  const Index fitting =
      std::clamp(machine.l2 / 8 / p.taps(), machine.line, std::max(p.groups, machine.line));
  GradientBlocking best = depthwise_blocking(p, machine, fitting);
  for (const Index parts : {2, 4, 16}) {
    const GradientBlocking narrower =
        depthwise_blocking(p, machine, round_up(ceil_div(fitting, parts), machine.line));
    if (narrower.beats(best, machine)) best = narrower;
  }
  return gradient_bid<DepthwiseGradient>(p, best, machine, [=](const BlockLimits& finer) {
    return depthwise_blocking(p, machine, best.groups.size, finer);
  });
}

}  // namespace faltung
