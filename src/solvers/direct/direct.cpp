// direct-channels, direct-pixels and direct-groups: they reduce a convolution to matrix products of
// the weights with a patch of the input, which the micro-kernel reads through tables of offsets.
// They differ in what fills the vector lanes. tiling.hpp shows the loops.
#include "solvers/direct/direct.hpp"

#include <limits>
#include <utility>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/box_result.hpp"
#include "solvers/direct/tiling.hpp"
#include "solvers/offers.hpp"
#include "solvers/thread_team.hpp"
#include "solvers/unpack.hpp"

namespace faltung {
namespace {

using FilterSource = Tiling::FilterSource;
using Limits = Tiling::Limits;

template <class T>
class DirectPlan final : public Plan {
 public:
  DirectPlan(const ConvProblem& problem, const Tiling& alone, const Machine& machine, bool repairs)
      : p_(problem),
        filter_problem_(alone.lanes == Lanes::groups ? groups_as_outputs(problem) : problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, problem.types)),
        micro_(machine.micro_kernel<T>()),
        tiling_(alone),
        most_step_terms_(2 * machine.kc) {
    const ThreadTeam team(machine.resources, alone.cycles());
    // A repair recomputes whole boxes, so its boxes must not depend on the threads.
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
    if (tiling_.filter_source == FilterSource::prepared) {
      const FilterLayout& layout = tiling_.filter_layout;
      summary_.packing = {concat("direct ", micro_.shape.name, ' ', static_cast<int>(tiling_.lanes),
                                 ' ', layout.width, ' ', layout.out, ' ', layout.term),
                          machine.bytes(tiling_.packed_size)};
    }
    window_strides_ = tiling_.patch.window_strides();
    term_offsets_ = tiling_.patch.terms(tiling_.channels.size);
    if (tiling_.lanes != Lanes::pixels) window_offsets_ = tiling_.patch.origins();
  }

  std::string describe() const override { return tiling_.describe(); }

  void pack(const void* weight, void* packed) const override {
    pack_filters(weight, FilterBlock::whole(filter_problem_), static_cast<T*>(packed));
  }

  bool can_unpack() const override {
    return tiling_.filter_source == FilterSource::prepared && tiling_.lanes != Lanes::pixels &&
           !converts_factors(p_);
  }

