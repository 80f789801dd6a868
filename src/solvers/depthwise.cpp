// depthwise: for groups of one channel, on channels-last data. It reduces the convolution to tiles
// of a few outputs in a row, whose vector lanes run along the channels. It reads the input in
// place, since there is so little arithmetic that even one copy would double the time.
#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/depthwise_rows.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {
namespace {

struct DepthwiseLimits {
  Index rows;
  Index width;
  Index channels;
};

struct DepthwiseBlocking {
  Blocks rows;  ///< The rows of all images and planes count as one axis.
  Blocks columns;
  Blocks channels;
  Index table;  ///< A thread's list of TapRuns takes so many elements of scratch.
  double cycles_each;

  DepthwiseBlocking(const ConvProblem& p, const Machine& machine, const RowWalk& walk,
                    const DepthwiseLimits& most)
      : rows(p.batch * p.axes[0].output * p.axes[1].output, most.rows),
        columns(p.axes[2].output, most.width, walk.pitch()),
        channels(p.groups, most.channels, machine.line),
        table(walk.table_size(p, machine)) {
    const Rates& rates = machine.rates;
    const double pixels = real(rows.size * columns.size);
    double inputs = pixels;
    for (const Window& axis : p.axes) inputs *= real(std::min(axis.stride, axis.kernel));
    cycles_each = rates.task +
                  real(rows.size) * walk.row_cycles(p, machine, columns.size, channels.size) +
                  rates.depthwise_traffic *
                      (machine.read_cycles({inputs, channels.size, p.input.spatial[2]}) +
                       machine.write_cycles({pixels, channels.size, p.output.spatial[2]}));
  }

  Index tasks() const { return rows.count * columns.count * channels.count; }
  Index scratch() const { return table; }
  double task_cycles() const { return cycles_each; }
  double cycles() const {
    return cycles_each * rows.fractional_count() * columns.fractional_count() *
           channels.fractional_count();
  }
};

/// Returns blocks for which the input rows under a window stay in L2 until the next row of outputs
/// needs them.
DepthwiseLimits limits_for(const ConvProblem& p, const Machine& machine) {
  const Index rows_held = p.axes[0].kernel * p.axes[1].kernel;
  const Index channels = std::min(p.groups, std::max(machine.lanes, machine.l2 / 8 / p.taps()));
  const Index width = std::clamp<Index>(machine.l2 / 4 / (rows_held * channels * p.axes[2].stride),
                                        1, p.axes[2].output);
  constexpr Index most_terms = 1 << 24;  // A longer task would delay an interrupt.
  const Index rows = p.batch * p.axes[0].output * p.axes[1].output;
  return {std::clamp<Index>(most_terms / (width * channels * p.taps()), 1, rows), width, channels};
}

std::size_t weight_bytes(const ConvProblem& p, const Machine& machine) {
  return machine.bytes(p.taps() * machine.odd_lines(p.groups));
}

template <class T>
class DepthwisePlan final : public Plan {
 public:
  DepthwisePlan(const ConvProblem& problem, const DepthwiseBlocking& alone, const Machine& machine)
      : p_(problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, problem.types)),
        walk_(problem.axes[2]),
        blocks_(alone),
        weight_step_(machine.odd_lines(p_.groups)),
        shared_bytes_(p_.prepared ? 0 : weight_bytes(p_, machine)) {
    if (p_.prepared) summary_.packing = {"depthwise", weight_bytes(p_, machine)};
    const ThreadTeam team(machine.resources, alone.cycles(), shared_bytes_);
    blocks_ = balance_tasks(
        alone, limits_for(p_, machine),
        {&DepthwiseLimits::rows, &DepthwiseLimits::width, &DepthwiseLimits::channels}, team,
        machine,
        [&](const DepthwiseLimits& most) { return DepthwiseBlocking(p_, machine, walk_, most); });
    division_ = team.divide(blocks_.tasks(), machine.bytes(blocks_.scratch()));
    summary_.threads = division_.threads;
    summary_.workspace_bytes = shared_bytes_ + division_.threads * division_.scratch_bytes;
    const ImageStrides& out = p_.output;
    // Non-temporal stores pay only if every vector is a whole, aligned cache line.
    streams_ = !p_.epilogue.blends && machine.should_stream(p_.batch * p_.groups * p_.pixels()) &&
               machine.lanes == machine.line &&
               (out.outer | out.spatial[0] | out.spatial[1] | out.spatial[2]) % machine.lanes == 0;
  }

  std::string describe() const override {
    return concat(counted(division_.tasks, "task"), " of ",
                  blocks_.rows.size * blocks_.columns.size, " pixels by ", blocks_.channels.size,
                  " channels");
  }

