// transposed-shuffle: if the kernel is a multiple of the stride, all phases of a transposed
// convolution read the same windows. They are then the output channels of one ordinary convolution,
// which fills the vectors however few the true channels are. Its result is formed a band at a time,
// and shuffled into place.
#include <vector>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/image.hpp"
#include "solvers/machine.hpp"
#include "solvers/offers.hpp"

namespace faltung {
namespace {

/// Position q and phase f of the ordinary convolution is the output q * stride + f - pad.
Range positions_of(const Window& w) {
  return {w.pad / w.stride, (w.output - 1 + w.pad) / w.stride + 1 - w.pad / w.stride};
}

/// Positions that keep the same phases.
struct Stretch {
  Range positions;
  Range phases;
};

/// The padding crops phases from the first and the last position.
std::array<Stretch, 3> stretches_of(const Window& w, Range positions) {
  const auto cropped = [&](Index position) -> Stretch {
    return {{position, 1}, steps_within(position * w.stride - w.pad, 1, w.stride, 0, w.output)};
  };
  Stretch head = cropped(positions.first);
  Stretch tail = cropped(positions.end() - 1);
  if (head.phases.size == w.stride) head.positions.size = 0;
  if (tail.phases.size == w.stride || positions.size == 1) tail.positions.size = 0;
  const Range body = {head.positions.end(),
                      positions.size - head.positions.size - tail.positions.size};
  return {head, {body, {0, w.stride}}, tail};
}

template <class T>
class ShufflePlan final : public Plan {
 public:
  ShufflePlan(const ConvProblem& problem, const Resources& resources, const PartPlanner& planner)
      : p_(problem), kernels_(kernels_for<T>(*resources.kernels, problem.dtype)) {
    const Machine machine(resources, p_.dtype);
    lay_out(machine);
    weight_bytes_ = machine.bytes(p_.groups * p_.in_channels * p_.out_channels * p_.taps());
    bias_bytes_ = p_.epilogue.bias == BiasKind::vector ? machine.bytes(p_.groups * outs_) : 0;
    band_bytes_ = machine.bytes(band_size_);
    const std::size_t own = (p_.prepared ? 0 : weight_bytes_) + bias_bytes_ + band_bytes_;
    Resources rest = resources;
    rest.workspace_limit -= std::min(own, rest.workspace_limit);
    if (p_.prepared) summary_.packing = {concat("shuffle ", out_step_, ';'), weight_bytes_};

    // Only the bands at the ends meet the padding, or fall short. The others share one part.
    for (const bool last_images : {false, true}) {
      const Index images = bands_[0][last_images ? bands_[0].count - 1 : 0].size;
      ConvProblem previous;
      for (Index band = 0; band < bands_[cut_].count; ++band) {
        const ConvProblem conv = rewrite(images, band);
        if (band == 0 || conv != previous)
          add_part(planner.plan(conv, rest), last_images, band, own);
        previous = conv;
        if (!last_images) summary_.cost += parts_.back().plan->summary().cost * bands_[0].share();
      }
    }
    const Index results = p_.batch * p_.groups * p_.out_channels * p_.pixels();
    summary_.cost += shuffle_cycles_ * real(results) + machine.fetch_cycles(results);
    if (!p_.prepared)
      summary_.cost += real(p_.groups * p_.in_channels * p_.out_channels * p_.taps()) *
                       (p_.axes[2].stride < 8 ? 1 : 0.3);
    summary_.details =
        concat(bands_[0].count * bands_[cut_].count, " bands with ", outs_,
               " phases and outputs; the first has ", parts_[0].plan->summary().details);
  }

  void pack(const void* weight, void* packed) const override {
    arrange_weights(weight, packed, {}, 1);
    for (const Part& part : parts_) {
      if (part.packs) part.plan->pack(packed, static_cast<std::byte*>(packed) + part.packed);
    }
  }

