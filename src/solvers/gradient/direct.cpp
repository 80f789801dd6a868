// direct-*, for a weight gradient: a product of a patch of the input and a box of grad_output,
// whose sum runs over the box. The tables of offsets of the forward convolution change places.
#include <limits>
#include <optional>
#include <vector>

#include "solvers/gradient/direct_summing.hpp"
#include "solvers/gradient/summing_plan.hpp"
#include "solvers/offers.hpp"

namespace faltung {
namespace {

/// In elements.
constexpr Index largest_patch = std::numeric_limits<Offset>::max();

template <class T>
class DirectGradient final : public SummingPlan<T> {
  using SummingPlan<T>::p_;
  using SummingPlan<T>::kernels_;
  using SummingPlan<T>::micro_;
  using Task = typename SummingPlan<T>::Task;

 public:
  DirectGradient(const ConvProblem& problem, const DirectSumming& summing, const Machine& machine)
      : SummingPlan<T>(problem, summing, machine),
        t_(summing),
        working_(kernels_for<T>(*machine.resources.kernels, Types::all(problem.types.sums))),
        windows_(t_.patch.window_strides()),
        terms_(t_.patch.terms(t_.lanes == SumLanes::groups ? 1 : t_.ins.size)) {
    if (t_.lanes != SumLanes::pixels) origins_ = t_.patch.origins();
    if (t_.lanes != SumLanes::groups) return;
    for (Index term = 0; term < (t_.ins.size - 1) * p_.taps(); ++term)
      terms_.push_back(terms_[term] + static_cast<Offset>(t_.patch_size / t_.ins.size));
  }

  std::string describe() const override { return this->describe_tasks(); }

