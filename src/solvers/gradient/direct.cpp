// direct-*, for a weight gradient: each box of pixels is reduced to a matrix product whose sum runs
// over the pixels,
//
//     [input channels and taps x pixels] times [pixels x output channels].
//
// The left factor is a patch of the input, which the micro-kernel reads through the same two tables
// of offsets as in the forward convolution, with rows and depth exchanged. The three solvers differ
// in what the lanes run along; `direct-pixels` forms dot products instead. blocking.hpp has a
// picture of the outer loops.
#include <limits>
#include <optional>
#include <vector>

#include "solvers/gradient/direct_blocking.hpp"
#include "solvers/gradient/gradient_plan.hpp"
#include "solvers/offers.hpp"

namespace faltung {
namespace {

/// An Offset must reach every element of a patch.
constexpr Index largest_patch = std::numeric_limits<Offset>::max();

template <class T>
class DirectGradient final : public GradientPlan<T> {
  using GradientPlan<T>::p_;
  using GradientPlan<T>::kernels_;
  using GradientPlan<T>::micro_;
  using Task = typename GradientPlan<T>::Task;

 public:
  DirectGradient(const ConvProblem& problem, const DirectGradientBlocking& blocking,
                 const Machine& machine)
      : GradientPlan<T>(problem, blocking, machine),
        direct_(blocking),
        sum_kernels_(kernels_for<T>(*machine.resources.kernels, Types::all(problem.types.sums))),
        windows_(direct_.patch.window_strides()),
        terms_(direct_.patch.terms(direct_.lanes == SumLanes::groups ? 1 : direct_.ins.size)) {
    if (direct_.lanes != SumLanes::pixels) origins_ = direct_.patch.origins();
    if (direct_.lanes != SumLanes::groups) return;
    for (Index term = 0; term < (direct_.ins.size - 1) * p_.taps(); ++term)
      terms_.push_back(terms_[term] + static_cast<Offset>(direct_.patch_size / direct_.ins.size));
  }

  std::string describe() const override { return this->describe_tasks(); }

 private:
  bool sum(const Task& task) const override {
    if (direct_.lanes == SumLanes::pixels) fill(kernels_, T{0}, task.sums, direct_.sums_size);
    for (Index number = 0; number < task.boxes.size; ++number) {
      if (number % 4 == 3 && task.worker.cancelled()) break;
      const Box box = direct_.box(task.boxes.first + number);
      if (!direct_.input_in_place) gather(task, box);
      const Source grad_output =
          this->grad_output_of(task) + PixelStrides(p_.output).offset(0, box);
      if (direct_.lanes == SumLanes::pixels) {
        add_dots(task, box, grad_output);
      } else {
        multiply(task, number, box, grad_output);
      }
    }
    return true;
  }

  void gather(const Task& task, const Box& box) const {
    const FilterBlock& block = task.block;
    const Source input = this->input_of(task);
    if (direct_.lanes != SumLanes::groups)
      return direct_.patch.gather(kernels_, input, block.groups.size * block.channels.size, box,
                                  false, task.scratch);
    for (Index in = 0; in < block.channels.size; ++in) {
      direct_.patch.gather(kernels_, input + in * p_.input.channel, block.groups.size, box, false,
                           task.scratch + in * (direct_.patch_size / direct_.ins.size));
    }
  }

  /// Adds box `number` of the task to its sums, with the lanes along the output channels or groups.
  void multiply(const Task& task, Index number, const Box& box, Source grad_output) const {
    const FilterBlock& block = task.block;
    const bool by_group = direct_.lanes == SumLanes::groups;
    const Index group_step = p_.out_channels * p_.output.channel;
    PixelStrides from(p_.output);
    if (by_group) from.channel = group_step;
    T* const copied = task.scratch + direct_.patch_size;

    Product<T> product;
    product.rows = block.channels.size * p_.taps();
    product.columns = by_group ? block.groups.size : block.outs.size;
    product.depth = pixels_in(sizes_of(box));
    product.a = {task.scratch, 0, 0, terms_.data(), origins_.data(), by_group};
    Index group_inputs = p_.in_channels * windows_.channel;
    if (direct_.input_in_place) {
      const Source input = this->input_of(task) + PixelStrides(p_.input).offset(0, box);
      product.a = {input.as<const T>(), p_.input.channel, direct_.pixel_step(p_.input)};
      group_inputs = p_.in_channels * p_.input.channel;
    }
    product.b = {copied, direct_.copy_stride, direct_.boxes.pixels() * direct_.copy_stride};
    product.c = {task.sums, direct_.sums.tap[2]};
    // This loop runs over the groups or the output channels, whichever the lanes do not.
    for (Index other = 0; other < (by_group ? block.outs.size : block.groups.size); ++other) {
      if (direct_.grad_output_in_place) {
        product.b = {grad_output.as<const T>(), direct_.pixel_step(p_.output), micro_.shape.nr};
      } else {
        PackBlock<T> block_of_b = {.from = grad_output.data,
                                   .lines = {product.columns, from.channel},
                                   .to = copied,
                                   .width = direct_.copy_stride,
                                   .panel = product.b.panel};
        for (int axis = 0; axis < pixel_axes; ++axis)
          block_of_b.terms[axis] = {box[axis].size, from.pixel[axis]};
        micro_.pack_b(block_of_b);
      }
      product.accumulate = number > 0;
      this->multiply_and_prefetch(
          product, other == 0 ? this->prefetches_after(task, number) : Prefetches<T>{});
      grad_output = grad_output + (by_group ? p_.output.channel : group_step);
      product.c.data += by_group ? direct_.sums.out : direct_.sums.group;
      if (!by_group) product.a.data += group_inputs;
    }
  }

