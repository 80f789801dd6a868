// What the plans of a weight gradient share: running the tasks of a Summing, and adding up the
// slabs.
#pragma once

#include <atomic>

#include "core/text.hpp"
#include "solvers/gradient/summing.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/thread_team.hpp"
#include "solvers/transform/accuracy_check.hpp"

namespace faltung {

/// What a task will need next of two arrays.
template <class T>
using Ahead = std::array<typename Product<T>::Prefetch, 2>;

template <class T>
class SummingPlan : public Plan {
 public:
  void run(const Operands& operands, const Context& context) const final {
    T* const partials = reinterpret_cast<T*>(context.workspace.data());
    Context rest = context;
    rest.workspace = context.workspace.subspan(s_.shared() * sizeof(T));

    const Index blocks = s_.block_count();
    // No transform is exact for integers.
    std::atomic<bool> spoilt = checked_ && has_integer_operands(p_, kernels_, operands);
    parallel_for(rest, tasks_, [&](Index number, const Worker& worker) {
      if (spoilt) return;
      const Index first = s_.boxes.count() * (number / blocks) / s_.slabs;
      const Index end = s_.boxes.count() * (number / blocks + 1) / s_.slabs;
      T* const scratch = reinterpret_cast<T*>(worker.scratch);
      T* const sums =
          s_.delivers_late() ? partials + number * s_.sums_size : scratch + s_.own_scratch;
      const Task task = {operands, s_.block(number % blocks), {first, end - first}, sums, scratch,
                         worker};
      if (!sum(task)) spoilt = true;
      if (!s_.delivers_late()) total(task, {0, task.block.channels.size}, context);
    });
    if (spoilt) {
      context.count_recomputed(p_.groups * p_.out_channels * p_.in_channels * p_.taps());
      repair_->run(operands, context);
    } else if (s_.delivers_late()) {
      parallel_for(rest, totalling_, [&](Index number, const Worker& worker) {
        const Range piece = pieces_.take(number);
        total({operands,
               s_.block(number),
               {},
               partials + number * s_.sums_size,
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
    Range boxes;
    T* sums;
    T* scratch;
    const Worker& worker;
  };

  /// A transform brings a `repair`, which computes all anew.
  SummingPlan(const ConvProblem& problem, const Summing& summing, const Machine& machine,
              PlanPtr repair = nullptr)
      : p_(problem),
        s_(summing),
        kernels_(kernels_for<T>(*machine.resources.kernels, problem.types)),
        micro_(machine.micro_kernel<T>()),
        repair_(std::move(repair)),
        checked_(repair_ && is_checked(machine.resources)),
        pieces_(s_.ins.size,
                std::max<Index>(machine.lanes, s_.ins.size * machine.l1 / 2 / s_.sums_size)) {
    const std::size_t shared = s_.shared() * sizeof(T);
    const ThreadTeam team(machine.resources, s_.cycles, shared);
    tasks_ = team.divide(s_.tasks(), machine.bytes(s_.scratch()));
    if (checked_) {  // Each piece then reads all of grad_output, so they are few.
      pieces_ =
          Blocks(s_.ins.size, ceil_div(s_.ins.size, ceil_div(tasks_.threads, s_.block_count())));
      totalling_ = tasks_;
    } else {
      totalling_.threads =
          std::min(tasks_.threads, ThreadTeam(machine.resources, real(s_.shared())).most());
    }
    totalling_.tasks = s_.block_count() * pieces_.count;
    summary_.threads = tasks_.threads;
    summary_.workspace_bytes = std::max(shared + tasks_.threads * tasks_.scratch_bytes,
                                        repair_ ? repair_->summary().workspace_bytes : 0);
  }

  /// Writes the block's sums over the boxes. Returns false if they need the repair.
  virtual bool sum(const Task& task) const = 0;

  /// Mends the totals of the task's inputs, which start at `first_in` of a block. Returns how many.
  virtual Index check(const Task& /*task*/, Index /*first_in*/, Index /*slab_stride*/) const {
    return 0;
  }

  /// At the block's first channel.
  Source input_of(const Task& task) const {
    return Source(task.operands.input, p_.types.input) +
           (task.block.groups.first * p_.in_channels + task.block.channels.first) *
               p_.input.channel;
  }
  Source grad_output_of(const Task& task) const {
    return Source(task.operands.weight, p_.types.weight) +
           (task.block.groups.first * p_.out_channels + task.block.outs.first) * p_.output.channel;
  }

  /// The operands of the task's box after this one, or at last the place of its block.
  Ahead<T> next_after(const Task& task, Index number) const {
    const FilterBlock& block = task.block;
    if (converts_factors(p_)) return {};
    if (number + 1 == task.boxes.size) return {s_.delivers_late() ? Prefetch{} : place_of(task)};
    const Box outputs = s_.box(task.boxes.first + number + 1);
    const PerPixelAxis<Window> windows = with_batch(p_.batch, p_.axes);
    Box inputs;
    for (int axis = 0; axis < pixel_axes; ++axis)
      inputs[axis] = covered(windows[axis], outputs[axis]);
    return {region(input_of(task), p_.input, block.groups.size * block.channels.size, inputs),
            region(grad_output_of(task), p_.output, block.groups.size * block.outs.size, outputs)};
  }

  /// Half of the product's rows fetch one of the two, and the others the other.
  void multiply_ahead(Product<T> product, const Ahead<T>& ahead) const {
    const Index rows = product.rows;
    const Index half = rows / 2 / micro_.shape.max_mr * micro_.shape.max_mr;
    product.prefetch =
        ahead[ahead[1].rows * ahead[1].width > ahead[0].rows * ahead[0].width ? 1 : 0];
    if (half > 0 && ahead[0].rows > 0 && ahead[1].rows > 0) {
      product.rows = half;
      product.prefetch = ahead[0];
      micro_.multiply(product);
      product.rows = rows - half;
      product.prefetch = ahead[1];
      product.a.data += half * product.a.row;
      product.a.rows = moved(product.a.rows, half);
      product.c.data += half * product.c.stride;
    }
    micro_.multiply(product);
  }

  std::string describe_tasks() const {
    return concat(s_.block_count(), " blocks of ",
                  s_.groups.size > 1 ? concat(s_.groups.size, " groups by ") : "", s_.outs.size,
                  " outputs by ", s_.ins.size, " inputs; ", s_.boxes.count(), " boxes of ",
                  s_.boxes.pixels(), " pixels in ", s_.slabs, s_.slabs > 1 ? " slabs" : " slab");
  }

  ConvProblem p_;
  Summing s_;
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;

 private:
  using Prefetch = typename Product<T>::Prefetch;

  /// About the memory under a box of an image; nothing unless that is mostly wanted.
  static Prefetch region(Source image, const PixelStrides& strides, Index channels,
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

  Prefetch place_of(const Task& task) const {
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
    return {{{block.groups.size, s_.sums.group, to.group},
             {block.outs.size, s_.sums.out, to.out},
             {block.channels.size, s_.sums.in, to.in},
             {p_.axes[0].kernel, s_.sums.tap[0], to.tap[0]},
             {p_.axes[1].kernel, s_.sums.tap[1], to.tap[1]},
             {p_.axes[2].kernel, s_.sums.tap[2], to.tap[2]}}};
  }

  /// Stores a vector of outputs at a time: the caches can follow so many runs of writes, but not
  /// all.
  void deliver(const T* sums, const FilterBlock& block, const Operands& operands) const {
    const OutputStage<T> stage(kernels_, p_.epilogue, operands);
    const FilterStrides to = {p_.weight_group, p_.weight.outer, p_.weight.channel,
                              p_.weight.spatial};
    const Target gradient = Target(operands.output, p_.types.output) + offset_of(block);
    FilterBlock part = block;
    for (Index out = 0; out < block.outs.size; out += kernels_.lanes) {
      part.outs.size = std::min(kernels_.lanes, block.outs.size - out);
      stage.store(sums + out * s_.sums.out, gradient + out * to.out, axes_of(part, to));
    }
  }

  /// Adds up the slabs of a piece of the task's inputs, and delivers it.
  void total(Task task, Range piece, const Context& context) const {
    Range& channels = task.block.channels;
    channels = {channels.first + piece.first, std::min(piece.size, channels.size - piece.first)};
    if (channels.size <= 0) return;
    T* const sums = task.sums + piece.first * s_.sums.in;
    const Index slab_stride = s_.block_count() * s_.sums_size;
    const auto axes = axes_of(task.block, s_.sums);
    for (Index slab = 1; slab < s_.slabs; ++slab)
      kernels_.add(sums + slab * slab_stride, sums, axes.data(), axes.size());
    if (checked_) context.count_recomputed(check(task, piece.first, slab_stride));
    deliver(sums, task.block, task.operands);
  }

  PlanPtr repair_;
  bool checked_;
  Blocks pieces_;
  Division tasks_;
  Division totalling_;
};

/// The slabs are chosen for a few threads, and must stay. More threads get smaller blocks, which
/// changes no sum. narrowed(limits) is like `alone`, with those BlockLimits.
template <class Sums, class Narrowed>
Sums share_blocks(const Sums& alone, const Machine& machine, const Narrowed& narrowed) {
  const ThreadTeam team(machine.resources, alone.cycles, alone.shared() * machine.element_bytes);
  if (!team.is_many() || alone.tasks() % team.most() == 0) return alone;
  return balance_tasks(alone, BlockLimits{alone.groups.size, alone.outs.size, alone.ins.size},
                       {&BlockLimits::groups, &BlockLimits::outs, &BlockLimits::ins}, team, machine,
                       [&](const BlockLimits& limits) {
                         Sums finer = narrowed(limits);
                         finer.slabs = alone.slabs;
                         finer.cycles = alone.cycles;
                         const Index room = machine.workspace - finer.shared();
                         return finer.scratch() <= room ? finer : alone;
                       });
}

/// For a TypedPlan that is made of the problem, its share_blocks(), the machine and `more`.
template <template <class> class TypedPlan, class Sums, class Narrowed, class... More>
Bid summing_bid(const ConvProblem& problem, const Sums& alone, const Machine& machine,
                const Narrowed& narrowed, const More&... more) {
  return {alone.cost, machine.bytes(alone.shared() + alone.scratch()), [=] {
            const Sums shared = share_blocks(alone, machine, narrowed);
            return builder<TypedPlan>(problem, shared, machine, more...)();
          }};
}

}  // namespace faltung
