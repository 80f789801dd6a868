// fft: overlap-save, which reduces a convolution to element-wise products of spectra. For a tile x
// of the input, and a filter w that is reversed and padded with zeros to the tile's size,
//
//     y = inverse FFT [the sum over the input channels of FFT(w) . FFT(x)].
//
// That convolution is circular, so along each axis the first (kernel's span - 1) results have
// wrapped around. They are dropped, and the tiles overlap by as much. The weights are real, so two
// tiles go through one transform, as its real and its imaginary part, and do not mix.
//
//     transform the filters                                       a layer does this ahead
//     for each task: two tiles x some output channels             the threads share out these
//       for each input channel
//         gather the tiles, and transform them
//         for each output channel: add the product with the filter's spectrum
//       for each output channel: the inverse FFT, the accuracy check, the post-ops
#include "core/text.hpp"
#include "solvers/box_result.hpp"
#include "solvers/offers.hpp"
#include "solvers/patch.hpp"
#include "solvers/transform/bidding.hpp"
#include "solvers/transform/fft_check.hpp"
#include "solvers/transform/fourier_tile.hpp"
#include "solvers/transform/transform_plan.hpp"

namespace faltung {
namespace {

/// Returns the Patch that gathers a tile. A tile holds every position of the input, so it is the
/// patch of a convolution with no stride or dilation, whose kernel has the true one's span.
Patch tile_as_patch(ConvProblem p, const FftTiling& tiling) {
  PerPixelAxis<Index> box = {1, 1, 1, 1};
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const Window w = p.axes[axis];
    p.axes[axis] = {.input = w.input,
                    .output = (w.output - 1) * w.stride + 1,
                    .kernel = w.span(),
                    .pad = w.pad};
    box[axis + 1] = tiling.lengths[axis] - w.span() + 1;
  }
  return {p, box, 1, {}, 1};
}

struct FftLimits {
  Index outs;
};

template <class T>
class FftPlan final : public TransformPlan<T> {
  using TransformPlan<T>::p_;
  using TransformPlan<T>::kernels_;
  using TransformPlan<T>::checked_;

 public:
  /// `tiling` is the one for a single thread.
  FftPlan(const ConvProblem& problem, const FftTiling& tiling, const Machine& machine,
          const PartPlanner& parts)
      : TransformPlan<T>(problem, tiling.weights, machine, parts),
        t_(tiling),
        patch_(tile_as_patch(problem, tiling)),
        fourier_(kernels_, tiling),
        check_(p_, t_, kernels_),
        strides_{t_.lengths[1] * t_.lengths[2], t_.lengths[2], 1} {
    const ThreadTeam team(machine.resources, tiling.cycles, this->shared_bytes());
    // Other tiles would round differently, so more threads can only divide the output channels.
    if (team.is_many() && tiling.tasks() < team.most()) {
      t_ = balance_tasks(
          tiling, FftLimits{tiling.outs.size}, {&FftLimits::outs}, team, machine,
          [&](const FftLimits& most) { return FftTiling(p_, machine, tiling.lengths, most.outs); });
    }
    this->summarize(team, machine.bytes(t_.scratch()), t_.tasks(), filters(), "fft " + shape());
  }

  std::string describe() const override {
    return concat(counted(t_.tasks(), "task"), " of two tiles of ", shape(), " by ", t_.outs.size,
                  " outputs", t_.staged ? "; the result is staged" : "");
  }

 private:
  std::string shape() const {
    const std::size_t axes = t_.folded ? 1 : t_.lengths[0] > 1 ? 3 : 2;
    return join(std::span(t_.lengths).last(axes), "x");
  }

  /// Returns one of the complex arrays in the scratch. Slot 0 holds a tile, slot 1 its spectrum,
  /// and each further one the spectrum of an output channel's sums.
  Split<T> slot(T* scratch, Index number) const {
    return {scratch + 2 * number * t_.part_stride, scratch + (2 * number + 1) * t_.part_stride};
  }

  Index filters() const { return p_.groups * p_.in_channels * p_.out_channels; }

  void transform_weights(Source weight, T* transformed, const Context& context) const override {
    this->for_each_task(context, filters(), [&](Index task, T* scratch) {
      transform_filter(weight, task, transformed, scratch);
    });
  }

