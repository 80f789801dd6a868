// shift-add: sums over the input channels first. One 1x1 convolution gives an image for each tap
// and output, and these are shifted and added. It fills the vectors however few the outputs are,
// reads the input once, and multiplies neither padding nor the zeros of a transposed convolution.
#include <utility>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/box_result.hpp"
#include "solvers/machine.hpp"
#include "solvers/offers.hpp"

namespace faltung {
namespace {

/// The taps are added in one run, so their number bounds the error.
constexpr Index most_taps = 1024;

using Sizes = PerPixelAxis<Index>;

Index count_of(const Sizes& sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

/// Boxes of at most so many pixels. An axis is whole before an outer one grows.
struct Boxes {
  PerPixelAxis<Blocks> axes;
  Sizes sizes{};
  Index count = 1;

  Boxes() = default;
  Boxes(const Sizes& lengths, Index pixels) {
    for (int axis = innermost; axis >= 0; --axis) {
      axes[axis] = Blocks(lengths[axis], std::max<Index>(pixels, 1));
      sizes[axis] = axes[axis].size;
      count *= axes[axis].count;
      pixels = axes[axis].count == 1 ? pixels / sizes[axis] : 1;
    }
  }

  Box take(Index& number) const {
    Box box;
    for (int axis = innermost; axis >= 0; --axis) box[axis] = axes[axis].take(number);
    return box;
  }
};

/// A band is the part of the output whose taps' images are held at once.
struct Banding {
  Blocks outs;
  Boxes bands;
  Sizes inputs{};  ///< Under a band. It is the same for all, so that one plan serves them.

  Banding(const ConvProblem& p, Index most_outs, Index pixels)
      : outs(p.out_channels, most_outs),
        bands({p.batch, p.axes[0].output, p.axes[1].output, p.axes[2].output}, pixels) {
    const PerPixelAxis<Window> windows = with_batch(p.batch, p.axes);
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const Window& w = windows[axis];
      const Index size = bands.sizes[axis];
      inputs[axis] = std::min(
          w.input, p.pass == Pass::forward ? w.reach(size) : (size + w.span() - 2) / w.stride + 1);
    }
  }

  /// Cuts pixels while they are many and neighbouring bands share few, and outputs otherwise.
  static Banding within(const ConvProblem& p, Index room) {
    constexpr Index enough_pixels = 512;
    Banding best(p, p.out_channels, p.batch * p.pixels());
    while (count_of(best.inputs) * best.outs.size > room / p.taps()) {
      const Banding fewer(p, best.outs.size, count_of(best.bands.sizes) / 2);
      const Index now = count_of(best.inputs);
      const bool cheap = now > enough_pixels && 3 * count_of(fewer.inputs) <= 2 * now;
      if (!cheap && best.outs.size > 1) {
        best.outs = Blocks(p.out_channels, ceil_div(best.outs.size, 2));
      } else if (count_of(fewer.inputs) < now) {
        best = fewer;
      } else {
        break;
      }
    }
    return best;
  }
};

template <class T>
class ShiftAddPlan final : public Plan {
 public:
  ShiftAddPlan(const ConvProblem& problem, const Banding& banding, Layout layout,
               const Resources& resources, const PartPlanner& planner)
      : p_(problem),
        windows_(with_batch(p_.batch, p_.axes)),
        kernels_(kernels_for<T>(*resources.kernels, p_.dtype)),
        banding_(banding),
        layout_(layout),
        columns_(p_.taps() * banding.outs.size),
        images_(columns_, banding.inputs, layout) {
    const Machine machine(resources, p_.dtype);
    weight_bytes_ = machine.bytes(p_.in_channels * columns_);
    shared_bytes_ = weight_bytes_ + machine.bytes(columns_ * count_of(banding.inputs));
    Resources rest = resources;
    rest.workspace_limit -= std::min(shared_bytes_, rest.workspace_limit);
    product_ = planner.plan(as_pointwise(), rest);

    const Index room = std::clamp<Index>(
        static_cast<Index>(rest.workspace_limit / sizeof(T)) - machine.whole_lines(1), 1,
        machine.l2 / 8);
    cut_tasks(room);
    const double adding = adding_cycles(machine);
    const Index held = columns_ * count_of(banding.inputs);
    const double band = product_->summary().cost + adding +
                        (held > machine.l3 / 8 ? 6 : 2) * machine.fetch_cycles(held);
    const double arranging = machine.copy_cycles(Move::elements, p_.in_channels, columns_);
    summary_.cost =
        real(p_.groups * banding.outs.count) * (arranging + real(banding.bands.count) * band);

    division_.scratch_bytes = machine.bytes(channels_.size * count_of(boxes_.sizes));
    division_.threads = useful_threads(rest, adding, division_.scratch_bytes);
    const Index results = banding.outs.size * count_of(banding.bands.sizes);
    if (division_.threads > 1)
      cut_tasks(std::min(channels_.size * count_of(boxes_.sizes),
                         ceil_div(results, 2 * division_.threads)));
    division_.tasks = channels_.count * boxes_.count;
    summary_.threads = std::max(division_.threads, product_->summary().threads);
    summary_.workspace_bytes =
        shared_bytes_ +
        std::max(product_->summary().workspace_bytes, division_.threads * division_.scratch_bytes);
    summary_.details =
        concat(p_.groups * banding.outs.count * banding.bands.count, " bands of ", columns_,
               " taps and outputs, each with ", product_->summary().details);
  }

