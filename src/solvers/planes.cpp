// depthwise-planes: for groups of one input channel, on channels-first data. It reduces the
// convolution to bands of single planes, which are padded in L1 and filtered with the vector lanes
// along their rows. So nothing is transposed.
#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {
namespace {

constexpr Index plane_tile_rows = PlaneRun<float>::tile_rows;

struct PlaneLimits {
  Index rows;
  Index planes;
};

struct PlaneBlocking {
  Blocks rows;
  Blocks planes;  ///< These are the groups of one image.
  Index images;   ///< The slices of a volume count as images.
  Index lead;
  Index pitch;
  Index patch_size;
  double cycles_each;

  PlaneBlocking(const ConvProblem& p, const Machine& machine, const PlaneLimits& most)
      : rows(p.axes[1].output, most.rows, plane_tile_rows),
        planes(p.groups, most.planes),
        images(p.batch * p.axes[0].output) {
    const Window& y = p.axes[1];
    const Window& x = p.axes[2];
    lead = round_up(ceil_div(std::max<Index>(x.pad, 0), x.stride), machine.lanes);
    const Index read =
        std::max(x.output, machine.lanes) + std::max<Index>(x.span() - x.pad, 0) / x.stride;
    pitch = lead + round_up(std::max(read, ceil_div(x.input, x.stride)), machine.lanes);
    const Index formed_rows = round_up(rows.size, plane_tile_rows);
    patch_size = y.reach(formed_rows) * x.stride * pitch;

    const Rates& rates = machine.rates;
    const auto input_rows = real(y.reach(rows.size));
    const double vectors = real(formed_rows * machine.vectors(x.output)) * machine.passes;
    const double copying =
        input_rows *
            (rates.row + rates.planes_copy * real(machine.vectors(x.input)) * machine.passes) +
        machine.read_cycles({input_rows, x.input, p.input.spatial[1]});
    const double filtering = rates.planes_filter +
                             vectors * (rates.planes_store + rates.planes_tap * real(p.taps())) +
                             machine.write_cycles({real(rows.size), x.output, p.output.spatial[1]});
    cycles_each = rates.task + real(machine.vectors(patch_size)) * machine.passes +
                  real(planes.size) * (copying + real(p.out_channels) * filtering);
  }

  static PlaneLimits for_one_thread(const ConvProblem& p, const Machine& machine) {
    const Index tile_patch = PlaneBlocking(p, machine, {plane_tile_rows, 1}).patch_size;
    const Index tiles =
        std::max<Index>(1, std::min(machine.l1 * 3 / 4, machine.workspace) / tile_patch);
    const Index rows = std::min(tiles * plane_tile_rows, p.axes[1].output);
    constexpr Index most_terms = 1 << 23;  // A longer task would delay an interrupt.
    const Index terms = rows * p.axes[2].output * p.taps() * p.out_channels;
    return {rows, std::clamp<Index>(most_terms / terms, 1, p.groups)};
  }

  Index tasks() const { return rows.count * planes.count * images; }
  Index scratch() const { return patch_size; }
  double task_cycles() const { return cycles_each; }
  double cycles() const {
    return cycles_each * rows.fractional_count() * planes.fractional_count() * real(images);
  }
};

template <class T>
class PlanesPlan final : public Plan {
 public:
  PlanesPlan(const ConvProblem& problem, const PlaneBlocking& alone, const Machine& machine)
      : p_(problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, p_.types)),
        blocks_(alone) {
    const ThreadTeam team(machine.resources, alone.cycles());
    blocks_ =
        balance_tasks(alone, PlaneBlocking::for_one_thread(p_, machine),
                      {&PlaneLimits::planes, &PlaneLimits::rows}, team, machine,
                      [&](const PlaneLimits& most) { return PlaneBlocking(p_, machine, most); });
    division_ = team.divide(blocks_.tasks(), machine.bytes(blocks_.scratch()));
    summary_.threads = division_.threads;
    summary_.workspace_bytes = division_.threads * division_.scratch_bytes;
  }

