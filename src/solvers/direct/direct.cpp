// direct-channels, direct-pixels and direct-groups: a convolution as products of the weights with a
// patch of the input, which the kernel reads through a table of offsets. They differ in what fills
// the vector lanes.
#include "solvers/direct/direct.hpp"

#include <limits>
#include <utility>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/box_result.hpp"
#include "solvers/direct/tiling.hpp"
#include "solvers/offers.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {
namespace {

using Filters = Tiling::Filters;
using Limits = Tiling::Limits;

template <class T>
class DirectPlan final : public Plan {
 public:
  DirectPlan(const ConvProblem& problem, const Tiling& alone, const Machine& machine, bool repairs)
      : p_(problem),
        weights_(alone.lanes == Lanes::groups ? groups_as_outputs(problem) : problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, problem.types)),
        micro_(machine.micro_kernel<T>()),
        tiling_(alone),
        longest_sum_(2 * machine.kc) {
    const ThreadTeam team(machine.resources, alone.cycles());
    // What is repaired must not depend on the threads.
    if (!repairs) {
      tiling_ =
          balance_tasks(alone, alone.limits, {&Limits::groups, &Limits::pixels, &Limits::outs},
                        team, machine, [&](const Limits& most) {
                          return Tiling(p_, alone.lanes, machine, most).estimate(p_, machine);
                        });
    }
    division_ = team.divide(tiling_.tasks(), machine.bytes(tiling_.scratch()));
    summary_.threads = division_.threads;
    summary_.workspace_bytes = division_.threads * division_.scratch_bytes;
    if (tiling_.filters == Filters::prepared) {
      const FilterLayout& layout = tiling_.filter_layout;
      summary_.packing = {concat("direct ", micro_.shape.name, ' ', static_cast<int>(tiling_.lanes),
                                 ' ', layout.width, ' ', layout.out, ' ', layout.term),
                          machine.bytes(tiling_.packed_size)};
    }
    windows_ = tiling_.patch.window_strides();
    terms_ = tiling_.patch.terms(tiling_.channels.size);
    if (tiling_.lanes != Lanes::pixels) origins_ = tiling_.patch.origins();
  }

  std::string describe() const override { return tiling_.describe(); }

  void pack(const void* weight, void* packed) const override {
    pack_filters(weight, FilterBlock::whole(weights_), static_cast<T*>(packed));
  }

  void run(const Operands& operands, const Context& context) const override {
    parallel_for(context, division_, [&](Index number, const Worker& worker) {
      run_task(operands, find_task(number), context, worker);
    });
  }

 private:
  struct Task {
    Range groups;
    Range outs;
    Box box;  ///< Of the output.
  };

  Task find_task(Index number) const {
    Task task;
    const auto take_channels = [&] {
      task.outs = tiling_.outs.take(number);
      task.groups = tiling_.groups.take(number);
    };
    if (!tiling_.boxes_innermost) take_channels();
    task.box = tiling_.boxes.take(number);
    if (tiling_.boxes_innermost) take_channels();
    return task;
  }

  /// The table of origins is for a whole box, so only its outermost axis can be cut short. The
  /// others fall short only under pooling, and then the staging takes the surplus.
  Box computed(Box box) const {
    if (tiling_.lanes == Lanes::pixels) return box;
    for (int axis = 1, whole = 0; axis < pixel_axes; ++axis) {
      whole |= static_cast<int>(tiling_.sums[axis - 1] > 1);
      if (whole != 0) box[axis].size = tiling_.sums[axis];
    }
    return box;
  }

  void run_task(const Operands& operands, const Task& task, const Context& context,
                const Worker& worker) const {
    const Channels outs = {task.groups.first * p_.out_channels + task.outs.first,
                           task.groups.size * task.outs.size,
                           tiling_.lanes == Lanes::groups ? p_.out_channels : 1};
    T* const staging =
        reinterpret_cast<T*>(worker.scratch) + tiling_.patch_size + tiling_.filter_size;
    const BoxResult<T> result(p_, kernels_, operands, outs, task.box,
                              {tiling_.staged ? staging : nullptr, tiling_.result});
    if (context.only_nan) {
      if (!result.output_has_nan()) return;
      context.count_recomputed(outs.count * pixels_in(sizes_of(result.box())));
    }

    PostOps<T> post_ops = result.post_ops();
    if (p_.epilogue.bias == BiasKind::vector && outs.step > 1)
      post_ops = gathered(post_ops, outs, staging + tiling_.staging_size);
    const Box box = computed(result.box());
    if (finishes_apart(p_)) {
      form_sums(operands, task, box, {}, result.data(), worker);
      result.finish(post_ops);
    } else {
      result.load_residual();
      form_sums(operands, task, box, post_ops, result.data(), worker);
    }
    result.store();
  }

