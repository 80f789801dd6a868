// The base of the plans of a weight gradient. It runs the tasks of a GradientBlocking, adds up the
// partial sums of the slabs, and stores them. blocking.hpp has a picture of the loops; a solver
// supplies the sum of one task.
#pragma once

#include <atomic>

#include "core/text.hpp"
#include "solvers/gradient/blocking.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/thread_team.hpp"
#include "solvers/transform/accuracy_check.hpp"

namespace faltung {

/// The parts of two arrays that a task will need next.
template <class T>
using Prefetches = std::array<typename Product<T>::Prefetch, 2>;

template <class T>
class GradientPlan : public Plan {
 public:
  void run(const Operands& operands, const Context& context) const final {
    T* const partials = reinterpret_cast<T*>(context.workspace.data());
    Context rest = context;
    rest.workspace = context.workspace.subspan(blocking_.shared() * sizeof(T));

    const Index blocks = blocking_.block_count();
    // Integers must give an exact result, which no transform does, so they go straight to the
    // repair.
    std::atomic<bool> needs_repair = checked_ && has_integer_operands(p_, kernels_, operands);
    parallel_for(rest, tasks_, [&](Index number, const Worker& worker) {
      if (needs_repair) return;
      const Index first = blocking_.boxes.count() * (number / blocks) / blocking_.slabs;
      const Index end = blocking_.boxes.count() * (number / blocks + 1) / blocking_.slabs;
      T* const scratch = reinterpret_cast<T*>(worker.scratch);
      T* const sums = blocking_.stores_late() ? partials + number * blocking_.sums_size
                                              : scratch + blocking_.own_scratch;
      const Task task = {
          operands, blocking_.block(number % blocks), {first, end - first}, sums, scratch, worker};
      if (!sum(task)) needs_repair = true;
      if (!blocking_.stores_late()) reduce_and_store(task, {0, task.block.channels.size}, context);
    });
    if (needs_repair) {
      context.count_recomputed(p_.groups * p_.out_channels * p_.in_channels * p_.taps());
      repair_->run(operands, context);
    } else if (blocking_.stores_late()) {
      parallel_for(rest, reducing_, [&](Index number, const Worker& worker) {
        const Range piece = pieces_.take(number);
        reduce_and_store({operands,
                          blocking_.block(number),
                          {},
                          partials + number * blocking_.sums_size,
                          reinterpret_cast<T*>(worker.scratch),
                          worker},
                         piece, context);
      });
    }
  }

 protected:
  struct Task {
    const Operands& operands;
    FilterBlock block;
    Range boxes;  ///< These are the boxes of the task's slab.
    T* sums;
    T* scratch;
    const Worker& worker;
  };

  /// A solver that uses a transform passes a `repair`: a direct plan that computes the whole
  /// gradient again.
  GradientPlan(const ConvProblem& problem, const GradientBlocking& blocking, const Machine& machine,
               PlanPtr repair = nullptr)
      : p_(problem),
        blocking_(blocking),
        kernels_(kernels_for<T>(*machine.resources.kernels, problem.types)),
        micro_(machine.micro_kernel<T>()),
        repair_(std::move(repair)),
        checked_(repair_ && is_checked(machine.resources)),
        pieces_(blocking_.ins.size, std::max<Index>(machine.lanes, blocking_.ins.size * machine.l1 /
                                                                       2 / blocking_.sums_size)) {
    const std::size_t shared = blocking_.shared() * sizeof(T);
    const ThreadTeam team(machine.resources, blocking_.cycles, shared);
    tasks_ = team.divide(blocking_.tasks(), machine.bytes(blocking_.scratch()));
    if (checked_) {
      // The check of each piece reads all of grad_output, so the pieces should be few.
      pieces_ =
          Blocks(blocking_.ins.size,
                 ceil_div(blocking_.ins.size, ceil_div(tasks_.threads, blocking_.block_count())));
      reducing_ = tasks_;
    } else {
      reducing_.threads =
          std::min(tasks_.threads, ThreadTeam(machine.resources, real(blocking_.shared())).most());
    }
    reducing_.tasks = blocking_.block_count() * pieces_.count;
    summary_.threads = tasks_.threads;
    summary_.workspace_bytes = std::max(shared + tasks_.threads * tasks_.scratch_bytes,
                                        repair_ ? repair_->summary().workspace_bytes : 0);
  }

  /// Writes the block's sums over the task's boxes. Returns false if they need the repair.
  virtual bool sum(const Task& task) const = 0;

  /// Runs the accuracy check on the totals of the task's input channels, which start at `first_in`
  /// within their block. Returns the number of sums that it recomputed.
  virtual Index check(const Task& /*task*/, Index /*first_in*/, Index /*slab_stride*/) const {
    return 0;
  }

