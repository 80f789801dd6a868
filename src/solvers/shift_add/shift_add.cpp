// shift-add: it sums over the input channels first, and so reduces the problem to a 1x1
// convolution. That gives an image for each tap and output channel, and the images are then shifted
// and added. It fills the vectors however few the output channels are, reads the input once, and
// multiplies neither padding nor the zeros of a transposed convolution. bands.hpp shows the loops.
#include <utility>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/band_schedule.hpp"
#include "solvers/box_result.hpp"
#include "solvers/offers.hpp"
#include "solvers/shift_add/bands.hpp"

namespace faltung {
namespace {

/// All taps are added into one sum in turn, so their number bounds the rounding error.
constexpr Index most_shifted_taps = 1024;

template <class T>
class ShiftAddPlan final : public Plan {
 public:
  ShiftAddPlan(const ConvProblem& problem, const ShiftBands& bands, const Bid& product,
               const Machine& machine, const PartPlanner& planner)
      : p_(problem),
        windows_(with_batch(p_.batch, p_.axes)),
        kernels_(kernels_for<T>(*machine.resources.kernels, p_.types)),
        bands_(bands),
        schedule_(bands.count(p_), product.cost + bands.adding_cycles(p_, machine),
                  bands.shared_bytes, product.workspace_bytes, machine.resources),
        product_(schedule_.side_by_side()
                     ? planner.plan(bands.as_pointwise(p_), schedule_.for_parts())
                     : product.accept()) {
    const std::size_t scratch = machine.bytes(bands.task_size());
    const ThreadTeam team(schedule_.for_parts(), bands.adding_cycles(p_, machine));
    if (const int threads = team.size(scratch); threads > 1) {
      bands_.cut_tasks(std::min(bands.task_size(), ceil_div(bands.results(), 2 * threads)));
    }
    division_ = team.divide(bands_.task_outs.count * bands_.task_boxes.count(), scratch);
    summary_.threads = division_.threads;
    summary_.workspace_bytes = bands.shared_bytes + division_.threads * scratch;
    include(product_.summary(), bands.shared_bytes);
    summary_ = schedule_.summarize(summary_);
    if (p_.prepared) {
      summary_.packing = {concat("shift-add ", bands.outs.size),
                          p_.groups * bands.outs.count * bands.weight_bytes};
    }
  }

  std::string describe() const override {
    return concat(bands_.count(p_), " bands of ", bands_.columns, " taps and outputs for ",
                  product_.describe());
  }

  void pack(const void* weight, void* packed) const override {
    for (Index block = 0; block < p_.groups * bands_.outs.count; ++block) {
      arrange_weights(weight, block, static_cast<std::byte*>(packed) + block * bands_.weight_bytes,
                      {});
    }
  }

  void run(const Operands& operands, const Context& whole) const override {
    schedule_.run(whole, [&](Index number, const Context& context, Index& arranged) {
      T* const images = reinterpret_cast<T*>(context.workspace.data());
      Context rest = context;
      rest.workspace = context.workspace.subspan(bands_.shared_bytes);
      const Index block = number / bands_.boxes.count();
      const Index group = block / bands_.outs.count;
      const void* weights =
          p_.prepared ? static_cast<const std::byte*>(operands.packed) + block * bands_.weight_bytes
                      : (Source(operands.weight, p_.types.weight) + group * p_.weight_group).data;
      if (bands_.arranges) {
        std::byte* const room = rest.workspace.data() - bands_.weight_bytes;
        if (std::exchange(arranged, block) != block)
          arrange_weights(operands.weight, block, room, rest);
        weights = room;
      }
      const Band band = find_band(number, images);
      const Index start = PixelStrides(p_.input).offset(group * p_.in_channels, band.inputs);
      product_.plan->run({.input = static_cast<const T*>(operands.input) + start,
                          .weight = weights,
                          .output = images},
                         rest);
      parallel_for(rest, division_, [&](Index task, const Worker& worker) {
        add_up(operands, band, task, reinterpret_cast<T*>(worker.scratch));
      });
    });
  }