  void unpack(const void* packed, void* weight) const override {
    unpack_panels(kernels_,
                  tiling_.filter_layout.to_pack(filter_problem_, {weight, p_.types.weight},
                                                FilterBlock::whole(filter_problem_),
                                                static_cast<T*>(const_cast<void*>(packed))));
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
    Box box;  ///< It counts the output's pixels, after pooling.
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

  /// Returns the box whose sums the micro-kernel forms. The table of window offsets is made for a
  /// whole box, so only the outermost axis can be cut short. An inner axis falls short only under
  /// pooling. It is then computed whole, and the staging area takes the surplus.
  Box box_to_compute(Box box) const {
    if (tiling_.lanes == Lanes::pixels) return box;
    bool is_inner = false;
    for (int axis = 1; axis < pixel_axes; ++axis) {
      is_inner = is_inner || tiling_.unpooled[axis - 1] > 1;
      if (is_inner) box[axis].size = tiling_.unpooled[axis];
    }
    return box;
  }

  void run_task(const Operands& operands, const Task& task, const Context& context,
                const Worker& worker) const {
    // With the lanes along the groups, a task has one output channel of each of its groups.
    const Channels outs = {task.groups.first * p_.out_channels + task.outs.first,
                           task.groups.size * task.outs.size,
                           tiling_.lanes == Lanes::groups ? p_.out_channels : 1};
    T* const staging =
        reinterpret_cast<T*>(worker.scratch) + tiling_.patch_size + tiling_.filter_size;
    const BoxResult<T> result(p_, kernels_, operands, outs, task.box,
                              {tiling_.staged ? staging : nullptr, tiling_.sum_strides});
    if (context.only_nan) {
      if (!result.output_has_nan()) return;
      context.count_recomputed(outs.count * pixels_in(sizes_of(result.box())));
    }

    PostOps<T> post_ops = result.post_ops();
    if (p_.epilogue.bias == BiasKind::vector && outs.step > 1)
      post_ops = gather_post_ops(post_ops, outs, staging + tiling_.staging_size);
    const Box box = box_to_compute(result.box());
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
  PostOps<T> gather_post_ops(PostOps<T> ops, const Channels& outs, T* room) const {
    for (const T** values : {&ops.bias, &ops.scale}) {
      if (*values == nullptr) continue;
      copy(kernels_, *values, room, {{outs.count, outs.step, 1}});
      *values = std::exchange(room, room + outs.count);
    }
    return ops;
  }

  /// One product that is added to a task's sums.
  struct Step {
    const T* patch;
    const T* filters;
    Range terms;  ///< They are counted from the first term of the chunk.
    PostOps<T> post_ops;
    bool accumulate;
    bool is_last;
  };

  void form_sums(const Operands& operands, const Task& task, const Box& box,
                 const PostOps<T>& post_ops, T* sums, const Worker& worker) const {
    T* const patch = reinterpret_cast<T*>(worker.scratch);
    const bool holds_residual = p_.epilogue.residual && !finishes_apart(p_);
    Step step = {patch, nullptr, {}, {}, holds_residual, false};
    constexpr Index chunks_per_poll = 4;  // Asking whether the call was cancelled is not free.
    for (Index chunk = 0; chunk < tiling_.channels.count; ++chunk) {
      if (chunk % chunks_per_poll == chunks_per_poll - 1 && worker.cancelled()) return;
      const Range channels = tiling_.channels[chunk];
      const Index first_in = task.groups.first * p_.in_channels + channels.first;
      tiling_.patch.gather(kernels_,
                           Source(operands.input, p_.types.input) + first_in * p_.input.channel,
                           task.groups.size * channels.size, box, chunk > 0, patch);
      const T* filters = find_filters(operands, {task.groups, task.outs, channels}, worker);

      // The chunk of a very large kernel takes several steps, which keeps the rounding error small.
      const Index terms = channels.size * p_.taps();
      step.terms = {};
      do {
        step.terms = {step.terms.end(), std::min(most_step_terms_, terms - step.terms.end())};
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
    packer(tiling_.filter_layout.to_pack(filter_problem_, {weight, p_.types.weight}, block, to));
  }

  /// Returns a block of the weights as the micro-kernel reads it, and packs it first if need be.
  const T* find_filters(const Operands& operands, FilterBlock block, const Worker& worker) const {
    if (tiling_.lanes == Lanes::groups) std::swap(block.groups, block.outs);
    const FilterLayout& layout = tiling_.filter_layout;
    T* const scratch = reinterpret_cast<T*>(worker.scratch) + tiling_.patch_size;
    const void* all = scratch;
    switch (tiling_.filter_source) {
      case FilterSource::in_place: all = operands.weight; break;
      case FilterSource::prepared: all = operands.packed; break;
      // Fetching a copy from another core's cache can take longer than making one. A thread packs
      // in its first task, and notes that in Worker::holds.
      case FilterSource::packed_by_thread:
        if (std::exchange(worker.holds, 0) != 0) pack(operands.weight, scratch);
        break;
      case FilterSource::packed_by_task:
        pack_filters(operands.weight, block, scratch);
        return scratch;
    }
    return moved(static_cast<const T*>(all), layout.offset(block, p_.taps()));
  }

  /// Describes a step to the micro-kernel as C = A B; tiling.hpp has the table of the three forms.
  void multiply(const Step& step, const Task& task, const Box& box, T* sums) const {
    const FilterLayout& filters = tiling_.filter_layout;
    const PixelStrides& result = tiling_.sum_strides;
    const Index bias_step = bias_step_of(p_);
    const Offset* terms = term_offsets_.data() + step.terms.first;
    const BoxSizes sizes = sizes_of(box);

    Product<T> product;
    product.depth = step.terms.size;
    product.accumulate = step.accumulate;
    product.post_ops = step.post_ops;
    product.stream = tiling_.stream;
    const Index group_stride = p_.out_channels * result.channel;

    // The product repeats over the groups and, with the lanes along the pixels, over the axes of
    // the box that lie outside a PixelRun. The last loop is the innermost.
    std::array<BatchAxis, pixel_axes> loops;
    int last_loop = 0;
    loops[0] = {task.groups.size, p_.in_channels * window_strides_.channel,
                filters.group,    p_.out_channels * bias_step,
                group_stride,     group_stride};

    if (tiling_.lanes != Lanes::pixels) {
      product.rows = pixels_in(sizes);
      product.columns = task.outs.size;
      product.a = {.data = step.patch, .rows = window_offsets_.data(), .depths = terms};
      product.b = {step.filters, filters.term, filters.panel};
      if (tiling_.filter_source == FilterSource::prepared && tiling_.lanes == Lanes::channels &&
          !step.is_last) {
        // Weights mostly come from memory, so the next step's part of each panel is prefetched.
        const Index width = step.terms.size * filters.term;
        product.prefetch = {.data = step.filters + width,
                            .rows = ceil_div(task.outs.size, filters.width),
                            .width = width,
                            .stride = filters.panel,
                            .repeat = filters.group};
      }
      product.c = {sums, result.pixel[innermost]};
      if (tiling_.lanes == Lanes::groups) {
        // The groups are the columns rather than a loop, and each column reads its own channel.
        product.columns = std::exchange(loops[0].size, 1);
        product.a.by_column = true;
        product.b.panel = micro_.shape.nr;
      }
    } else {
      const PixelRun run(sizes, window_strides_, result);
      product.rows = task.outs.size;
      product.columns = run.length;
      product.a = {step.filters, filters.out, filters.term};
      product.b = {.data = step.patch, .panel = micro_.shape.nr, .depths = terms};
      product.post_ops.strides = {bias_step, 0};
      product.c = {sums, result.channel};
      // Here the patch is B, and the filters are A.
      std::swap(loops[0].a, loops[0].b);
      for (int axis = 0; axis < run.outermost_axis; ++axis) {
        if (sizes[axis] == 1) continue;
        loops[++last_loop] = {
            sizes[axis], 0, window_strides_.pixel[axis], 0, result.pixel[axis], result.pixel[axis]};
      }
    }
    repeat(product, std::span(loops).first(last_loop + 1));
  }

  /// Runs the product once for each position of the loops. The micro-kernel runs the innermost.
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
  ConvProblem filter_problem_;  ///< With the lanes along the groups, it is groups_as_outputs().
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;
  Tiling tiling_;
  Index most_step_terms_;
  Division division_;
  PixelStrides window_strides_;
  std::vector<Offset> term_offsets_;    ///< They lead from a window's origin to each term.
  std::vector<Offset> window_offsets_;  ///< They lead from the patch to each window's origin.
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
  return Bid{machine.cost_in_tasks(alone.cycles(), alone.tasks()), machine.bytes(alone.scratch()),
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

// A repair seldom runs, so it takes the first solver that fits rather than search for the best.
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
