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
#include "solvers/sharing.hpp"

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
        kernels_(kernels_for<T>(*machine.resources.kernels, problem.dtype)),
        tiling_(alone),
        longest_sum_(2 * machine.depth()) {
    const Crew crew(machine.resources, alone.cycles());
    // What is repaired must not depend on the threads.
    if (!repairs) {
      tiling_ = share_out(alone, alone.limits, {&Limits::groups, &Limits::pixels, &Limits::outs},
                          crew, machine, [&](const Limits& most) {
                            return Tiling(p_, alone.lanes, machine, most).estimate(p_, machine);
                          });
    }
    division_ = crew.divide(tiling_.tasks(), machine.bytes(tiling_.scratch()));
    summary_.threads = division_.threads;
    summary_.workspace_bytes = division_.threads * division_.scratch_bytes;
    if (tiling_.filters == Filters::prepared) {
      const FilterLayout& layout = tiling_.filter_layout;
      summary_.packing = {concat("direct ", static_cast<int>(tiling_.lanes), ' ', layout.width, ' ',
                                 layout.out, ' ', layout.term),
                          machine.bytes(tiling_.packed_size)};
    }
    windows_ = tiling_.patch.window_strides();
    terms_ = tiling_.patch.terms(tiling_.channels.size);
    if (tiling_.lanes != Lanes::pixels) origins_ = tiling_.patch.origins();
  }

  std::string describe() const override { return tiling_.describe(); }

  void pack(const void* weight, void* packed) const override {
    tiling_.filter_layout.pack(kernels_, weights_, {weight, p_.dtype}, FilterBlock::whole(weights_),
                               static_cast<T*>(packed));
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

    const T* bias = result.bias();
    if (p_.epilogue.bias == BiasKind::vector && outs.step > 1) {
      T* const gathered = staging + tiling_.staging_size;
      copy(kernels_, bias, gathered, {{outs.count, outs.step, 1}});
      bias = gathered;
    }
    result.start();
    form_sums(operands, task, computed(result.box()), bias, result.data(), worker);
    result.deliver();
  }

  /// What one call of the kernel adds to a task's sums.
  struct Step {
    const T* patch;
    const T* filters;
    Range terms;  ///< Of the patch.
    const T* bias;
    bool adds;  ///< Whether the sums already hold something.
    bool last;
  };

  void form_sums(const Operands& operands, const Task& task, const Box& box, const T* bias, T* sums,
                 const Worker& worker) const {
    T* const patch = reinterpret_cast<T*>(worker.scratch);
    Step step = {patch, nullptr, {}, bias, p_.epilogue.residual, false};
    for (Index chunk = 0; chunk < tiling_.channels.count; ++chunk) {
      if (chunk % 4 == 3 && worker.cancelled()) return;
      const Range channels = tiling_.channels[chunk];
      const Index first_in = task.groups.first * p_.in_channels + channels.first;
      tiling_.patch.gather(kernels_, Source(operands.input, p_.dtype) + first_in * p_.input.channel,
                           task.groups.size * channels.size, box, chunk > 0, patch);
      const T* filters = find_filters(operands, {task.groups, task.outs, channels}, worker);

      // A very large kernel is summed in parts too, which keeps the rounding error small.
      const Index terms = channels.size * p_.taps();
      step.terms = {};
      do {
        step.terms = {step.terms.end(), std::min(longest_sum_, terms - step.terms.end())};
        step.filters = moved(filters, step.terms.first * tiling_.filter_layout.term);
        step.last = channels.end() == p_.in_channels && step.terms.end() == terms;
        multiply(step, task, box, sums);
        step.bias = nullptr;
        step.adds = true;
      } while (step.terms.end() < terms);
    }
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
      case Filters::packed_by_task:
        layout.pack(kernels_, weights_, {operands.weight, p_.dtype}, block, scratch);
        return scratch;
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
    product.bias = step.bias;
    product.stream = tiling_.stream;
    if (step.last) product.activation = p_.epilogue.activation;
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
      product.bias_strides = {0, bias_step};
      if (tiling_.filters == Filters::prepared && tiling_.lanes == Lanes::channels && !step.last) {
        const Index width = step.terms.size * filters.term;
        product.upcoming = {.data = step.filters + width,
                            .rows = ceil_div(task.outs.size, filters.width),
                            .width = width,
                            .stride = filters.panel,
                            .repeat = filters.group};
      }
      product.c = {sums, result.pixel[innermost]};
      if (tiling_.lanes == Lanes::groups) {
        product.columns = std::exchange(loops[0].size, 1);
        product.a.by_column = true;
        product.b.panel = kernels_.panel;
      }
    } else {
      const PixelRun run(sizes, windows_, result);
      product.rows = task.outs.size;
      product.columns = run.length;
      product.a = {step.filters, filters.out, filters.term};
      product.b = {.data = step.patch, .panel = kernels_.panel, .depths = terms};
      product.bias_strides = {bias_step, 0};
      product.c = {sums, result.channel};
      std::swap(loops[0].a, loops[0].b);
      for (int axis = 0; axis < run.outermost; ++axis) {
        if (sizes[axis] == 1) continue;
        loops[++rank] = {sizes[axis],       0, windows_.pixel[axis], 0, result.pixel[axis],
                         result.pixel[axis]};
      }
    }
    if (step.adds) product.addend = {product.c.data, product.c.stride};
    repeat(product, std::span(loops).first(rank + 1));
  }

  /// The kernel runs the innermost loop itself.
  void repeat(Product<T>& product, std::span<const BatchAxis> loops) const {
    const BatchAxis& loop = loops.front();
    if (loops.size() == 1) {
      product.repeat = loop;
      return kernels_.multiply(product);
    }
    for (Index at = 0; at < loop.size; ++at) {
      Product<T> one = product;
      one.a.data = moved(one.a.data, at * loop.a);
      one.b.data = moved(one.b.data, at * loop.b);
      one.bias = moved(one.bias, at * loop.bias);
      one.addend.data = moved(one.addend.data, at * loop.c);
      one.c.data += at * loop.c;
      repeat(one, loops.subspan(1));
    }
  }

  ConvProblem p_;
  ConvProblem weights_;  ///< The problem as the filters' layout sees it.
  const Kernels<T>& kernels_;
  Tiling tiling_;
  Index longest_sum_;
  Division division_;
  PixelStrides windows_;
  std::vector<Offset> terms_;
  std::vector<Offset> origins_;
};

