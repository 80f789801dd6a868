// The adapter for a solver that lacks a step of the output stage. A transform, for one, may write
// an output twice, and so cannot blend with what was there. The solver forms the plain sums of some
// images in the workspace, and two passes then take those through the whole stage. It also
// serves a pool whose windows overlap, for which small boxes would form many sums twice.
#include "core/text.hpp"
#include "solvers/adapters.hpp"
#include "solvers/box_result.hpp"
#include "solvers/offers.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {
namespace {

/// The part of the workspace that holds the sums of as many whole images as suit L3 and the
/// workspace, but of one at least. Its layout follows the output's.
struct SumBuffer {
  Index channels;
  Blocks images;  ///< Each of its blocks is one round of the solver.
  Layout layout;
  PixelStrides strides;
  Index size;

  SumBuffer(const ConvProblem& p, const Machine& machine)
      : channels(p.groups * p.out_channels),
        images(p.batch, std::max<Index>(1, std::min(machine.l3 / 8, machine.workspace / 2) /
                                               (channels * p.pixels()))),
        layout(p.output.channel == 1 ? Layout::channels_last : Layout::channels_first),
        strides(channels, output_sizes(images.size, p.axes), layout),
        size(images.size * channels * p.pixels()) {
    if (layout == Layout::channels_last) return;
    // The planes of one image lie together.
    strides.channel = p.pixels();
    strides.pixel[0] = channels * p.pixels();
  }
};

/// Returns whether the pool is all that is left to the buffer. The solver then applies the
/// post-ops.
bool only_pools(const ConvProblem& p) {
  return p.pooled() && !p.epilogue.scales && !p.epilogue.blends && !p.epilogue.residual;
}

template <class T>
class BufferedPlan final : public Plan {
 public:
  BufferedPlan(const ConvProblem& problem, const SumBuffer& buffer, const Bid& sums,
               const Machine& machine)
      : p_(problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, p_.types)),
        buffer_(buffer),
        buffer_bytes_(machine.bytes(buffer.size)),
        sums_(sums.build()),
        threads_(ThreadTeam(machine.resources, real(machine.vectors(buffer.size))).most()) {
    summary_ = {threads_, 0, sums_->summary().packing};
    include(sums_->summary(), buffer_bytes_);
  }

  std::string describe() const override {
    return concat(sums_->describe(), only_pools(p_) ? "; the pool is a pass of its own"
                                                    : "; the output stage is a pass of its own");
  }

  void pack(const void* weight, void* packed) const override { sums_->pack(weight, packed); }
  bool can_unpack() const override { return sums_->can_unpack(); }
  void unpack(const void* packed, void* weight) const override { sums_->unpack(packed, weight); }

  void run(const Operands& operands, const Context& context) const override {
    const ImageBlock<T*> sums = {reinterpret_cast<T*>(context.workspace.data()), buffer_.strides};
    Context rest = context;
    rest.workspace = context.workspace.subspan(buffer_bytes_);
    for (Index round = 0; round < buffer_.images.count; ++round) {
      // The last round starts early rather than fall short, and delivers only its new images.
      const Range images = buffer_.images[round];
      const Index first = images.end() - buffer_.images.size;
      sums_->run({.input = (Source(operands.input, p_.types.input) + first * p_.input.outer).data,
                  .weight = operands.weight,
                  .packed = operands.packed,
                  .bias = only_pools(p_) ? operands.bias : nullptr,
                  .output = sums.data},
                 rest);
      deliver(operands, sums.at(0, {Range{images.first - first}}), images, rest);
    }
  }

 private:
  /// Takes the plain sums of these images through the output stage. Pooling windows overlap, so all
  /// post-ops are applied before anything is pooled.
  void deliver(const Operands& operands, const ImageBlock<T*>& sums, Range images,
               const Context& context) const {
    ConvProblem unpooled = p_;
    for (int axis = 0; axis < spatial_axes; ++axis)
      unpooled.pool[axis] = {.input = p_.axes[axis].output, .output = p_.axes[axis].output};
    if (!only_pools(p_)) {
      for_each_box(unpooled, operands, sums, images, context, [&](const BoxResult<T>& result) {
        result.finish_plain_sums();
        if (!p_.pooled()) result.store();
      });
    }
    if (!p_.pooled()) return;
    for_each_box(p_, operands, sums, images, context,
                 [](const BoxResult<T>& result) { result.store(); });
  }