 private:
  bool sum(const Task& task) const override {
    if (t_.lanes == SumLanes::pixels) fill(kernels_, T{0}, task.sums, t_.sums_size);
    for (Index number = 0; number < task.boxes.size; ++number) {
      if (number % 4 == 3 && task.worker.cancelled()) break;
      const Box box = t_.box(task.boxes.first + number);
      if (!t_.input_in_place) gather(task, box);
      const Source grad_output =
          this->grad_output_of(task) + PixelStrides(p_.output).offset(0, box);
      if (t_.lanes == SumLanes::pixels) {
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
    if (t_.lanes != SumLanes::groups)
      return t_.patch.gather(kernels_, input, block.groups.size * block.channels.size, box, false,
                             task.scratch);
    for (Index in = 0; in < block.channels.size; ++in) {
      t_.patch.gather(kernels_, input + in * p_.input.channel, block.groups.size, box, false,
                      task.scratch + in * (t_.patch_size / t_.ins.size));
    }
  }

  void multiply(const Task& task, Index number, const Box& box, Source grad_output) const {
    const FilterBlock& block = task.block;
    const bool by_group = t_.lanes == SumLanes::groups;
    const Index group_step = p_.out_channels * p_.output.channel;
    PixelStrides from(p_.output);
    if (by_group) from.channel = group_step;
    T* const copied = task.scratch + t_.patch_size;

    Product<T> product;
    product.rows = block.channels.size * p_.taps();
    product.columns = by_group ? block.groups.size : block.outs.size;
    product.depth = pixels_in(sizes_of(box));
    product.a = {task.scratch, 0, 0, terms_.data(), origins_.data(), by_group};
    Index group_inputs = p_.in_channels * windows_.channel;
    if (t_.input_in_place) {
      const Source input = this->input_of(task) + PixelStrides(p_.input).offset(0, box);
      product.a = {input.as<const T>(), p_.input.channel, t_.pixel_step(p_.input)};
      group_inputs = p_.in_channels * p_.input.channel;
    }
    product.b = {copied, t_.row, t_.boxes.pixels() * t_.row};
    product.c = {task.sums, t_.sums.tap[2]};
    for (Index other = 0; other < (by_group ? block.outs.size : block.groups.size); ++other) {
      if (t_.in_place) {
        product.b = {grad_output.as<const T>(), t_.pixel_step(p_.output), micro_.shape.nr};
      } else {
        PackBlock<T> block_of_b = {.from = grad_output.data,
                                   .lines = {product.columns, from.channel},
                                   .to = copied,
                                   .width = t_.row,
                                   .panel = product.b.panel};
        for (int axis = 0; axis < pixel_axes; ++axis)
          block_of_b.terms[axis] = {box[axis].size, from.pixel[axis]};
        micro_.pack_b(block_of_b);
      }
      product.accumulate = number > 0;
      this->multiply_ahead(product, other == 0 ? this->next_after(task, number) : Ahead<T>{});
      grad_output = grad_output + (by_group ? p_.output.channel : group_step);
      product.c.data += by_group ? t_.sums.out : t_.sums.group;
      if (!by_group) product.a.data += group_inputs;
    }
  }

  void add_dots(const Task& task, const Box& box, Source grad_output) const {
    const FilterBlock& block = task.block;
    const T* left = grad_output.as<const T>();
    PixelStrides strides(p_.output);
    if (!t_.in_place) {
      T* const copied = task.scratch + t_.patch_size;
      PixelStrides planes(1, t_.boxes.sizes(), Layout::channels_first);
      planes.channel = t_.row;
      transfer(copies_for(kernels_, grad_output.dtype).read, {grad_output.data, strides},
               {copied, planes}, block.groups.size * block.outs.size, box);
      left = copied;
      strides = planes;
    }
    const int axis = t_.line_axis();
    Dots<T> dots;
    dots.rows = block.outs.size;
    dots.columns = block.channels.size * p_.taps();
    dots.depth = box[innermost].size;
    dots.b_rows = terms_.data();
    dots.lines = {box[axis].size, strides.pixel[axis], windows_.pixel[axis]};
    for (Index group = 0; group < block.groups.size; ++group) {
      dots.c = {task.sums + group * t_.sums.group, t_.sums.out};
      for (Index image = 0; image < (axis > 0 ? box[0].size : 1); ++image) {
        for (Index plane = 0; plane < (axis > 1 ? box[1].size : 1); ++plane) {
          const auto start = [&](const PixelStrides& of, Index channels) {
            return group * channels * of.channel + image * of.pixel[0] + plane * of.pixel[1];
          };
          dots.a = {left + start(strides, p_.out_channels), strides.channel};
          dots.b.data = task.scratch + start(windows_, p_.in_channels);
          working_.add_dots(t_.sums.out == 1 ? turned(dots) : dots);
        }
      }
    }
  }

  /// A tile has four columns, so a lone term, as of a bias, does better as its row.
  static Dots<T> turned(Dots<T> dots) {
    std::swap(dots.rows, dots.columns);
    std::swap(dots.a, dots.b);
    std::swap(dots.lines.a, dots.lines.b);
    dots.b_rows = nullptr;
    return dots;
  }

  DirectSumming t_;
  const Kernels<T>& working_;
  PixelStrides windows_;
  std::vector<Offset> terms_;
  std::vector<Offset> origins_;
};

/// No blocking costs less.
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
  std::optional<DirectSumming> best;
  const auto consider = [&](const DirectSumming::Limits& most) {
    const DirectSumming tried(p, lanes, machine, most);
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
  for (Index room = machine.l2 / 16; room >= machine.l1 / 16; room /= 4) {
    if (best && best->shared() + 2 * best->scratch() <= machine.workspace) break;
    consider({room, room < machine.l1 ? machine.lanes : machine.nr,
              std::max<Index>(1, room / machine.nr)});
  }
  if (!best || p.taps() > Patch::most_taps) {
    return Refusal{"needs a smaller kernel: its table of offsets would be too large"};
  }
  return summing_bid<DirectGradient>(p, *best, machine,
                                     [=, most = best->limits](const BlockLimits& finer) {
                                       return DirectSumming(p, lanes, machine, most, finer);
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