  /// Returns the input at the block's first channel.
  Source input_of(const Task& task) const {
    return Source(task.operands.input, p_.types.input) +
           (task.block.groups.first * p_.in_channels + task.block.channels.first) *
               p_.input.channel;
  }

  /// Returns grad_output, which travels as the `weight` operand, at the block's first channel.
  Source grad_output_of(const Task& task) const {
    return Source(task.operands.weight, p_.types.weight) +
           (task.block.groups.first * p_.out_channels + task.block.outs.first) * p_.output.channel;
  }

  /// Returns what to prefetch during box `number` of a task: the operands of the next box or,
  /// during the last, the block's place in the gradient.
  Prefetches<T> prefetches_after(const Task& task, Index number) const {
    const FilterBlock& block = task.block;
    if (converts_factors(p_)) return {};
    if (number + 1 == task.boxes.size)
      return {blocking_.stores_late() ? Prefetch{} : prefetch_of_result(task)};
    const Box outputs = blocking_.box(task.boxes.first + number + 1);
    const PerPixelAxis<Window> windows = with_batch(p_.batch, p_.axes);
    Box inputs;
    for (int axis = 0; axis < pixel_axes; ++axis)
      inputs[axis] = covered(windows[axis], outputs[axis]);
    return {
        prefetch_of_box(input_of(task), p_.input, block.groups.size * block.channels.size, inputs),
        prefetch_of_box(grad_output_of(task), p_.output, block.groups.size * block.outs.size,
                        outputs)};
  }

  /// Runs a product. One call of the micro-kernel prefetches only one array, so each half of the
  /// rows takes one. If the rows are too few for that, only the larger array is prefetched.
  void multiply_and_prefetch(Product<T> product, const Prefetches<T>& prefetches) const {
    const Index rows = product.rows;
    const Index half = rows / 2 / micro_.shape.max_mr * micro_.shape.max_mr;
    product.prefetch = prefetches[prefetches[1].rows * prefetches[1].width >
                                          prefetches[0].rows * prefetches[0].width
                                      ? 1
                                      : 0];
    if (half > 0 && prefetches[0].rows > 0 && prefetches[1].rows > 0) {
      product.rows = half;
      product.prefetch = prefetches[0];
      micro_.multiply(product);
      product.rows = rows - half;
      product.prefetch = prefetches[1];
      product.a.data += half * product.a.row;
      product.a.rows = moved(product.a.rows, half);
      product.c.data += half * product.c.stride;
    }
    micro_.multiply(product);
  }

  std::string describe_tasks() const {
    return concat(blocking_.block_count(), " blocks of ",
                  blocking_.groups.size > 1 ? concat(blocking_.groups.size, " groups by ") : "",
                  blocking_.outs.size, " outputs by ", blocking_.ins.size, " inputs; ",
                  blocking_.boxes.count(), " boxes of ", blocking_.boxes.pixels(), " pixels in ",
                  blocking_.slabs, blocking_.slabs > 1 ? " slabs" : " slab");
  }

  ConvProblem p_;
  GradientBlocking blocking_;
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;

 private:
  using Prefetch = typename Product<T>::Prefetch;

  /// Returns a prefetch of the memory that a box of an image spans. It is empty if less than half
  /// of that memory is wanted.
  static Prefetch prefetch_of_box(Source image, const PixelStrides& strides, Index channels,
                                  const Box& box) {
    Index span = 1;
    Index pixels = 1;
    for (int axis = 0; axis < pixel_axes; ++axis) {
      if (box[axis].size <= 0 || strides.pixel[axis] < 0) return {};
      span += (box[axis].size - 1) * strides.pixel[axis];
      pixels *= box[axis].size;
    }
    const T* first = (image + strides.offset(0, box)).template as<const T>();
    const Index step = strides.pixel[innermost];
    if (strides.channel != 1)
      return span <= 2 * pixels ? Prefetch{first, channels, span, strides.channel} : Prefetch{};
    if (span <= 2 * pixels * channels) return {first, 1, span + channels};
    return step > 0 && span <= 2 * pixels * step
               ? Prefetch{first, ceil_div(span, step), channels, step}
               : Prefetch{};
  }

  Prefetch prefetch_of_result(const Task& task) const {
    const FilterBlock& block = task.block;
    const bool channels_last =
        p_.weight.channel == 1 && p_.weight.outer == p_.in_channels * p_.taps();
    if (!channels_last && p_.weight.channel != p_.taps()) return {};
    const Index rows_each = channels_last ? p_.taps() : 1;
    return {static_cast<const T*>(task.operands.output) + offset_of(block),
            block.outs.size * rows_each, block.channels.size * p_.weight.channel,
            p_.weight.outer / rows_each};
  }