  std::string describe() const override {
    return concat(counted(division_.tasks, "task"), " of ", counted(blocks_.rows.size, "row"),
                  " of ", counted(blocks_.planes.size, "plane"));
  }

  void run(const Operands& operands, const Context& context) const override {
    const OutputStage<T> stage(kernels_, p_.epilogue, operands);
    parallel_for(context, division_, [&](Index task, const Worker& worker) {
      const Range rows = blocks_.rows.take(task);
      const Range planes = blocks_.planes.take(task);
      const Index slice = Blocks(p_.axes[0].output, 1).take(task).first;
      // What remains of the task's number is the image.
      const auto start_of = [&](const ImageStrides& s, Index channel) {
        return task * s.outer + channel * s.channel + slice * s.spatial[0];
      };
      const Index first_out = planes.first * p_.out_channels;
      const Index bias_step = bias_step_of(p_);
      kernels_.filter_planes(
          {.rows = p_.axes[1],
           .columns = p_.axes[2],
           .first_row = rows.first,
           .row_count = rows.size,
           .planes = planes.size,
           .filters = p_.out_channels,
           .input =
               (Source(operands.input, p_.types.input) + start_of(p_.input, planes.first)).data,
           .input_plane = p_.input.channel,
           .input_row = p_.input.spatial[1],
           .weights =
               (Source(operands.weight, p_.types.weight) + planes.first * p_.weight_group).data,
           .weight_plane = p_.weight_group,
           .weight_filter = p_.weight.outer,
           .weight_taps = {p_.weight.spatial[1], p_.weight.spatial[2]},
           .post_ops = stage.post_ops(first_out * bias_step, {bias_step, 0}),
           .output =
               (Target(operands.output, p_.types.output) + start_of(p_.output, first_out)).data,
           .output_plane = p_.output.channel,
           .output_row = p_.output.spatial[1],
           .patch = reinterpret_cast<T*>(worker.scratch),
           .pitch = blocks_.pitch,
           .lead = blocks_.lead});
    });
  }

 private:
  ConvProblem p_;
  const Kernels<T>& kernels_;
  PlaneBlocking blocks_;
  Division division_;
};

}  // namespace

Offer offer_depthwise_planes(const ConvProblem& p, const BidRequest& request) {
  const auto& [z, y, x] = p.axes;
  if (p.in_channels != 1) return Refusal{"needs one input channel a group"};
  if (!is_contiguous(x.input, p.input.spatial[2]) || !is_contiguous(x.output, p.output.spatial[2]))
    return Refusal{"needs channels-first arrays"};
  if (p.pooled() || p.epilogue.residual || p.padding_mode != PaddingMode::zeros)
    return Refusal{"can pad only with zeros, and can neither pool nor add a residual"};
  if (p.types != Types::all(p.types.input)) return Refusal{"needs arrays of one type"};
  if (converts_factors(p) && p.epilogue.activation.kind > Activation::relu6)
    return Refusal{"can apply only ReLU and ReLU6 to a 16-bit result"};
  if (!z.is_identity() || y.stride > 2 || x.stride > 2 || y.dilation > 1)
    return Refusal{"needs a flat kernel, strides of at most 2, and no dilation across rows"};
  constexpr Index most_taps = PlaneRun<float>::most_taps;
  constexpr Index widest = 4096;  // The patch has whole rows, and must stay in L2.
  if (p.taps() > most_taps || std::max({x.input, x.output, x.span(), std::abs(x.pad)}) > widest)
    return Refusal{concat("needs at most ", most_taps, " taps, and rows of at most ", widest)};
  const Machine machine(request.resources, p);
  const PlaneBlocking alone(p, machine, PlaneBlocking::for_one_thread(p, machine));
  return Bid{machine.cost_in_tasks(alone.cycles(), alone.tasks()), machine.bytes(alone.scratch()),
             builder<PlanesPlan>(p, alone, machine)};
}

}  // namespace faltung