  /// Orders the weights by tap, and then by channel.
  void pack(const void* weight, void* packed) const override {
    const Index row = p_.axes[2].kernel * weight_step_;
    copy(kernels_, Source(weight, p_.types.weight), static_cast<T*>(packed),
         {{p_.groups, p_.weight_group, 1},
          {p_.axes[0].kernel, p_.weight.spatial[0], p_.axes[1].kernel * row},
          {p_.axes[1].kernel, p_.weight.spatial[1], row},
          {p_.axes[2].kernel, p_.weight.spatial[2], weight_step_}});
  }

  void run(const Operands& given, const Context& context) const override {
    Operands operands = given;
    Context rest = context;
    rest.workspace = context.workspace.subspan(shared_bytes_);
    if (!p_.prepared) {
      pack(operands.weight, context.workspace.data());
      operands.packed = context.workspace.data();
    }
    parallel_for(rest, division_, [&](Index task, const Worker& worker) {
      const Range channels = blocks_.channels.take(task);
      const Range columns = blocks_.columns.take(task);
      const Range rows = blocks_.rows.take(task);
      DepthwiseRows tiles(p_, walk_, weight_step_, worker.scratch);
      for (Index row = rows.first; row < rows.end(); ++row) {
        run_row(operands, row, columns, channels, tiles);
      }
      if (streams_) kernels_.end_streaming();
    });
  }

 private:
  void run_row(const Operands& operands, Index row, Range columns, Range channels,
               DepthwiseRows& tiles) const {
    // The row's number has the digits y and z, and what remains of it is the image.
    const Index y = Blocks(p_.axes[1].output, 1).take(row).first;
    const Index z = Blocks(p_.axes[0].output, 1).take(row).first;
    const auto start_of = [&](const ImageStrides& s) {
      return row * s.outer + z * s.spatial[0] + y * s.spatial[1] + channels.first;
    };
    const Source input =
        Source(operands.input, p_.types.input) + row * p_.input.outer + channels.first;
    const Source residual = Source(operands.residual, p_.types.residual) + start_of(p_.residual);
    const Target output = Target(operands.output, p_.types.output) + start_of(p_.output);
    const Index bias_step = bias_step_of(p_);
    const OutputStage<T> stage(kernels_, p_.epilogue, operands);

    DepthwiseRun<T> run = {
        .channels = channels.size,
        .weights = static_cast<const T*>(operands.packed) + channels.first,
        .weight_step = weight_step_,
        .post_ops = stage.post_ops(channels.first * bias_step, {0, bias_step}),
        .residual_step = walk_.interleaved * p_.residual.spatial[2],
        .blend = stage.blend(),
        .output_step = walk_.interleaved * p_.output.spatial[2],
        .stream = streams_ && reinterpret_cast<std::uintptr_t>(output.data) % 64 == 0};
    tiles.for_each_tile(z, y, columns, input, run, [&](Index x) {
      run.residual = (residual + x * p_.residual.spatial[2]).data;
      run.output = (output + x * p_.output.spatial[2]).data;
      kernels_.depthwise(run);
    });
  }

  ConvProblem p_;
  const Kernels<T>& kernels_;
  RowWalk walk_;
  DepthwiseBlocking blocks_;
  Index weight_step_;         ///< The packed weights of neighbouring taps lie so far apart.
  std::size_t shared_bytes_;  ///< Weights that are not prepared are packed into so much workspace.
  bool streams_ = false;
  Division division_;
};

}  // namespace

Offer offer_depthwise(const ConvProblem& p, const BidRequest& request) {
  if (auto refusal = refuse_depthwise(p)) return *std::move(refusal);
  if (p.types != Types::all(p.types.input)) return Refusal{"needs arrays of one type"};
  // The kernel adds all terms into one accumulator, so their number bounds its error.
  constexpr Index most_taps = 2 * longest_chain;
  if (p.taps() > most_taps) return Refusal{concat("needs at most ", most_taps, " taps")};
  const Machine machine(request.resources, p);
  const DepthwiseBlocking alone(p, machine, RowWalk(p.axes[2]), limits_for(p, machine));
  Bid bid = {alone.cycles(), machine.bytes(alone.scratch()),
             builder<DepthwisePlan>(p, alone, machine)};
  if (!p.prepared) {
    bid.cost +=
        (1 + machine.rates.serial) * machine.copy_cycles(Move::transposed, p.taps(), p.groups);
    bid.workspace_bytes += weight_bytes(p, machine);
  }
  return bid;
}

}  // namespace faltung
