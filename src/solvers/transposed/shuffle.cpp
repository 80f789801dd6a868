// transposed-shuffle: a phase of a transposed convolution is the set of outputs that lie a stride
// apart. If the kernel is a multiple of the stride, all phases read the same windows. The problem
// then reduces to one ordinary convolution whose output channels are the phases, which fills the
// vectors however few the true channels are. Its result is formed a band at a time, and is shuffled
// into place as by depth-to-space.
#include <vector>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/band_schedule.hpp"
#include "solvers/offers.hpp"
#include "solvers/slices.hpp"
#include "solvers/transposed/shuffle_bands.hpp"

namespace faltung {
namespace {

/// A range of positions, and those of their phases that lie in the output.
struct PhaseSpan {
  Range positions;
  Range phases;
};

/// Returns the first position, those in between, and the last, since the padding can crop phases
/// only from the two ends. An end that keeps all phases joins the middle, and its own span is
/// empty.
std::array<PhaseSpan, 3> phase_spans(const Window& w, Range positions) {
  const auto cropped = [&](Index position) -> PhaseSpan {
    return {{position, 1}, steps_within(position * w.stride - w.pad, 1, w.stride, 0, w.output)};
  };
  PhaseSpan head = cropped(positions.first);
  PhaseSpan tail = cropped(positions.end() - 1);
  if (head.phases.size == w.stride) head.positions.size = 0;
  if (tail.phases.size == w.stride || positions.size == 1) tail.positions.size = 0;
  const Range body = {head.positions.end(),
                      positions.size - head.positions.size - tail.positions.size};
  return {head, {body, {0, w.stride}}, tail};
}

/// Returns the convolution of a band from the middle of an image, which most bands share.
ConvProblem typical_band(const ShuffleBands& bands) {
  return bands.rewrite(bands.axes[0].size, (bands.axes[bands.cut_axis].count - 1) / 2);
}

template <class T>
class ShufflePlan final : public Plan {
 public:
  /// `typical` is the bid for the convolution of typical_band().
  ShufflePlan(const ConvProblem& problem, const ShuffleBands& bands, const Bid& typical,
              const Resources& resources, const PartPlanner& planner)
      : p_(problem),
        kernels_(kernels_for<T>(*resources.kernels, problem.types)),
        bands_(bands),
        schedule_(bands.count(), typical.cost, bands.band_bytes, typical.workspace_bytes,
                  resources.without(bands.shared_bytes())) {
    if (p_.prepared)
      summary_.packing = {concat("shuffle ", bands.out_step, ';'), bands.weight_bytes};
    const ConvProblem usual = typical_band(bands);
    const Choice usual_part =
        schedule_.side_by_side() ? planner.plan(usual, schedule_.for_parts()) : typical.accept();

    // Only the bands at the ends meet the padding, or fall short. The others share one part.
    const Blocks& batch = bands.axes[0];
    for (const bool last_images : {false, true}) {
      const Index images = batch[last_images ? batch.count - 1 : 0].size;
      const Index count = bands.axes[bands.cut_axis].count;
      for (Index band = 0; band < count;) {
        const ConvProblem conv = bands.rewrite(images, band);
        add_part(conv == usual ? usual_part : planner.plan(conv, schedule_.for_parts()),
                 last_images, band++);
        // Equal bands are neighbours, so a bisection finds the next that differs.
        for (Index end = count; band < end;) {
          const Index middle = (band + end) / 2;
          bands.rewrite(images, middle) == conv ? band = middle + 1 : end = middle;
        }
      }
    }
    summary_ = schedule_.summarize(summary_);
    summary_.workspace_bytes += bands.shared_bytes();
  }

  std::string describe() const override {
    return concat(bands_.count(), " bands with ", bands_.outs,
                  " phases and outputs; the first runs ", parts_[0].describe());
  }

  void pack(const void* weight, void* packed) const override {
    arrange_weights(weight, packed, {}, 1);
    for (const Part& part : parts_) {
      if (part.packs) part.plan->pack(packed, static_cast<std::byte*>(packed) + part.packed);
    }
  }