 private:
  struct Band {
    Box outputs;
    Box inputs;
    Index first_out;
    Index repeated;  ///< So many of its first channels belong to the block before, and are skipped.
    const T* images;
  };

  bool forward() const { return p_.pass == Pass::forward; }

  /// Returns a block's first output channel within its group. Blocks are numbered through all
  /// groups.
  Index first_out(Index block) const { return bands_.outs.take_whole(block); }

  void arrange_weights(const void* all, Index block, std::byte* room,
                       const Context& context) const {
    const T* weight = static_cast<const T*>(all) + block / bands_.outs.count * p_.weight_group;
    T* const to = reinterpret_cast<T*>(room);
    const Index in_step = forward() ? p_.weight.channel : p_.weight.outer;
    const Index out_step = forward() ? p_.weight.outer : p_.weight.channel;
    const Index outs = bands_.outs.size;
    const Index row = p_.axes[2].kernel * outs;
    constexpr Index task_elements = 1 << 14;  // Smaller tasks would not repay their overhead.
    // A task that transposes takes whole vectors of inputs.
    const Blocks channels(p_.in_channels, ceil_div(task_elements, bands_.columns),
                          in_step == 1 ? kernels_.lanes : 1);
    parallel_for(context, {channels.count, summary_.threads}, [&](Index task, const Worker&) {
      const Range ins = channels[task];
      copy(kernels_, weight + ins.first * in_step + first_out(block) * out_step,
           to + ins.first * bands_.columns,
           {{ins.size, in_step, bands_.columns},
            {p_.axes[0].kernel, p_.weight.spatial[0], p_.axes[1].kernel * row},
            {p_.axes[1].kernel, p_.weight.spatial[1], row},
            {p_.axes[2].kernel, p_.weight.spatial[2], outs},
            {outs, out_step, 1}});
    });
  }

  Band find_band(Index number, const T* images) const {
    const Box outputs = bands_.boxes.take(number);
    const Index first = first_out(number);
    const Index repeated = bands_.outs.take(number).first - first;
    Band band = {outputs, {}, number * p_.out_channels + first, repeated, images};
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const Window& w = windows_[axis];
      const Index corner = outputs[axis].first;
      const Index start = forward() ? corner * w.stride - w.pad
                                    : floor_div(corner + w.pad - w.span(), w.stride) + 1;
      const Index size = bands_.inputs[axis];
      band.inputs[axis] = {std::clamp<Index>(start, 0, w.input - size), size};
    }
    return band;
  }

  /// Runs one task of a band: adds up the shifted images for its box, and stores the result.
  void add_up(const Operands& operands, const Band& band, Index task, T* staging) const {
    Box box = bands_.task_boxes.take(task);
    const Range all = bands_.task_outs[task];
    const Index first = std::max(all.first, band.repeated);
    const Range outs = {first, all.end() - first};
    if (outs.size <= 0) return;
    BoxSizes sizes;
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const Range whole = band.outputs[axis];
      sizes[axis] = std::min(box[axis].size, whole.size - box[axis].first);
      if (sizes[axis] <= 0) return;  // The last band is short.
      box[axis] = {whole.first + box[axis].first, sizes[axis]};
    }
    const PixelStrides strides(outs.size, sizes, bands_.layout);
    const BoxResult<T> result(p_, kernels_, operands, {band.first_out + outs.first, outs.size}, box,
                              {staging, strides});
    // Unless the sums are to be scaled, they start from the residual and the bias.
    static constexpr T zero = 0;
    const PostOps<T> first_ops = for_chunk(result.post_ops(), true, false);
    const bool from_residual = p_.epilogue.residual && !p_.epilogue.scales;
    if (from_residual) result.load_residual();
    const ImageBlock<const void*> start =
        first_ops.bias != nullptr
            ? ImageBlock<const void*>{first_ops.bias,
                                      ImageStrides{.channel = first_ops.strides.column}}
            : ImageBlock<const void*>{&zero, {}};
    transfer(from_residual ? kernels_.add : kernels_.copy, start, {staging, strides}, outs.size,
             box);