  /// Transforms one filter. The spectra are indexed by [group][input channel][output channel], and
  /// are divided by the tile's size, which the inverse transform omits. The taps are reversed,
  /// which turns the FFT's convolution into a correlation.
  void transform_filter(Source weight, Index task, T* transformed, T* scratch) const {
    const Index out = task % p_.out_channels;
    const Index in = task / p_.out_channels % p_.in_channels;
    const Index group = task / p_.out_channels / p_.in_channels;
    const Split<T> tile = slot(scratch, 0);
    fill(kernels_, T{0}, tile.re, 2 * t_.part_stride);
    const auto taps = [&](int axis) -> CopyAxis {
      return {p_.axes[axis].kernel, p_.weight.spatial[axis],
              -p_.axes[axis].dilation * strides_[axis]};
    };
    copy(kernels_,
         weight + group * p_.weight_group + out * p_.weight.outer + in * p_.weight.channel,
         tile.re + first_valid(), {taps(0), taps(1), taps(2)});
    const Split<T> spectrum = slot(scratch, 1);
    auto& stats = reinterpret_cast<FftFilterStats<T>*>(transformed + t_.spectra_size)[task];
    if (checked_) check_.measure_filter(tile.re + first_valid(), stats);
    fourier_.forward(tile, spectrum);
    if (checked_) stats.gain = check_.measure(spectrum).largest;
    kernels_.transforms.combine({1,
                                 {{spectrum.re, t_.part_stride}},
                                 {T{1} / static_cast<T>(t_.size)},
                                 {transformed + task * 2 * t_.size, t_.size},
                                 2,
                                 t_.size});
  }

  /// Returns the offset of the first output in a tile. The positions before it have wrapped around.
  Index first_valid() const {
    Index offset = 0;
    for (int axis = 0; axis < spatial_axes; ++axis)
      offset += (p_.axes[axis].span() - 1) * strides_[axis];
    return offset;
  }

  Box box_of(Index image, Index tile) const {
    Box box = {Range{image, 1}};
    for (int axis = spatial_axes - 1; axis >= 0; --axis) box[axis + 1] = t_.boxes[axis].take(tile);
    return box;
  }

  void gather(Source channel, Box box, T* to) const {
    for (int axis = 0; axis < spatial_axes; ++axis) {
      const Window& w = p_.axes[axis];
      box[axis + 1] = {covered(p_.pool[axis], box[axis + 1]).first * w.stride,
                       t_.lengths[axis] - w.span() + 1};
    }
    patch_.gather(kernels_, channel, 1, box, false, to);
  }

  void run_task(const Operands& operands, Index task, RepairBudget& budget,
                const Worker& worker) const override {
    const Index first_tile = 2 * Blocks(t_.pairs(), 1).take(task).first;
    const Index image = Blocks(p_.batch, 1).take(task).first;
    const Range outs = t_.outs.take(task);
    const Index group = task;
    const bool paired = first_tile + 1 < t_.tiles;
    const std::array boxes = {box_of(image, first_tile),
                              box_of(image, first_tile + (paired ? 1 : 0))};

    T* const scratch = reinterpret_cast<T*>(worker.scratch);
    const Split<T> tile = slot(scratch, 0);
    const Split<T> spectrum = slot(scratch, 1);
    auto* const inputs = reinterpret_cast<MaxAndSum<T>*>(slot(scratch, 2 + t_.outs.size).re);
    const auto input = [&](Index in) {
      return Source(operands.input, p_.types.input) +
             (group * p_.in_channels + in) * p_.input.channel;
    };
    for (Index in = 0; in < p_.in_channels; ++in) {
      if (in % 8 == 7 && worker.cancelled()) return;
      const Index channel = group * p_.in_channels + in;
      gather(input(in), boxes[0], tile.re);
      paired ? gather(input(in), boxes[1], tile.im) : fill(kernels_, T{0}, tile.im, t_.size);
      if (checked_) inputs[in] = check_.measure(tile);
      fourier_.forward(tile, spectrum);
      const T* weight = static_cast<const T*>(operands.packed) +
                        (channel * p_.out_channels + outs.first) * 2 * t_.size;
      for (Index out = 0; out < outs.size; ++out, weight += 2 * t_.size) {
        kernels_.transforms.multiply_complex(as_const(spectrum), {weight, weight + t_.size},
                                             slot(scratch, 2 + out), t_.size, in > 0);
      }
    }

    const auto* all_stats = reinterpret_cast<const FftFilterStats<T>*>(
        static_cast<const T*>(operands.packed) + t_.spectra_size);
    for (Index out = outs.first; out < outs.end() && !budget.is_exhausted(); ++out) {
      const Split<T> sums = slot(scratch, 2 + out - outs.first);
      fourier_.backward(sums, tile);
      const auto stats = [&](Index in) -> const FftFilterStats<T>& {
        return all_stats[(group * p_.in_channels + in) * p_.out_channels + out];
      };
      const auto requirement = checked_ ? check_.requirement_of(tile, inputs, stats)
                                        : typename FftCheck<T>::Requirement{};
      for (int part = 0; part < (paired ? 2 : 1); ++part) {
        T* const values = part == 0 ? tile.re : tile.im;
        if (checked_) {
          check_.check(
              operands, {values + first_valid(), before_pooling(boxes[part]), group, out},
              requirement, stats(requirement.in),
              [&](Index in, T* to) { gather(input(in), boxes[part], to); },
              {spectrum.re, spectrum.im, reinterpret_cast<SuspectVector*>(sums.re),
               reinterpret_cast<Offset*>(sums.im)},
              budget);
        }
        if (!store_tile(operands, group * p_.out_channels + out, boxes[part], values, spectrum))
          budget.wrote_nan = true;
      }
    }
  }