  void run(const Operands& operands, const Context& context) const override {
    std::byte* const weight = context.workspace.data() + bands_.bias_bytes;
    Context rest = context;
    rest.workspace = context.workspace.subspan(bands_.shared_bytes());
    if (!p_.prepared) arrange_weights(operands.weight, weight, rest, summary_.threads);
    Operands all = operands;
    if (bands_.bias_bytes > 0) {
      T* const room = reinterpret_cast<T*>(context.workspace.data());
      all.bias = repeat_for_phases(operands.bias, room);
      if (p_.epilogue.scales)
        all.scale = repeat_for_phases(operands.scale, room + p_.groups * bands_.outs);
    }
    schedule_.run(rest, [&](Index number, Context own, Index& /*holds*/) {
      std::byte* const band = own.workspace.data();
      own.workspace = own.workspace.subspan(bands_.band_bytes);
      const Index along_cut = number % bands_.axes[bands_.cut_axis].count;
      const Range images = bands_.axes[0][number / bands_.axes[bands_.cut_axis].count];
      const Part& part = find_part(images.end() == p_.batch, along_cut);
      const Index start = images.first * p_.input.outer +
                          bands_.inputs_of(along_cut).first * p_.input.spatial[bands_.cut_axis - 1];
      part.plan->run({.input = (Source(operands.input, p_.types.input) + start).data,
                      .weight = p_.prepared ? operands.packed : weight,
                      .packed = moved(static_cast<const std::byte*>(operands.packed), part.packed),
                      .bias = all.bias,
                      .output = band,
                      .scale = all.scale},
                     own);
      shuffle({band, p_.types.output}, {operands.output, p_.types.output},
              bands_.box_of(images, along_cut), own);
    });
  }

 private:
  /// The plan for a run of bands that have the same convolution.
  struct Part : Choice {
    bool last_images = false;  ///< It serves the last block of images, which may be short.
    Index first_band = 0;      ///< It serves the bands from here to the next part's first.
    std::size_t packed = 0;    ///< Its packed weights start so many bytes into the plan's.
    bool packs = false;        ///< It is the first part with its packing, and so writes that.
  };

  /// Gives each phase of an output channel that channel's scale or bias. Returns `to`.
  const T* repeat_for_phases(const void* per_channel, T* to) const {
    copy(kernels_, static_cast<const T*>(per_channel), to,
         {{p_.groups, p_.out_channels, bands_.outs},
          {p_.out_channels, 1, bands_.out_step},
          {bands_.outs / p_.out_channels, 0, bands_.phase_steps[2]}});
    return to;
  }

  const Part& find_part(bool last_images, Index band) const {
    return *std::find_if(parts_.rbegin(), parts_.rend(), [&](const Part& part) {
      return part.last_images == last_images && part.first_band <= band;
    });
  }

  void add_part(const Choice& choice, bool last_images, Index band) {
    const Summary& added = choice.summary();
    const auto same = std::find_if(parts_.begin(), parts_.end(), [&](const Part& part) {
      return part.plan->summary().packing == added.packing;
    });
    const bool packs = same == parts_.end() && added.packing.bytes > 0;
    const std::size_t packed = same == parts_.end() ? summary_.packing.bytes : same->packed;
    if (packs) {
      summary_.packing.bytes += added.packing.bytes;
      summary_.packing.form += added.packing.form + ';';
    }
    include(added, bands_.band_bytes);
    parts_.push_back({choice, last_images, band, packed, packs});
  }

  /// Copies the weights into the order of ShuffleBands::rewrite(), with each phase's taps reversed.
  void arrange_weights(const void* weight, void* arranged, const Context& context,
                       int threads) const {
    std::array<CopyAxis, 2 * spatial_axes + 2> axes;
    Index step = bands_.outs;
    Index last_tap = 0;
    for (int axis = spatial_axes - 1; axis >= 0; --axis) {
      const Window& w = p_.axes[axis];
      const Index along = p_.weight.spatial[axis];
      axes[2 * axis] = {w.stride, along, bands_.phase_steps[axis]};
      axes[2 * axis + 1] = {w.kernel / w.stride, -w.stride * along, step};
      last_tap += (w.kernel - w.stride) * along;
      step *= w.kernel / w.stride;
    }
    axes[2 * spatial_axes] = {p_.out_channels, p_.weight.channel, bands_.out_step};
    constexpr Index task_elements = 1 << 15;  // Smaller tasks would not repay their overhead.
    const Blocks channels(p_.in_channels, ceil_div(task_elements, step));
    parallel_for(context, {p_.groups * channels.count, threads}, [&](Index task, const Worker&) {
      const Range ins = channels.take(task);
      auto all = axes;
      all.back() = {ins.size, p_.weight.outer, step};
      copies_for(kernels_, p_.types.weight)
          .move(
              (Source(weight, p_.types.weight) + task * p_.weight_group +
               ins.first * p_.weight.outer + last_tap)
                  .data,
              (Target(arranged, p_.types.weight) + (task * p_.in_channels + ins.first) * step).data,
              all.data(), all.size());
    });
  }