  /// Shares out the output of `p` for these images, and calls visit() with each task's BoxResult. A
  /// box lies within one image and has no gaps, as BoxResult::finish needs.
  template <class Visit>
  void for_each_box(const ConvProblem& p, const Operands& operands, const ImageBlock<T*>& sums,
                    Range images, const Context& context, const Visit& visit) const {
    constexpr Index task_elements = 1 << 14;  // Smaller tasks would not repay their overhead.
    const bool by_pixel = buffer_.layout == Layout::channels_last;
    const Blocks channels(buffer_.channels,
                          by_pixel ? buffer_.channels : ceil_div(task_elements, p.pixels()));
    const Boxes boxes(output_sizes(1, p.pool), ceil_div(task_elements, channels.size));
    parallel_for(context, {images.size * channels.count * boxes.count(), threads_},
                 [&](Index task, const Worker&) {
                   Box box = boxes.take(task);
                   const Range some = channels.take(task);
                   // What remains of the task's number is the image.
                   Box corner = {Range{task}};
                   for (int axis = 1; axis < pixel_axes; ++axis)
                     corner[axis] = covered(p.pool[axis - 1], box[axis]);
                   box[0] = {images.first + task, 1};
                   visit(BoxResult<T>(p, kernels_, operands, {some.first, some.size}, box,
                                      sums.at(some.first, corner)));
                 });
  }

  ConvProblem p_;
  const Kernels<T>& kernels_;
  SumBuffer buffer_;
  std::size_t buffer_bytes_;
  PlanPtr sums_;
  int threads_;
};

/// Returns the offer for `part`, which writes its sums to the buffer, plus the pass that follows.
/// `whole` describes the caller's result as an image.
template <class Problem>
Offer offer_in_buffer(Problem part, const ConvProblem& whole, const SumBuffer& buffer,
                      const Machine& machine, const BidRequest& request,
                      OfferFunction<Problem> offer) {
  if (!only_pools(whole)) part.epilogue = {};
  part.types.output = part.types.sums;
  const std::size_t bytes = machine.bytes(buffer.size);
  const auto rounds = real(buffer.images.count);
  Offer answer = offer(canonical(part),
                       {request.resources.without(bytes), request.parts, request.to_beat / rounds});
  const Bid* sums = std::get_if<Bid>(&answer);
  if (sums == nullptr || !sums->build) return answer;
  const double stage = machine.copy_cycles(Move::rows, 1, buffer.size) +
                       machine.spill_cycles(buffer.size) +
                       machine.write_cycles({1, buffer.size, buffer.size});
  return Bid{rounds * (sums->cost + machine.cost_as_part(stage)), bytes + sums->workspace_bytes,
             builder<BufferedPlan>(whole, buffer, *sums, machine)};
}

}  // namespace

bool gains_from_pooling_apart(const ConvProblem& p, const Resources& resources) {
  const auto overlaps = [](const Window& w) { return w.output > 1 && w.kernel > w.stride; };
  return std::ranges::any_of(p.pool, overlaps) &&
         real(p.groups * p.out_channels) * real(p.pixels()) <= real(Machine(resources, p).l3) / 2;
}

Offer offer_buffered(const ConvProblem& p, const BidRequest& request,
                     OfferFunction<ConvProblem> offer) {
  const Machine machine(request.resources, p);
  const SumBuffer buffer(p, machine);
  const auto& [images, z, y, x] = buffer.strides.pixel;
  ConvProblem part = p;
  part.batch = buffer.images.size;
  part.output = {images, buffer.strides.channel, {z, y, x}};
  for (int axis = 0; axis < spatial_axes; ++axis)
    part.pool[axis] = {.input = p.axes[axis].output, .output = p.axes[axis].output};
  return offer_in_buffer(part, p, buffer, machine, request, offer);
}

// The rows of the result are the pixels of one image, and its columns are the channels.
Offer offer_buffered(const MatmulProblem& p, const BidRequest& request,
                     OfferFunction<MatmulProblem> offer) {
  if (p.batch_rank > 0 || p.bias.row != 0)
    return Refusal{"can scale or blend only a single product, whose bias is for its columns"};
  ConvProblem image = {.types = p.types, .epilogue = p.epilogue, .out_channels = p.n};
  image.axes.back() = image.pool.back() = {.input = p.m, .output = p.m};
  image.residual = {0, p.residual.column, {0, 0, p.residual.row}};
  image.output = {0, p.c.column, {0, 0, p.c.row}};
  const Machine machine(request.resources, p);
  const SumBuffer buffer(image, machine);
  MatmulProblem part = p;
  part.c = {buffer.strides.pixel[innermost], buffer.strides.channel};
  return offer_in_buffer(part, image, buffer, machine, request, offer);
}

}  // namespace faltung