  void run(const Operands& operands, const Context& context) const override {
    T* const weights = reinterpret_cast<T*>(context.workspace.data());
    T* const images = reinterpret_cast<T*>(context.workspace.data() + weight_bytes_);
    Context rest = context;
    rest.workspace = context.workspace.subspan(shared_bytes_);
    const Blocks& outs = banding_.outs;
    for (Index group = 0; group < p_.groups; ++group) {
      for (Index block = 0; block < outs.count; ++block) {
        // The last block starts early rather than fall short.
        const Index first = std::min(outs[block].first, outs.total - outs.size);
        arrange_weights(static_cast<const T*>(operands.weight) + group * p_.weight_group, first,
                        weights, rest);
        for (Index number = 0; number < banding_.bands.count; ++number) {
          const Band band = find_band(number, group * p_.out_channels + first, images);
          const Index start = PixelStrides(p_.input).offset(group * p_.in_channels, band.inputs);
          product_->run({.input = static_cast<const T*>(operands.input) + start,
                         .weight = weights,
                         .output = images},
                        rest);
          parallel_for(rest, division_, [&](Index task, const Worker& worker) {
            add_up(operands, band, task, reinterpret_cast<T*>(worker.scratch));
          });
        }
      }
    }
  }

 private:
  struct Band {
    Box outputs;
    Box inputs;
    Index first_out;
    const T* images;
  };

  bool forward() const { return p_.pass == Pass::forward; }

  /// Its weights lie by input, tap and output.
  ConvProblem as_pointwise() const {
    ConvProblem conv;
    conv.device = p_.device;
    conv.dtype = p_.dtype;
    conv.batch = banding_.inputs[0];
    conv.in_channels = p_.in_channels;
    conv.out_channels = columns_;
    conv.input = p_.input;
    conv.weight = {.outer = 1, .channel = columns_};
    conv.output = {.outer = images_.pixel[0], .channel = images_.channel};
    for (int axis = 0; axis < spatial_axes; ++axis) {
      const Index size = banding_.inputs[axis + 1];
      conv.axes[axis] = conv.pool[axis] = {.input = size, .output = size};
      conv.output.spatial[axis] = images_.pixel[axis + 1];
    }
    return conv;
  }

  /// Into tasks of at most `room` sums, which keep what is contiguous together.
  void cut_tasks(Index room) {
    const Index pixels = count_of(banding_.bands.sizes);
    const Index channels = layout_ == Layout::channels_last ? room : room / pixels;
    channels_ = Blocks(banding_.outs.size, std::max<Index>(channels, 1));
    boxes_ = Boxes(banding_.bands.sizes, room / channels_.size);
  }

  /// For one band.
  double adding_cycles(const Machine& machine) const {
    const bool planar = layout_ == Layout::channels_first;
    const Sizes& met = forward() ? banding_.bands.sizes : banding_.inputs;
    const Index outs = banding_.outs.size;
    const Index run = planar ? met[innermost] : outs;
    const Index stride = p_.axes[2].stride;
    const Move move = !planar || stride == 1 ? Move::rows
                      : forward()            ? move_for(stride, 0)
                                             : Move::elements;
    const Index results = outs * count_of(banding_.bands.sizes);
    const bool turned = planar == (p_.output.channel == 1);
    constexpr double per_tap = 150;
    return real(p_.taps()) * 1.5 * machine.copy_cycles(move, outs * count_of(met) / run, run) +
           real(channels_.count * boxes_.count) * (task_overhead + per_tap * real(p_.taps())) +
           machine.copy_cycles(turned ? Move::transposed : Move::rows, machine.lanes,
                               ceil_div(results, machine.lanes)) +
           machine.fetch_cycles(results);
  }

  void arrange_weights(const T* weight, Index first_out, T* to, const Context& context) const {
    const Index in_step = forward() ? p_.weight.channel : p_.weight.outer;
    const Index out_step = forward() ? p_.weight.outer : p_.weight.channel;
    const Index outs = banding_.outs.size;
    const Index row = p_.axes[2].kernel * outs;
    const Blocks channels(p_.in_channels, ceil_div(1 << 14, columns_));
    parallel_for(context, {channels.count, summary_.threads}, [&](Index task, const Worker&) {
      const Range ins = channels[task];
      copy(kernels_, weight + ins.first * in_step + first_out * out_step, to + ins.first * columns_,
           {{ins.size, in_step, columns_},
            {p_.axes[0].kernel, p_.weight.spatial[0], p_.axes[1].kernel * row},
            {p_.axes[1].kernel, p_.weight.spatial[1], row},
            {p_.axes[2].kernel, p_.weight.spatial[2], outs},
            {outs, out_step, 1}});
    });
  }