Offer offer_direct(const ConvProblem& problem, Lanes lanes, const Tender& tender,
                   bool repairs = false) {
  if (lanes == Lanes::groups && problem.groups == 1) return Refusal{"needs more than one group"};
  const Machine machine(tender.resources, problem);
  if (Tiling::least_cycles(problem, lanes, machine) >= tender.to_beat) return Bid{};
  const Tiling alone = Tiling::for_one_thread(problem, lanes, machine);
  if (problem.taps() > Patch::most_taps || alone.patch_size > std::numeric_limits<Offset>::max()) {
    return Refusal{"needs a smaller kernel: its table of offsets would be too large"};
  }
  return Bid{machine.in_tasks(alone.cycles(), alone.tasks()), machine.bytes(alone.scratch()),
             builder<DirectPlan>(problem, alone, machine, repairs)};
}

}  // namespace

Offer offer_direct_channels(const ConvProblem& problem, const Tender& tender) {
  return offer_direct(problem, Lanes::channels, tender);
}

Offer offer_direct_pixels(const ConvProblem& problem, const Tender& tender) {
  return offer_direct(problem, Lanes::pixels, tender);
}

Offer offer_direct_groups(const ConvProblem& problem, const Tender& tender) {
  return offer_direct(problem, Lanes::groups, tender);
}

// It seldom runs, so it is not worth a search for the best.
Choice plan_repair(ConvProblem problem, const Resources& resources, const PartPlanner& parts) {
  problem.prepared = false;
  const Tender tender = {resources, parts};
  const bool wide = problem.out_channels > 2 * max_tile_rows;
  for (const Lanes lanes : {Lanes::channels, Lanes::pixels}) {
    if (lanes == Lanes::channels && !wide) continue;
    const Offer offer = offer_direct(problem, lanes, tender, true);
    const Bid* bid = std::get_if<Bid>(&offer);
    if (bid != nullptr && bid->workspace_bytes <= resources.workspace_limit) return bid->accept();
  }
  return std::get<Bid>(offer_reference(problem, tender)).accept();
}

}  // namespace faltung
