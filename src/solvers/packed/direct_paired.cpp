// direct-paired: it reduces a convolution to a product with paired sums, whose rows are the
// output's pixels and whose terms are the input channels of each tap in turn. The windows are
// copied a strip at a time, as the kernel would have to pack them anyway.
#include "solvers/offers.hpp"
#include "solvers/packed/loops.hpp"

namespace faltung {
namespace {

/// Returns the stride from one output pixel to the next, if the pixels of `images` images are
/// evenly spaced.
std::optional<Index> pixel_stride(const ConvProblem& p, const ImageStrides& strides, Index images) {
  Index step = 0;
  Index pixels = 1;
  for (int axis = spatial_axes - 1; axis >= -1; --axis) {
    const Index size = axis < 0 ? images : p.axes[axis].output;
    const Index stride = axis < 0 ? strides.outer : strides.spatial[axis];
    if (pixels == 1) step = stride;
    if (size > 1 && stride != step * pixels) return std::nullopt;
    pixels *= size;
  }
  return step;
}

/// Returns the product whose rows are the pixels of `images` images, if the result is such a
/// matrix. The strides of its factors serve only the cost model.
std::optional<MatmulProblem> product_of_windows(const ConvProblem& p, Index images) {
  const std::optional<Index> output = pixel_stride(p, p.output, images);
  const std::optional<Index> residual = pixel_stride(p, p.residual, images);
  if (!output || !residual) return std::nullopt;
  constexpr int x = spatial_axes - 1;
  const Index bias = bias_step_of(p);
  return MatmulProblem{
      .types = p.types,
      .prepared = p.prepared ? Factor::b : Factor::neither,
      .epilogue = p.epilogue,
      .m = images * p.axes[0].output * p.axes[1].output * p.axes[2].output,
      .k = p.taps() * p.in_channels,
      .n = p.out_channels,
      .a = {p.axes[x].stride * p.input.spatial[x], p.input.channel},
      .b = {p.weight.channel, p.weight.outer},
      .bias = {0, bias},
      .residual = {*residual, p.residual.channel},
      .c = {*output, p.output.channel},
      .batch_rank = 2,
      .batch = {{{p.groups, p.in_channels * p.input.channel, p.groups > 1 ? p.weight_group : 0,
                  p.out_channels * bias, p.out_channels * p.residual.channel,
                  p.out_channels * p.output.channel},
                 {p.batch / images, p.input.outer, 0, 0, p.residual.outer, p.output.outer}}}};
}

/// Reads the windows of the input as the rows of A, and the filters as the columns of B.
template <class T>
class WindowFactors final : public Factors<T> {
 public:
  WindowFactors(const ConvProblem& problem, const Machine& machine)
      : p_(problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, problem.types)),
        packer_(machine.micro_kernel<T>()) {}

  Rows<const T> read_rows(Source input, Range rows, Range terms, Rows<T> room,
                          T* /*spare*/) const override {
    const Index width = p_.axes[x].output;
    for (Index row = rows.first; row < rows.end(); row += width - row % width) {
      const Range run = {row, std::min(width - row % width, rows.end() - row)};
      T* const to = room.data + (row - rows.first) * room.stride;
      for_each_tap(terms, [&](const Extent& tap, Range channels, Index done) {
        read_run(input, run, tap, channels, {to + done, room.stride});
      });
    }
    return {room.data, room.stride};
  }

  void copy_columns(Source weight, Range terms, Range columns, const Panels<T>& to,
                    T* /*spare*/) const override {
    for_each_tap(terms, [&](const Extent& tap, Range channels, Index done) {
      packer_.pack_b({.from = (weight + offset_of(columns.first, channels.first, tap)).data,
                      .lines = {columns.size, p_.weight.outer},
                      .terms = {{channels.size, p_.weight.channel}},
                      .to = to.terms + done * to.width,
                      .width = to.width,
                      .panel = to.stride});
    });
  }

  /// Undoes copy_columns() for one panel.
  void restore_columns(T* weight, Range terms, Range columns, Rows<const T> values) const {
    for_each_tap(terms, [&](const Extent& tap, Range channels, Index done) {
      copy(kernels_, values.data + done * values.stride,
           weight + offset_of(columns.first, channels.first, tap),
           {{channels.size, values.stride, p_.weight.channel}, {columns.size, 1, p_.weight.outer}});
    });
  }

 private:
  static constexpr int x = spatial_axes - 1;

  Index offset_of(Index out, Index in, const Extent& tap) const {
    Index offset = out * p_.weight.outer + in * p_.weight.channel;
    for (int axis = 0; axis < spatial_axes; ++axis) offset += tap[axis] * p_.weight.spatial[axis];
    return offset;
  }