  void run(const Operands& operands, const Context& context) const override {
    std::byte* const band = context.workspace.data();
    std::byte* const bias = band + band_bytes_;
    std::byte* const weight = bias + bias_bytes_;
    Context rest = context;
    rest.workspace =
        context.workspace.subspan(band_bytes_ + bias_bytes_ + (p_.prepared ? 0 : weight_bytes_));
    if (!p_.prepared) arrange_weights(operands.weight, weight, rest, summary_.threads);
    if (bias_bytes_ > 0) {
      copy(kernels_, static_cast<const T*>(operands.bias), reinterpret_cast<T*>(bias),
           {{p_.groups, p_.out_channels, outs_},
            {p_.out_channels, 1, out_step_},
            {outs_ / p_.out_channels, 0, phase_steps_[2]}});
    }
    for (Index images = 0; images < bands_[0].count; ++images) {
      for (Index rows = 0; rows < bands_[cut_].count; ++rows) {
        const Part& part = find_part(images + 1 == bands_[0].count, rows);
        const Index start = bands_[0][images].first * p_.input.outer +
                            inputs_of(rows).first * p_.input.spatial[cut_ - 1];
        part.plan->run(
            {.input = (Source(operands.input, p_.dtype) + start).data,
             .weight = p_.prepared ? operands.packed : weight,
             .packed = moved(static_cast<const std::byte*>(operands.packed), part.packed),
             .bias = bias_bytes_ > 0 ? bias : operands.bias,
             .output = band},
            rest);
        shuffle({band, p_.dtype}, {operands.output, p_.dtype}, box_of(bands_[0][images], rows),
                rest);
      }
    }
  }

 private:
  struct Part {
    PlanPtr plan;
    bool last_images = false;
    Index first_band = 0;  ///< It serves the bands from here to the next part's first.
    std::size_t packed = 0;
    bool packs = false;  ///< Whether it is the first with its form of the weights.
  };

  /// Orders the band's channels and axes so that the shuffle copies rows, or interleaves them.
  void lay_out(const Machine& machine) {
    const bool outs_innermost = p_.output.channel == 1 && p_.out_channels > 1;
    const Index stride = p_.axes[2].stride;
    const Index phases = p_.axes[0].stride * p_.axes[1].stride * stride;
    outs_ = p_.out_channels * phases;
    out_step_ = outs_innermost ? 1 : phases;
    const Index unit = outs_innermost ? p_.out_channels : 1;
    phase_steps_ = {p_.axes[1].stride * stride * unit, stride * unit, unit};
    const bool planar = !outs_innermost && stride < machine.lanes / 2;
    const Index run = stride * unit;
    shuffle_cycles_ = planar ? (stride <= 2 ? 0.2 : 1)
                             : machine.copy_cycles(Move::rows, 100, run) / real(100 * run);

    while (cut_ < innermost && p_.axes[cut_ - 1] == Window{}) ++cut_;
    Index room =
        std::max<Index>(1, std::min(machine.l3 / 8, machine.workspace / 4) / (p_.groups * outs_));
    PerPixelAxis<Index> sizes;
    for (int axis = innermost; axis >= 0; --axis) {
      const Index length = axis == 0 ? p_.batch : positions_of(p_.axes[axis - 1]).size;
      // Bands shorter than the kernel would each meet the padding in another way.
      const Index least = axis == cut_ ? p_.axes[axis - 1].kernel / p_.axes[axis - 1].stride : 1;
      bands_[axis] = Blocks(length, axis > cut_ ? length : std::max(room, least));
      sizes[axis] = bands_[axis].size;
      room = bands_[axis].count == 1 ? room / length : 0;
    }
    band_ = PixelStrides(p_.groups * outs_, sizes,
                         planar ? Layout::channels_first : Layout::channels_last);
    band_size_ = p_.groups * outs_ * sizes[0] * sizes[1] * sizes[2] * sizes[3];
  }