  /// Copies the scale and the bias of channels that lie apart, so that they can be read in vectors.
  PostOps<T> gathered(PostOps<T> ops, const Channels& outs, T* room) const {
    for (const T** values : {&ops.bias, &ops.scale}) {
      if (*values == nullptr) continue;
      copy(kernels_, *values, room, {{outs.count, outs.step, 1}});
      *values = std::exchange(room, room + outs.count);
    }
    return ops;
  }

  /// What one call of the kernel adds to a task's sums.
  struct Step {
    const T* patch;
    const T* filters;
    Range terms;  ///< Of the patch.
    PostOps<T> post_ops;
    bool accumulate;
    bool is_last;
  };

  void form_sums(const Operands& operands, const Task& task, const Box& box,
                 const PostOps<T>& post_ops, T* sums, const Worker& worker) const {
    T* const patch = reinterpret_cast<T*>(worker.scratch);
    Step step = {patch, nullptr, {}, {}, p_.epilogue.residual && !finishes_apart(p_), false};
    for (Index chunk = 0; chunk < tiling_.channels.count; ++chunk) {
      if (chunk % 4 == 3 && worker.cancelled()) return;
      const Range channels = tiling_.channels[chunk];
      const Index first_in = task.groups.first * p_.in_channels + channels.first;
      tiling_.patch.gather(kernels_,
                           Source(operands.input, p_.types.input) + first_in * p_.input.channel,
                           task.groups.size * channels.size, box, chunk > 0, patch);
      const T* filters = find_filters(operands, {task.groups, task.outs, channels}, worker);

      // A very large kernel is summed in parts too, which keeps the rounding error small.
      const Index terms = channels.size * p_.taps();
      step.terms = {};
      do {
        step.terms = {step.terms.end(), std::min(longest_sum_, terms - step.terms.end())};
        step.filters = moved(filters, step.terms.first * tiling_.filter_layout.term);
        step.is_last = channels.end() == p_.in_channels && step.terms.end() == terms;
        step.post_ops = for_chunk(post_ops, chunk == 0 && step.terms.first == 0, step.is_last);
        multiply(step, task, box, sums);
        step.accumulate = true;
      } while (step.terms.end() < terms);
    }
  }

  void pack_filters(const void* weight, const FilterBlock& block, T* to) const {
    const auto packer = tiling_.lanes == Lanes::pixels ? micro_.pack_a : micro_.pack_b;
    packer(tiling_.filter_layout.to_pack(weights_, {weight, p_.types.weight}, block, to));
  }

  const T* find_filters(const Operands& operands, FilterBlock block, const Worker& worker) const {
    if (tiling_.lanes == Lanes::groups) std::swap(block.groups, block.outs);
    const FilterLayout& layout = tiling_.filter_layout;
    T* const scratch = reinterpret_cast<T*>(worker.scratch) + tiling_.patch_size;
    const void* all = scratch;
    switch (tiling_.filters) {
      case Filters::in_place: all = operands.weight; break;
      case Filters::prepared: all = operands.packed; break;
      // To fetch a copy from another core's cache can take longer than to make one.
      case Filters::packed_by_thread:
        if (std::exchange(worker.holds, 0) != 0) pack(operands.weight, scratch);
        break;
      case Filters::packed_by_task: pack_filters(operands.weight, block, scratch); return scratch;
    }
    return moved(static_cast<const T*>(all), layout.offset(block, p_.taps()));
  }