  /// Calls visit(tap, its channels, the terms before those) for each tap that has some of the
  /// terms.
  template <class Visit>
  void for_each_tap(Range terms, const Visit& visit) const {
    for (Index done = 0; done < terms.size;) {
      Index number = (terms.first + done) / p_.in_channels;
      const Index first = terms.first + done - number * p_.in_channels;
      const Range channels = {first, std::min(p_.in_channels - first, terms.size - done)};
      Extent tap;
      for (int axis = x; axis >= 0; number /= p_.axes[axis--].kernel)
        tap[axis] = number % p_.axes[axis].kernel;
      visit(tap, channels, done);
      done += channels.size;
    }
  }

  /// Copies what one tap meets for a run of pixels along the innermost axis.
  void read_run(Source input, Range run, const Extent& tap, Range channels, Rows<T> to) const {
    Index number = run.first;
    Index offset = channels.first * p_.input.channel;
    Range inside = {0, run.size};
    for (int axis = x; axis >= 0; number /= p_.axes[axis--].output) {
      const Window& w = p_.axes[axis];
      const Index at = number % w.output * w.stride + tap[axis] * w.dilation - w.pad;
      offset += at * p_.input.spatial[axis];
      if (axis == x) inside = steps_within(at, w.stride, run.size, 0, w.input);
      if (axis != x && (at < 0 || at >= w.input)) inside = {};
    }
    if (inside.size == 0) inside = {};
    for (const Range padding :
         {Range{0, inside.first}, Range{inside.end(), run.size - inside.end()}}) {
      static constexpr T zero = 0;
      if (padding.size > 0) {
        copy(kernels_, &zero, to.data + padding.first * to.stride,
             {{padding.size, 0, to.stride}, {channels.size, 0, 1}});
      }
    }
    if (inside.size == 0) return;
    const Index step = p_.axes[x].stride * p_.input.spatial[x];
    copy(kernels_, input + (offset + number * p_.input.outer + inside.first * step),
         to.data + inside.first * to.stride,
         {{inside.size, step, to.stride}, {channels.size, p_.input.channel, 1}});
  }

  ConvProblem p_;
  const Kernels<T>& kernels_;
  const MicroKernel<T>& packer_;
};

template <class T>
class DirectPairedPlan final : public Plan {
 public:
  DirectPairedPlan(const ConvProblem& problem, const MatmulProblem& product,
                   const PackedBlocking& alone, const Machine& machine)
      : types_(problem.types),
        epilogue_(problem.epilogue),
        kernels_(kernels_for<T>(*machine.resources.kernels, types_)),
        factors_(problem, machine),
        loops_(product, alone, machine) {
    summary_ = loops_.summary();
    // Plans of one weight that differ in their taps must not share its packing.
    for (int axis = 0; axis < spatial_axes && problem.prepared; ++axis)
      summary_.packing.form +=
          concat(' ', problem.axes[axis].kernel, ' ', problem.weight.spatial[axis]);
  }

  std::string describe() const override { return loops_.blocking().describe(); }

  void pack(const void* weight, void* packed) const override {
    loops_.pack(factors_, weight, packed);
  }

  bool can_unpack() const override { return loops_.can_unpack(); }

  void unpack(const void* packed, void* weight) const override {
    loops_.unpack(packed, weight, std::bind_front(&WindowFactors<T>::restore_columns, &factors_));
  }

  void run(const Operands& operands, const Context& context) const override {
    const OutputStage<T> stage(kernels_, epilogue_, operands);
    loops_.run({factors_, Matrices(operands, types_), stage}, operands.packed, context);
  }

 private:
  Types types_;
  Epilogue epilogue_;
  const Kernels<T>& kernels_;
  WindowFactors<T> factors_;
  PackedLoops<T> loops_;
};

}  // namespace

Offer offer_direct_paired(const ConvProblem& p, const BidRequest& request) {
  if (p.pooled()) return Refusal{"cannot pool"};
  if (p.padding_mode != PaddingMode::zeros) return Refusal{"pads only with zeros"};
  std::optional<MatmulProblem> product = product_of_windows(p, p.batch);
  if (!product) product = product_of_windows(p, 1);
  if (!product) return Refusal{"needs a result whose pixels are evenly spaced"};
  const Machine machine(request.resources, p);
  if (auto refusal = refuse_packed(*product, Summation::paired, machine))
    return *std::move(refusal);
  if (PackedBlocking::least_cycles(*product, Summation::paired, machine) >= request.to_beat)
    return Bid{};

  // Each tap of each run of pixels takes a copy of its own.
  const double copies = 1 / real(p.in_channels) / real(p.axes[spatial_axes - 1].output);
  const auto alone = PackedBlocking::for_one_thread(
      *product, Summation::paired,
      {.a_cycles = machine.rates.window_run * copies + machine.rates.row / real(p.in_channels),
       .copies_a = true},
      machine);
  return Bid{alone.cycles(), alone.workspace_bytes(machine),
             builder<DirectPairedPlan>(p, *product, alone, machine)};
}

}  // namespace faltung