  Box box_of(Range images, Index rows) const {
    Box box = {images};
    for (int axis = 1; axis < pixel_axes; ++axis) {
      box[axis] = bands_[axis][axis == cut_ ? rows : 0];
      box[axis].first += positions_of(p_.axes[axis - 1]).first;
    }
    return box;
  }

  /// What a band reads, along the axis of the cut.
  Range inputs_of(Index rows) const {
    const Window& w = p_.axes[cut_ - 1];
    const Range positions = box_of({}, rows)[cut_];
    const Index first =
        std::clamp<Index>(positions.first + 1 - w.kernel / w.stride, 0, w.input - 1);
    return {first, std::clamp(positions.end(), first + 1, w.input) - first};
  }

  const Part& find_part(bool last_images, Index rows) const {
    return *std::find_if(parts_.rbegin(), parts_.rend(), [&](const Part& part) {
      return part.last_images == last_images && part.first_band <= rows;
    });
  }

  /// The arranged weights lie by group, input, tap and output.
  ConvProblem rewrite(Index images, Index rows) const {
    const Box box = box_of({0, images}, rows);
    ConvProblem conv = p_;
    conv.pass = Pass::forward;
    conv.batch = images;
    conv.out_channels = outs_;
    conv.output = {band_.pixel[0], band_.channel, {band_.pixel[1], band_.pixel[2], band_.pixel[3]}};
    Index step = outs_;
    for (int axis = spatial_axes - 1; axis >= 0; --axis) {
      const Window& w = p_.axes[axis];
      const Range positions = box[axis + 1];
      const Index taps = w.kernel / w.stride;
      const Range inputs = axis + 1 == cut_ ? inputs_of(rows) : Range{0, w.input};
      conv.axes[axis] = {.input = inputs.size,
                         .output = positions.size,
                         .kernel = taps,
                         .pad = taps - 1 - positions.first + inputs.first};
      conv.pool[axis] = {.input = positions.size, .output = positions.size};
      conv.weight.spatial[axis] = step;
      step *= taps;
    }
    conv.weight.outer = 1;
    conv.weight.channel = step;
    conv.weight_group = step * p_.in_channels;
    return conv;
  }

  void add_part(PlanPtr plan, bool last_images, Index band, std::size_t own_workspace) {
    const Summary& added = plan->summary();
    const auto same = std::find_if(parts_.begin(), parts_.end(), [&](const Part& part) {
      return part.plan->summary().packing == added.packing;
    });
    const bool packs = same == parts_.end() && added.packing.bytes > 0;
    const std::size_t packed = same == parts_.end() ? summary_.packing.bytes : same->packed;
    if (packs) {
      summary_.packing.bytes += added.packing.bytes;
      summary_.packing.form += added.packing.form + ';';
    }
    summary_.threads = std::max(summary_.threads, added.threads);
    summary_.workspace_bytes =
        std::max(summary_.workspace_bytes, own_workspace + added.workspace_bytes);
    parts_.push_back({std::move(plan), last_images, band, packed, packs});
  }

  void arrange_weights(const void* weight, void* arranged, const Context& context,
                       int threads) const {
    std::array<CopyAxis, 2 * spatial_axes + 2> axes;
    Index step = outs_;
    Index last_tap = 0;
    for (int axis = spatial_axes - 1; axis >= 0; --axis) {
      const Window& w = p_.axes[axis];
      const Index along = p_.weight.spatial[axis];
      axes[2 * axis] = {w.stride, along, phase_steps_[axis]};
      axes[2 * axis + 1] = {w.kernel / w.stride, -w.stride * along, step};
      last_tap += (w.kernel - w.stride) * along;
      step *= w.kernel / w.stride;
    }
    axes[2 * spatial_axes] = {p_.out_channels, p_.weight.channel, out_step_};
    const Blocks channels(p_.in_channels, ceil_div(1 << 15, step));
    parallel_for(context, {p_.groups * channels.count, threads}, [&](Index task, const Worker&) {
      const Range ins = channels.take(task);
      auto all = axes;
      all.back() = {ins.size, p_.weight.outer, step};
      kernels_.move((Source(weight, p_.dtype) + task * p_.weight_group +
                     ins.first * p_.weight.outer + last_tap)
                        .data,
                    (Target(arranged, p_.dtype) + (task * p_.in_channels + ins.first) * step).data,
                    all.data(), all.size());
    });
  }

