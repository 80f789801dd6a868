// via-floats: a layer with few channels in a group leaves most lanes of a cell kernel empty. This
// solver converts each patch to floating point, in which such sums are still exact, and lets the
// best of the other solvers form them.
#include <cmath>
#include <cstring>

#include "core/text.hpp"
#include "solvers/cells/plan.hpp"

namespace faltung {
namespace {

constexpr Index in_lines(Index bytes) { return round_up(bytes, 64); }

/// Returns a type that holds every partial sum of the problem.
DType exact_type(const ConvProblem& p) {
  const Index largest_term = Index{255} * (p.types.weight == DType::int8 ? 128 : 255);
  return p.taps() * p.in_channels <= (1 << 24) / largest_term ? DType::float32 : DType::float64;
}

/// The convolution of one box, and where a task keeps its arrays.
struct RealPart {
  /// The part keeps the layouts of the layer. Where channels come first, each has a patch of its
  /// own.
  Index planes;
  Layout layout;
  Recoding recoding;
  CellPatch patch;
  Index elements;  ///< The patches have so many together.
  Index results;
  ConvProblem problem;
  Resources resources;
  Index output_at;
  Index workspace_at;

  RealPart(const ConvProblem& p, const BoxSizes& box, const Resources& given)
      : planes(p.input.channel == 1 ? 1 : p.groups * p.in_channels),
        layout(p.output.channel == 1 ? Layout::channels_last : Layout::channels_first),
        recoding(p.types.input, 1, p.types.input == DType::int8),
        patch(p, p.groups * p.in_channels / planes, box, recoding),
        elements(planes * patch.bytes()),
        results(pixels_in(box) * p.groups * p.out_channels),
        output_at(elements * (1 + size_of(exact_type(p)))),
        workspace_at(output_at + in_lines(results * size_of(exact_type(p)))) {
    const auto image = [](const PixelStrides& s) {
      return ImageStrides{s.pixel[0], s.channel, {s.pixel[1], s.pixel[2], s.pixel[3]}};
    };
    problem = {.types = Types::all(exact_type(p)),
               .prepared = p.prepared,
               .epilogue = {},
               .batch = box[0],
               .groups = p.groups,
               .in_channels = p.in_channels,
               .out_channels = p.out_channels,
               .input = image(patch.strides),
               .weight = {p.in_channels * p.taps(),
                          p.taps(),
                          {p.axes[1].kernel * p.axes[2].kernel, p.axes[2].kernel, 1}},
               .weight_group = p.out_channels * p.in_channels * p.taps(),
               .output = image({p.groups * p.out_channels, box, layout})};
    if (planes > 1) problem.input.channel = patch.bytes();
    for (int axis = 0; axis < spatial_axes; ++axis) {
      problem.axes[axis] = patch.windows[axis + 1];
      problem.pool[axis] = {.input = box[axis + 1], .output = box[axis + 1]};
    }
    resources = given.without(workspace_at + weight_bytes());
    resources.threads = 1;
    // The errors of a transform in float64 stay far below one half.
    resources.accuracy = exact_type(p) == DType::float32 ? Accuracy::strict : Accuracy::standard;
  }

  Index weight_bytes() const {
    return in_lines(problem.weight_count() * size_of(problem.types.weight));
  }
};

CellBlocking block_reals(const CellLayer& layer, const PartPlanner& parts, const Machine& machine,
                         const CellLimits& limits) {
  const ConvProblem& p = layer.p;
  CellBlocking b(layer, machine, Boxes(layer.pixels(), limits.pixels),
                 Blocks(layer.columns(), layer.columns()), 0);
  const RealPart part(p, b.boxes.sizes(), machine.resources);
  const Bid bid = parts.bid(part.problem, part.resources, any_cost);
  b.matrix_bytes = b.block_bytes = part.weight_bytes();
  b.own_bytes = part.workspace_at + in_lines(static_cast<Index>(bid.workspace_bytes));
  b.fixed_bytes = b.own_bytes - part.workspace_at;
  constexpr double converted = 0.1;  // An element's conversion takes so many cycles.
  const double stage = part.layout == Layout::channels_first
                           ? real(machine.vectors(part.results)) * CellResult::plain_cycles
                           : real(b.boxes.pixels() * machine.vectors(layer.columns())) *
                                 CellResult::vector_cycles(p);
  b.estimate(layer, machine,
             bid.cost + real(part.planes) * part.patch.cycles(p, real(4 * machine.lanes)) +
                 converted * real(part.elements) + stage,
             real(p.in_channels * p.taps()));
  return b;
}

template <class T>
class RealCells final : public CellPlan {
 public:
  RealCells(const CellLayer& layer, const CellBlocking& blocking, int threads, const RealPart& part,
            const Choice& choice)
      : CellPlan(layer, *part.resources.kernels, blocking, threads,
                 concat("reals by ", layer.p.weight.outer, ' ', layer.p.weight.channel, " and ",
                        choice.summary().packing.form)),
        part_(part),
        choice_(choice) {}

  std::string describe() const override {
    return concat(describe_tasks(), " in ", facts_of(dtype_of<T>).name, " by ", choice_.describe());
  }

  void run(const Operands& operands, const Context& context) const override {
    for_each_task(operands, context, [&](const Task& task) { run_task(task); });
  }