  void multiply(const Step& step, const Task& task, const Box& box, T* sums) const {
    const FilterLayout& filters = tiling_.filter_layout;
    const PixelStrides& result = tiling_.result;
    const Index bias_step = bias_step_of(p_);
    const Offset* terms = terms_.data() + step.terms.first;
    const BoxSizes sizes = sizes_of(box);

    Product<T> product;
    product.depth = step.terms.size;
    product.accumulate = step.accumulate;
    product.post_ops = step.post_ops;
    product.stream = tiling_.stream;
    const Index group_sums = p_.out_channels * result.channel;
    std::array<BatchAxis, pixel_axes> loops;
    int rank = 0;
    loops[0] = {task.groups.size, p_.in_channels * windows_.channel,
                filters.group,    p_.out_channels * bias_step,
                group_sums,       group_sums};

    if (tiling_.lanes != Lanes::pixels) {
      product.rows = pixels_in(sizes);
      product.columns = task.outs.size;
      product.a = {.data = step.patch, .rows = origins_.data(), .depths = terms};
      product.b = {step.filters, filters.term, filters.panel};
      if (tiling_.filters == Filters::prepared && tiling_.lanes == Lanes::channels &&
          !step.is_last) {
        const Index width = step.terms.size * filters.term;
        product.prefetch = {.data = step.filters + width,
                            .rows = ceil_div(task.outs.size, filters.width),
                            .width = width,
                            .stride = filters.panel,
                            .repeat = filters.group};
      }
      product.c = {sums, result.pixel[innermost]};
      if (tiling_.lanes == Lanes::groups) {
        product.columns = std::exchange(loops[0].size, 1);
        product.a.by_column = true;
        product.b.panel = micro_.shape.nr;
      }
    } else {
      const PixelRun run(sizes, windows_, result);
      product.rows = task.outs.size;
      product.columns = run.length;
      product.a = {step.filters, filters.out, filters.term};
      product.b = {.data = step.patch, .panel = micro_.shape.nr, .depths = terms};
      product.post_ops.strides = {bias_step, 0};
      product.c = {sums, result.channel};
      std::swap(loops[0].a, loops[0].b);
      for (int axis = 0; axis < run.outermost; ++axis) {
        if (sizes[axis] == 1) continue;
        loops[++rank] = {sizes[axis],       0, windows_.pixel[axis], 0, result.pixel[axis],
                         result.pixel[axis]};
      }
    }
    repeat(product, std::span(loops).first(rank + 1));
  }

  /// The kernel runs the innermost loop itself.
  void repeat(Product<T>& product, std::span<const BatchAxis> loops) const {
    const BatchAxis& loop = loops.front();
    if (loops.size() == 1) {
      product.repeat = loop;
      return micro_.multiply(product);
    }
    for (Index at = 0; at < loop.size; ++at) {
      Product<T> one = product;
      one.a.data = moved(one.a.data, at * loop.a);
      one.b.data = moved(one.b.data, at * loop.b);
      one.post_ops = moved(one.post_ops, at * loop.bias);
      one.c.data += at * loop.c;
      repeat(one, loops.subspan(1));
    }
  }

  ConvProblem p_;
  ConvProblem weights_;  ///< The problem as the filters' layout sees it.
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;
  Tiling tiling_;
  Index longest_sum_;
  Division division_;
  PixelStrides windows_;
  std::vector<Offset> terms_;
  std::vector<Offset> origins_;
};

Offer offer_direct(const ConvProblem& problem, Lanes lanes, const BidRequest& request,
                   bool repairs = false) {
  if (lanes == Lanes::groups && problem.groups == 1) return Refusal{"needs more than one group"};
  const Machine machine(request.resources, problem);
  if (Tiling::least_cycles(problem, lanes, machine) >= request.to_beat) return Bid{};
  const Tiling alone = Tiling::for_one_thread(problem, lanes, machine);
  if (problem.taps() > Patch::most_taps || alone.patch_size > std::numeric_limits<Offset>::max()) {
    return Refusal{"needs a smaller kernel: its table of offsets would be too large"};
  }
  return Bid{machine.in_tasks(alone.cycles(), alone.tasks()), machine.bytes(alone.scratch()),
             builder<DirectPlan>(problem, alone, machine, repairs)};
}

}  // namespace

Offer offer_direct_channels(const ConvProblem& problem, const BidRequest& request) {
  return offer_direct(problem, Lanes::channels, request);
}

Offer offer_direct_pixels(const ConvProblem& problem, const BidRequest& request) {
  return offer_direct(problem, Lanes::pixels, request);
}

Offer offer_direct_groups(const ConvProblem& problem, const BidRequest& request) {
  return offer_direct(problem, Lanes::groups, request);
}

// It seldom runs, so it is not worth a search for the best.
Choice plan_repair(ConvProblem problem, const Resources& resources, const PartPlanner& parts) {
  problem.prepared = false;
  const BidRequest request = {resources, parts};
  const bool wide = problem.out_channels > 2 * Machine(resources, problem).max_mr;
  for (const Lanes lanes : {Lanes::channels, Lanes::pixels}) {
    if (lanes == Lanes::channels && !wide) continue;
    const Offer offer = offer_direct(problem, lanes, request, true);
    const Bid* bid = std::get_if<Bid>(&offer);
    if (bid != nullptr && bid->workspace_bytes <= resources.workspace_limit) return bid->accept();
  }
  return std::get<Bid>(offer_reference(problem, request)).accept();
}

}  // namespace faltung