  Index offset_of(const FilterBlock& block) const {
    return block.groups.first * p_.weight_group + block.outs.first * p_.weight.outer +
           block.channels.first * p_.weight.channel;
  }

  /// Returns the axes of a copy from a block's sums to an array with these strides.
  std::array<CopyAxis, 3 + spatial_axes> axes_of(const FilterBlock& block,
                                                 const FilterStrides& to) const {
    return {{{block.groups.size, blocking_.sums.group, to.group},
             {block.outs.size, blocking_.sums.out, to.out},
             {block.channels.size, blocking_.sums.in, to.in},
             {p_.axes[0].kernel, blocking_.sums.tap[0], to.tap[0]},
             {p_.axes[1].kernel, blocking_.sums.tap[1], to.tap[1]},
             {p_.axes[2].kernel, blocking_.sums.tap[2], to.tap[2]}}};
  }

  /// Stores a block's sums, one vector of output channels at a time. The caches can follow that
  /// many streams of writes, but not one for every channel.
  void store_block(const T* sums, const FilterBlock& block, const Operands& operands) const {
    const OutputStage<T> stage(kernels_, p_.epilogue, operands);
    const FilterStrides to = {p_.weight_group, p_.weight.outer, p_.weight.channel,
                              p_.weight.spatial};
    const Target gradient = Target(operands.output, p_.types.output) + offset_of(block);
    FilterBlock part = block;
    for (Index out = 0; out < block.outs.size; out += kernels_.lanes) {
      part.outs.size = std::min(kernels_.lanes, block.outs.size - out);
      stage.store(sums + out * blocking_.sums.out, gradient + out * to.out, axes_of(part, to));
    }
  }

  /// Adds up the slabs' partial sums for a piece of the block's input channels, checks the totals,
  /// and stores them.
  void reduce_and_store(Task task, Range piece, const Context& context) const {
    Range& channels = task.block.channels;
    channels = {channels.first + piece.first, std::min(piece.size, channels.size - piece.first)};
    if (channels.size <= 0) return;
    T* const sums = task.sums + piece.first * blocking_.sums.in;
    const Index slab_stride = blocking_.block_count() * blocking_.sums_size;
    const auto axes = axes_of(task.block, blocking_.sums);
    for (Index slab = 1; slab < blocking_.slabs; ++slab)
      kernels_.add(sums + slab * slab_stride, sums, axes.data(), axes.size());
    if (checked_) context.count_recomputed(check(task, piece.first, slab_stride));
    store_block(sums, task.block, task.operands);
  }

  PlanPtr repair_;
  bool checked_;
  Blocks pieces_;  ///< The final reduction cuts a block's input channels into these pieces.
  Division tasks_;
  Division reducing_;
};

/// Returns the blocking for the thread team, given the one for a thread `alone`. The slabs must
/// stay as they are, so more threads get smaller blocks, which changes no sum. narrowed(limits)
/// returns a blocking like `alone` within those BlockLimits.
template <class Blocking, class Narrowed>
Blocking narrow_for_threads(const Blocking& alone, const Machine& machine,
                            const Narrowed& narrowed) {
  const ThreadTeam team(machine.resources, alone.cycles, alone.shared() * machine.element_bytes);
  if (!team.is_many() || alone.tasks() % team.most() == 0) return alone;
  return balance_tasks(alone, BlockLimits{alone.groups.size, alone.outs.size, alone.ins.size},
                       {&BlockLimits::groups, &BlockLimits::outs, &BlockLimits::ins}, team, machine,
                       [&](const BlockLimits& limits) {
                         Blocking finer = narrowed(limits);
                         finer.slabs = alone.slabs;
                         finer.cycles = alone.cycles;
                         const Index room = machine.workspace - finer.shared();
                         return finer.scratch() <= room ? finer : alone;
                       });
}

/// Returns the bid of a solver whose plan is TypedPlan<T>(problem, blocking, machine, more...). The
/// blocking is narrowed for the threads only if the plan is built.
template <template <class> class TypedPlan, class Blocking, class Narrowed, class... More>
Bid gradient_bid(const ConvProblem& problem, const Blocking& alone, const Machine& machine,
                 const Narrowed& narrowed, const More&... more) {
  return {alone.cost, machine.bytes(alone.shared() + alone.scratch()), [=] {
            const Blocking shared = narrow_for_threads(alone, machine, narrowed);
            return builder<TypedPlan>(problem, shared, machine, more...)();
          }};
}

}  // namespace faltung