 private:
  void pack_block(const void* weight, Range /*all*/, std::byte* to) const override {
    const ConvProblem& p = layer_.p;
    T* const reals = reinterpret_cast<T*>(to);
    const std::array<CopyAxis, 6> axes = {{{p.axes[2].kernel, p.weight.spatial[2]},
                                           {p.axes[1].kernel, p.weight.spatial[1]},
                                           {p.axes[0].kernel, p.weight.spatial[0]},
                                           {p.in_channels, p.weight.channel},
                                           {p.out_channels, p.weight.outer},
                                           {p.groups, p.weight_group}}};
    for (Index number = 0; number < p.weight_count(); ++number) {
      Index offset = 0;
      Index digits = number;
      for (const CopyAxis& axis : axes) {
        offset += digits % axis.size * axis.from;
        digits /= axis.size;
      }
      reals[number] = p.types.weight == DType::int8
                          ? static_cast<const std::int8_t*>(weight)[offset]
                          : static_cast<const std::int16_t*>(weight)[offset];
    }
    if (choice_.summary().packing.bytes > 0) choice_.plan->pack(reals, to + part_.weight_bytes());
  }

  void convert_input(const Task& task, T* to) const {
    const Index count = part_.elements;
    const int zero = task.operands.quantization->input_zero;
    const bool is_signed = layer_.p.types.input == DType::int8;
    if constexpr (std::same_as<T, float>) {
      set_.dequantize(task.scratch, to, count, 1, zero, is_signed);
    } else {
      const int flip = is_signed ? 0x80 : 0;
      std::transform(task.scratch, task.scratch + count, to,
                     [=](std::byte x) { return (std::to_integer<int>(x) ^ flip) - flip - zero; });
    }
  }

  /// A box that is cut short is formed whole, from whatever bytes the rest of the patch holds.
  void run_task(const Task& task) const {
    const ConvProblem& p = layer_.p;
    T* const input = reinterpret_cast<T*>(task.scratch + part_.elements);
    T* const output = reinterpret_cast<T*>(task.scratch + part_.output_at);
    const Index channels = layer_.channels() / part_.planes;
    for (Index plane = 0; plane < part_.planes; ++plane) {
      part_.patch.fill(p, kernels_, task.operands, {plane, channels}, task.box,
                       task.scratch + plane * part_.patch.bytes());
    }
    convert_input(task, input);
    choice_.plan->run(
        {.input = input,
         .weight = task.weights,
         .packed = task.weights + part_.weight_bytes(),
         .output = output},
        {.workspace = {task.scratch + part_.workspace_at, choice_.summary().workspace_bytes}});
    auto* const sums = reinterpret_cast<Cell*>(output);
    if constexpr (std::same_as<T, double>) {
      for (Index at = 0; at < part_.results; ++at) {
        const auto sum = static_cast<std::int32_t>(output[at] + std::copysign(0.5, output[at]));
        std::memcpy(sums + at, &sum, sizeof sum);
      }
    }
    CellResult result(p, kernels_, task.operands, task.channel, 0, task.box);
    result.sums_are_floats = std::same_as<T, float>;
    const Range pixels = {0, pixels_in(sizes_of(task.box))};
    const Index columns = task.columns.size;
    const bool by_plane = part_.layout == Layout::channels_first;
    for (Index done = 0; done < columns; done += by_plane ? 1 : set_.nr) {
      if (by_plane) {
        result.store({sums + done * blocking_.boxes.pixels(), 1}, pixels, {done, 1}, nullptr);
      } else {
        result.store({sums + done, columns}, pixels, {done, std::min(set_.nr, columns - done)},
                     nullptr);
      }
    }
  }

  RealPart part_;
  Choice choice_;
};

/// Returns how many groups a task takes together, which divides their number.
Index groups_together(const ConvProblem& p) {
  constexpr Index most_channels = 128;
  if (p.input.channel != 1) return 1;
  return groups_dividing(p, most_channels / std::max(p.in_channels, p.out_channels));
}

}  // namespace

Offer offer_via_floats(const ConvProblem& p, const BidRequest& request) {
  constexpr Index long_filter = 64;
  const Resources& resources = request.resources;
  if (p.in_channels == 0 || (p.out_channels >= 16 && p.taps() < long_filter))
    return Refusal{"needs fewer than 16 output channels in a group, or a long filter"};
  const CellLayer layer(p, groups_together(p));
  const PartPlanner* const parts = &request.parts;
  constexpr Index most_pixels = 1 << 15;
  return bid_on_cells(
      layer, resources, {std::min(most_pixels, pixels_in(layer.pixels())), 1},
      [=](const Machine& machine, const CellLimits& limits) {
        return block_reals(layer, *parts, machine, limits);
      },
      [=](CellBlocking blocking, int threads) -> PlanPtr {
        const RealPart part(layer.p, blocking.boxes.sizes(), resources);
        const Choice choice = parts->bid(part.problem, part.resources, any_cost).accept();
        blocking.matrix_bytes += static_cast<Index>(choice.summary().packing.bytes);
        if (part.problem.types.sums == DType::float32)
          return std::make_shared<RealCells<float>>(layer, blocking, threads, part, choice);
        return std::make_shared<RealCells<double>>(layer, blocking, threads, part, choice);
      });
}

}  // namespace faltung