  Box before_pooling(Box box) const {
    for (int axis = 0; axis < spatial_axes; ++axis)
      box[axis + 1] = covered(p_.pool[axis], box[axis + 1]);
    return box;
  }

  /// Applies the post-ops to a tile's outputs, and stores them. Returns whether all sums were
  /// finite. `spare.re` serves for staging, and `spare.im` for closing the gaps that a stride
  /// leaves.
  bool store_tile(const Operands& operands, Index channel, const Box& box, const T* values,
                  Split<T> spare) const {
    const PixelStrides dense(1, {1, t_.sums[0], t_.sums[1], t_.sums[2]}, Layout::channels_first);
    const BoxResult<T> result(p_, kernels_, operands, {channel}, box,
                              {t_.staged ? spare.re : nullptr, dense});
    std::array<CopyAxis, spatial_axes> axes;
    for (int axis = 0; axis < spatial_axes; ++axis) {
      axes[axis] = {result.box()[axis + 1].size, strides_[axis] * p_.axes[axis].stride,
                    dense.pixel[axis + 1]};
    }
    values += first_valid();
    if (p_.axes[2].stride > 1) {
      copy(kernels_, values, spare.im, {axes[0], axes[1], axes[2]});
      values = spare.im;
      for (CopyAxis& axis : axes) axis.from = axis.to;
    }
    for (int axis = 0; axis < spatial_axes; ++axis)
      axes[axis].to = result.strides().pixel[axis + 1];
    result.load_residual();
    PostOps<T> ops = result.post_ops();
    ops.strides = {};  // All values belong to one channel.
    const bool finite = kernels_.transforms.finish(
        {values, result.data(), axes[0], axes[1], axes[2].size, ops, p_.epilogue.residual});
    result.store();
    return finite;
  }

  FftTiling t_;
  Patch patch_;
  FourierTile<T> fourier_;
  FftCheck<T> check_;
  Extent strides_;  ///< These are the strides of a tile.
};

Offer offer_unsliced_fft(const ConvProblem& p, const BidRequest& request) {
  const Machine machine(request.resources, p);
  const auto tiling = FftTiling::choose(p, machine);
  if (!tiling) return Refusal{"needs a kernel that spans less"};
  return Bid{tiling->cost, machine.bytes(tiling->scratch() + (p.prepared ? 0 : tiling->weights)),
             builder<FftPlan>(p, *tiling, machine, std::cref(request.parts))};
}

}  // namespace

Offer offer_fft(const ConvProblem& problem, const BidRequest& request) {
  if (auto refusal = refuse_transform(problem, request.resources)) return *std::move(refusal);
  // With fewer taps the FFT never wins, and its search would only slow the planning.
  constexpr Index least_taps = 16;
  if (problem.taps() < least_taps)
    return Refusal{concat("needs a kernel of at least ", least_taps, " taps")};
  if (FftTiling::least_cycles(problem, Machine(request.resources, problem)) >= request.to_beat)
    return Bid{};
  return offer_transform(problem, request, offer_unsliced_fft);
}

}  // namespace faltung