  /// Adds a box to the task's sums, with the lanes along the pixels.
  void add_dots(const Task& task, const Box& box, Source grad_output) const {
    const FilterBlock& block = task.block;
    const T* left = grad_output.as<const T>();
    PixelStrides strides(p_.output);
    if (!direct_.grad_output_in_place) {
      T* const copied = task.scratch + direct_.patch_size;
      PixelStrides planes(1, direct_.boxes.sizes(), Layout::channels_first);
      planes.channel = direct_.copy_stride;
      transfer(copies_for(kernels_, grad_output.dtype).read, {grad_output.data, strides},
               {copied, planes}, block.groups.size * block.outs.size, box);
      left = copied;
      strides = planes;
    }
    const int axis = direct_.line_axis();
    Dots<T> dots;
    dots.rows = block.outs.size;
    dots.columns = block.channels.size * p_.taps();
    dots.depth = box[innermost].size;
    dots.b_rows = terms_.data();
    dots.lines = {box[axis].size, strides.pixel[axis], windows_.pixel[axis]};
    for (Index group = 0; group < block.groups.size; ++group) {
      dots.c = {task.sums + group * direct_.sums.group, direct_.sums.out};
      for (Index image = 0; image < (axis > 0 ? box[0].size : 1); ++image) {
        for (Index plane = 0; plane < (axis > 1 ? box[1].size : 1); ++plane) {
          const auto start = [&](const PixelStrides& of, Index channels) {
            return group * channels * of.channel + image * of.pixel[0] + plane * of.pixel[1];
          };
          dots.a = {left + start(strides, p_.out_channels), strides.channel};
          dots.b.data = task.scratch + start(windows_, p_.in_channels);
          sum_kernels_.add_dots(direct_.sums.out == 1 ? with_operands_swapped(dots) : dots);
        }
      }
    }
  }

  /// A tile of dot products has four columns, so a single term, as of a bias gradient, does better
  /// as its row.
  static Dots<T> with_operands_swapped(Dots<T> dots) {
    std::swap(dots.rows, dots.columns);
    std::swap(dots.a, dots.b);
    std::swap(dots.lines.a, dots.lines.b);
    dots.b_rows = nullptr;
    return dots;
  }

  DirectGradientBlocking direct_;

  /// These kernels read operands that have the type of the sums.
  const Kernels<T>& sum_kernels_;

  PixelStrides windows_;
  std::vector<Offset> terms_;    ///< Each input channel and tap lies at this offset in a window.
  std::vector<Offset> origins_;  ///< Each pixel's window starts at this offset in the patch.
};

/// Returns a lower bound on the cycles of every blocking.
double least_cycles(const ConvProblem& p, SumLanes lanes, const Machine& machine) {
  const Index width = lanes == SumLanes::channels ? p.out_channels
                      : lanes == SumLanes::groups ? p.groups
                                                  : p.axes[2].output;
  return machine.peak_cycles(real(p.batch * p.groups * p.out_channels) * real(p.pixels()) *
                             real(p.in_channels * p.taps()) * real(machine.vectors(width)) /
                             real(width));
}

Offer offer_direct(const ConvProblem& p, SumLanes lanes, const BidRequest& request) {
  if (lanes == SumLanes::groups && p.groups == 1) return Refusal{"needs more than one group"};
  const Machine machine(request.resources, p);
  if (least_cycles(p, lanes, machine) >= request.to_beat) return Bid{};
  std::optional<DirectGradientBlocking> best;
  const auto consider = [&](const DirectGradientBlocking::Limits& most) {
    const DirectGradientBlocking tried(p, lanes, machine, most);
    if (tried.patch_size <= largest_patch && (!best || tried.beats(*best, machine))) best = tried;
  };
  const Index pixels = lanes == SumLanes::pixels ? 8 * machine.kc : machine.kc / 2;
  const Index row = std::max<Index>(1, p.axes[2].output);
  const Index most_pixels =
      longest_chain * (lanes == SumLanes::pixels ? row / machine.vectors(row) : 1);
  const Index width = lanes == SumLanes::groups ? p.groups : p.groups * p.out_channels;
  for (Index widest = machine.nr; widest <= 4 * machine.nr; widest *= 2) {
    for (const Index sums : {machine.l2 / 4, machine.l2 / 16}) {
      for (const Index scale : {1, 2, 4})
        consider({sums, widest, std::min(scale * pixels, most_pixels)});
    }
    if (widest >= width) break;
  }
  // If the best blocking leaves no room in the workspace for two threads, smaller ones are tried.
  for (Index room = machine.l2 / 16; room >= machine.l1 / 16; room /= 4) {
    if (best && best->shared() + 2 * best->scratch() <= machine.workspace) break;
    consider({room, room < machine.l1 ? machine.lanes : machine.nr,
              std::max<Index>(1, room / machine.nr)});
  }
  if (!best || p.taps() > Patch::most_taps) {
    return Refusal{"needs a smaller kernel: its table of offsets would be too large"};
  }
  return gradient_bid<DirectGradient>(
      p, *best, machine, [=, most = best->limits](const BlockLimits& finer) {
        return DirectGradientBlocking(p, lanes, machine, most, finer);
      });
}

}  // namespace

Offer offer_gradient_channels(const ConvProblem& problem, const BidRequest& request) {
  return offer_direct(problem, SumLanes::channels, request);
}

Offer offer_gradient_groups(const ConvProblem& problem, const BidRequest& request) {
  return offer_direct(problem, SumLanes::groups, request);
}

Offer offer_gradient_pixels(const ConvProblem& problem, const BidRequest& request) {
  return offer_direct(problem, SumLanes::pixels, request);
}

}  // namespace faltung