  void shuffle(Source band, Target output, const Box& box, const Context& context) const {
    const Index row = band_size_ / bands_[0].size / bands_[cut_].size;
    const Blocks rows(box[cut_].size, ceil_div(1 << 16, row));
    parallel_for(
        context, {box[0].size * rows.count, summary_.threads}, [&](Index task, const Worker&) {
          const Range some = rows.take(task);
          Box part = box;
          part[cut_] = {box[cut_].first + some.first, some.size};
          std::array<CopyAxis, 2 * spatial_axes + 2> axes;
          axes[2 * spatial_axes] = {p_.out_channels, out_step_ * band_.channel, p_.output.channel};
          axes.back() = {p_.groups, outs_ * band_.channel, p_.out_channels * p_.output.channel};
          shuffle_axis(0, band + task * band_.pixel[0] + some.first * band_.pixel[cut_],
                       output + (box[0].first + task) * p_.output.outer, part, axes.data());
        });
  }

  void shuffle_axis(int axis, Source from, Target to, const Box& box, CopyAxis* axes) const {
    if (axis == spatial_axes) return kernels_.move(from.data, to.data, axes, 2 * spatial_axes + 2);
    const Window& w = p_.axes[axis];
    const Index position_step = band_.pixel[axis + 1];
    const Index phase_step = phase_steps_[axis] * band_.channel;
    const Index output_step = p_.output.spatial[axis];
    for (const auto& [positions, phases] : stretches_of(w, box[axis + 1])) {
      if (positions.size == 0) continue;
      axes[2 * axis] = {phases.size, phase_step, output_step};
      axes[2 * axis + 1] = {positions.size, position_step, w.stride * output_step};
      shuffle_axis(axis + 1,
                   from + (positions.first - box[axis + 1].first) * position_step +
                       phases.first * phase_step,
                   to + (positions.first * w.stride + phases.first - w.pad) * output_step, box,
                   axes);
    }
  }

  ConvProblem p_;
  const Kernels<T>& kernels_;
  Index outs_ = 0;  ///< Of one group of the ordinary convolution, and their order:
  Index out_step_ = 0;
  Extent phase_steps_{};
  int cut_ = 1;  ///< The axis of pixels along which one image is cut into bands.
  PerPixelAxis<Blocks> bands_;
  PixelStrides band_;
  Index band_size_ = 0;
  double shuffle_cycles_ = 0;  ///< For one element.
  std::size_t weight_bytes_ = 0;
  std::size_t bias_bytes_ = 0;
  std::size_t band_bytes_ = 0;
  std::vector<Part> parts_;
};

}  // namespace

Offer offer_shuffle(const ConvProblem& p, const Resources& resources, const PartPlanner& parts) {
  if (p.pass != Pass::input_gradient) return Refusal{"needs a transposed convolution"};
  const auto divides = [](const Window& w) { return w.kernel % w.stride == 0 && w.dilation == 1; };
  if (!std::all_of(p.axes.begin(), p.axes.end(), divides) || p.in_channels == 0) {
    return Refusal{"needs a kernel that is a multiple of the stride, and no dilation"};
  }
  if (p.pooled() || p.epilogue.residual) return Refusal{"can neither pool nor add a residual"};
  return make_plan<ShufflePlan>(p.dtype, p, resources, parts);
}

}  // namespace faltung