  /// Cuts a band into tasks. Each has some rows of one image, or a part of a row if the threads
  /// outnumber the rows.
  Boxes cut_for_shuffle(const Box& box) const {
    // A task of so many elements repays its overhead. More threads get smaller ones, down to
    // `least`.
    constexpr Index ample = 1 << 16;
    const Index least = std::max<Index>(2 * ample / std::max(summary_.threads, 2), ample / 16);
    const Index width = p_.groups * bands_.outs;
    const BoxSizes sizes = sizes_of(box);
    const Index image = pixels_in(sizes) / sizes[0];
    const Index row = image / sizes[bands_.cut_axis];
    const Index share =
        std::max(ceil_div(least, width), ceil_div(pixels_in(sizes), summary_.threads));
    return {sizes, std::min({image, ceil_div(ample, row * width) * row, share})};
  }

  void shuffle(Source band, Target output, const Box& box, const Context& context) const {
    const Boxes parts = cut_for_shuffle(box);
    parallel_for(context, {parts.count(), summary_.threads}, [&](Index task, const Worker&) {
      Box part = parts.take(task);
      const Source from = band + bands_.strides.offset(0, part);
      for (int axis = 0; axis < pixel_axes; ++axis) part[axis].first += box[axis].first;
      std::array<CopyAxis, 2 * spatial_axes + 2> axes;
      axes[2 * spatial_axes] = {p_.out_channels, bands_.out_step * bands_.strides.channel,
                                p_.output.channel};
      axes.back() = {p_.groups, bands_.outs * bands_.strides.channel,
                     p_.out_channels * p_.output.channel};
      shuffle_axis(0, from, output + part[0].first * p_.output.outer, part, axes.data());
    });
  }

  /// Copies each span of this axis, and of those within it. `axes` collects the axes of one copy.
  void shuffle_axis(int axis, Source from, Target to, const Box& box, CopyAxis* axes) const {
    if (axis == spatial_axes)
      return copies_for(kernels_, to.dtype).move(from.data, to.data, axes, 2 * spatial_axes + 2);
    const Window& w = p_.axes[axis];
    const Index position_step = bands_.strides.pixel[axis + 1];
    const Index phase_step = bands_.phase_steps[axis] * bands_.strides.channel;
    const Index output_step = p_.output.spatial[axis];
    for (const auto& [positions, phases] : phase_spans(w, box[axis + 1])) {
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
  ShuffleBands bands_;
  BandSchedule schedule_;
  std::vector<Part> parts_;
};

Offer offer_unsliced_shuffle(const ConvProblem& p, const BidRequest& request) {
  const Machine machine(request.resources, p);
  const ShuffleBands bands(p, machine);
  const std::size_t own = bands.shared_bytes() + bands.band_bytes;
  const Bid part = request.parts.bid(typical_band(bands), request.resources.without(own), any_cost);
  return Bid{bands.cycles(part.cost, machine), own + part.workspace_bytes,
             builder<ShufflePlan>(p, bands, part, request.resources, std::cref(request.parts))};
}

}  // namespace

Offer offer_shuffle(const ConvProblem& p, const BidRequest& request) {
  if (p.pass != Pass::input_gradient) return Refusal{"needs a transposed convolution"};
  const auto divides = [](const Window& w) { return w.kernel % w.stride == 0 && w.dilation == 1; };
  if (!std::all_of(p.axes.begin(), p.axes.end(), divides) || p.in_channels == 0) {
    return Refusal{"needs a kernel that is a multiple of the stride, and no dilation"};
  }
  if (p.pooled() || p.epilogue.residual) return Refusal{"can neither pool nor add a residual"};
  return offer_in_slices(p, request, offer_unsliced_shuffle);
}

}  // namespace faltung