    Shift shift = {band, box, strides, {}};
    shift.copy.back() = {outs.size, bands_.images.channel, strides.channel};
    add_taps(shift, 0, 0, band.images + outs.first * bands_.images.channel, staging);
    result.finish(for_chunk(result.post_ops(), false, true));
    result.store();
  }

  /// What add_taps() carries through the axes. `copy` collects the axes of one tap's addition.
  struct Shift {
    const Band& band;
    const Box& box;
    const PixelStrides& sums;
    std::array<CopyAxis, pixel_axes + 1> copy;
  };

  /// Adds the image of each tap along this axis and those within it. `outer_tap` numbers the taps
  /// of the axes outside it.
  void add_taps(Shift& shift, int axis, Index outer_tap, const T* from, T* to) const {
    if (axis == pixel_axes) {
      return kernels_.add(from + outer_tap * bands_.outs.size * bands_.images.channel, to,
                          shift.copy.data(), pixel_axes + 1);
    }
    const Window& w = windows_[axis];
    const Range box = shift.box[axis];
    const Index from_step = bands_.images.pixel[axis];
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
  ShiftBands bands_;
  BandSchedule schedule_;
  Choice product_;
  Division division_;
};

}  // namespace

Offer offer_shift_add(const ConvProblem& p, const BidRequest& request) {
  if (p.pass == Pass::forward && p.taps() == 1) return Refusal{"needs more than one tap"};
  if (p.taps() > most_shifted_taps)
    return Refusal{concat("needs at most ", most_shifted_taps, " taps")};
  if (p.in_channels < 2) return Refusal{"needs several input channels in a group"};
  if (converts_factors(p)) return Refusal{"would round its partial results to 16 bits"};
  if (p.pooled() || p.padding_mode != PaddingMode::zeros)
    return Refusal{"can pad only with zeros, and cannot pool"};
  const Machine machine(request.resources, p);
  const std::size_t limit = request.resources.workspace_limit;
  constexpr double little_repetition = 1.15;
  Bid best;
  // Small bands stay in L2, but under a very wide kernel they would repeat most of each other's
  // work. So larger ones are tried until the bands read the input little more than once.
  for (const Index room : {machine.l2 / 2, machine.l3 / 16, machine.l3 / 2}) {
    const Banding banding = Banding::within(p, std::min(room, machine.workspace / 2));
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
      const ShiftBands bands(p, banding, layout, machine);
      const double to_beat =
          best.workspace_bytes <= limit ? std::min(request.to_beat, best.cost) : request.to_beat;
      const auto runs = real(bands.count(p));
      const double adding = bands.adding_cycles(p, machine);
      const double arranging = bands.arranging_cycles(p, machine);
      // A band's 1x1 convolution must cost less than this for the bid to win.
      const double left = (to_beat - arranging) / runs - adding;
      if (left <= 0) continue;
      const Bid product = request.parts.bid(bands.as_pointwise(p),
                                            request.resources.without(bands.shared_bytes), left);
      if (!product.build) continue;
      Bid bid = {
          arranging + BandSchedule::cost(runs, product.cost, adding, bands.shared_bytes, machine),
          bands.shared_bytes + std::max(product.workspace_bytes, machine.bytes(bands.task_size())),
          builder<ShiftAddPlan>(p, bands, product, machine, std::cref(request.parts))};
      if (bid.beats(best, limit)) best = std::move(bid);
    }
    const double repeated = real(banding.boxes.count() * pixels_in(banding.inputs)) /
                            real(p.batch * p.axes[0].input * p.axes[1].input * p.axes[2].input);
    if (banding.outs.count == 1 && repeated < little_repetition) break;
  }
  return best;
}

}  // namespace faltung