  Band find_band(Index number, Index first_out, const T* images) const {
    Band band = {banding_.bands.take(number), {}, first_out, images};
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const Window& w = windows_[axis];
      const Index first = band.outputs[axis].first;
      const Index start =
          forward() ? first * w.stride - w.pad : floor_div(first + w.pad - w.span(), w.stride) + 1;
      const Index size = banding_.inputs[axis];
      band.inputs[axis] = {std::clamp<Index>(start, 0, w.input - size), size};
    }
    return band;
  }

  void add_up(const Operands& operands, const Band& band, Index task, T* staging) const {
    Box box = boxes_.take(task);
    const Range outs = channels_[task];
    Sizes sizes;
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const Range whole = band.outputs[axis];
      sizes[axis] = std::min(box[axis].size, whole.size - box[axis].first);
      if (sizes[axis] <= 0) return;  // The last band is short.
      box[axis] = {whole.first + box[axis].first, sizes[axis]};
    }
    const PixelStrides strides(outs.size, sizes, layout_);
    const BoxResult<T> result(p_, kernels_, operands, {band.first_out + outs.first, outs.size}, box,
                              {staging, strides});
    static constexpr T zero = 0;
    const T* bias = result.bias() != nullptr ? result.bias() : &zero;
    result.start();
    transfer(p_.epilogue.residual ? kernels_.add : kernels_.copy,
             {bias, ImageStrides{.channel = result.bias_step()}}, {staging, strides}, outs.size,
             box);

    Shift shift = {band, box, strides, {}};
    shift.copy.back() = {outs.size, images_.channel, strides.channel};
    add_taps(shift, 0, 0, band.images + outs.first * images_.channel, staging);
    activate(kernels_, p_.epilogue.activation, staging, outs.size * count_of(sizes));
    result.deliver();
  }

  struct Shift {
    const Band& band;
    const Box& box;
    const PixelStrides& sums;
    std::array<CopyAxis, pixel_axes + 1> copy;
  };

  /// `outer_tap` numbers the taps of the axes before this one.
  void add_taps(Shift& shift, int axis, Index outer_tap, const T* from, T* to) const {
    if (axis == pixel_axes) {
      return kernels_.add(from + outer_tap * banding_.outs.size * images_.channel, to,
                          shift.copy.data(), pixel_axes + 1);
    }
    const Window& w = windows_[axis];
    const Range box = shift.box[axis];
    const Index from_step = images_.pixel[axis];
    const Index to_step = shift.sums.pixel[axis];
    for (Index tap = 0; tap < w.kernel; ++tap) {
      const Index offset = tap * w.dilation - w.pad;
      Index input = 0;
      Index output = 0;
      if (forward()) {
        const Range met =
            steps_within(box.first * w.stride + offset, w.stride, box.size, 0, w.input);
        output = box.first + met.first;
        input = output * w.stride + offset;
        shift.copy[axis] = {met.size, w.stride * from_step, to_step};
      } else {
        const Range met = steps_within(offset, w.stride, w.input, box.first, box.end());
        input = met.first;
        output = input * w.stride + offset;
        shift.copy[axis] = {met.size, from_step, w.stride * to_step};
      }
      if (shift.copy[axis].size == 0) continue;
      add_taps(shift, axis + 1, outer_tap * w.kernel + tap,
               from + (input - shift.band.inputs[axis].first) * from_step,
               to + (output - box.first) * to_step);
    }
  }

  ConvProblem p_;
  PerPixelAxis<Window> windows_;
  const Kernels<T>& kernels_;
  Banding banding_;
  Layout layout_;
  Index columns_;
  PixelStrides images_;
  PlanPtr product_;
  std::size_t weight_bytes_ = 0;
  std::size_t shared_bytes_ = 0;
  Blocks channels_;  ///< Of a task that adds.
  Boxes boxes_;
  Division division_;
};

}  // namespace

Offer offer_shift_add(const ConvProblem& p, const Resources& resources, const PartPlanner& parts) {
  if (p.pass == Pass::forward && p.taps() == 1) return Refusal{"needs more than one tap"};
  if (p.taps() > most_taps) return Refusal{concat("needs at most ", most_taps, " taps")};
  if (p.in_channels < 2) return Refusal{"needs several input channels in a group"};
  if (converts(p)) return Refusal{"would round its partial results to 16 bits"};
  if (p.pooled() || p.padding_mode != PaddingMode::zeros)
    return Refusal{"can pad only with zeros, and cannot pool"};
  const Machine machine(resources, p.dtype);
  PlanPtr best;
  const auto rank = [&](const PlanPtr& plan) {
    return std::pair(plan->summary().workspace_bytes > resources.workspace_limit,
                     plan->summary().cost);
  };
  // Under a very wide kernel, small bands would repeat most of each other's work.
  for (const Index room : {machine.l3 / 16, machine.l3 / 2}) {
    const Banding banding = Banding::within(p, std::min(room, machine.workspace / 2));
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
      const PlanPtr plan = make_plan<ShiftAddPlan>(p.dtype, p, banding, layout, resources, parts);
      if (!best || rank(plan) < rank(best)) best = plan;
    }
    if (banding.bands.count == 1) break;
  }
  return best;
}

}  // namespace faltung
