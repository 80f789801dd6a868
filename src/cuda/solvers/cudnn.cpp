// cudnn: reduces a convolution to one of cuDNN's engines. They take dense arrays in one of two
// layouts, with the same zero padding at both ends; other operands are copied through the
// workspace. The post-ops are applied by the engine, or else by one more kernel of ours.
#include <array>
#include <utility>

#include "core/text.hpp"
#include "cuda/kernels/image.hpp"
#include "cuda/solvers/engines.hpp"
#include "cuda/solvers/staging.hpp"

namespace faltung::cuda {
namespace {

// On a wide layer, a good engine reaches these multiples of the float32 peak.
constexpr double float32_efficiency = 0.6;
constexpr double tf32_efficiency = 4;
constexpr double half_efficiency = 8;

/// Engines pad the channels of a group to about this many.
constexpr double channels_of_a_tile = 32;
// Special kernels for very few channels reach at least this efficiency.
constexpr double least_efficiency = 0.04;

/// Past a stride of 4, an input gradient mostly multiplies zeros.
constexpr Index widest_fast_stride = 4;
constexpr double wide_stride_efficiency = 0.1;

/// Few engines fuse, so the best of them is likely to be slower than the best of all.
constexpr double fused_slowdown = 1.15;

/// An operand's map from the caller's strides to the dense ones that the engine takes.
struct Operand {
  Map map;
  ImageStrides dense;

  /// Only a weight has several `groups`, which lie `group` elements apart.
  Operand(const DenseConv& conv, Index outer, Index channels, const Extent& sizes,
          const ImageStrides& given, Index groups = 1, Index group = 0)
      : map{.dtype = conv.dtype}, dense(dense_image(channels, sizes, conv.channels_last)) {
    for (int at = 0; at < spatial_axes; ++at)
      map.add({.size = sizes[at], .input = given.spatial[at], .output = dense.spatial[at]});
    map.add({.size = channels, .input = given.channel, .output = dense.channel});
    map.add({.size = outer, .input = given.outer, .output = dense.outer});
    map.add({.size = groups, .input = group, .output = outer * dense.outer});
  }

  bool is_dense() const {
    return std::ranges::all_of(map.axes,
                               [](const MapAxis& a) { return a.size == 1 || a.input == a.output; });
  }
};

/// Returns whether equal zero padding at both ends gives the window's output size.
bool is_symmetric(const Window& w) {
  const Index room = w.input + 2 * w.pad - w.span();
  return w.pad >= 0 && room >= 0 && room / w.stride + 1 == w.output;
}

/// Returns the forward convolution behind a problem. If cuDNN cannot do the padding, the result has
/// none. The convolution's input is then padded beforehand or, if it is what an input gradient
/// writes, cropped afterwards.
DenseConv dense_conv(const ConvProblem& p, bool channels_last, int alignment) {
  DenseConv conv = {p.pass,  p.types.input, channels_last, alignment,      {},
                    p.batch, p.groups,      p.in_channels, p.out_channels, p.axes};
  const bool transposed = p.pass == Pass::input_gradient;
  if (transposed) {
    std::swap(conv.in_channels, conv.out_channels);
    for (Window& w : conv.axes) std::swap(w.input, w.output);
  }
  if (p.padding_mode == PaddingMode::zeros && std::ranges::all_of(conv.axes, is_symmetric))
    return conv;
  for (Window& w : conv.axes) {
    w.input = std::max(w.reach(w.output), transposed ? w.pad + w.input : 0);
    w.pad = 0;
  }
  return conv;
}

/// The copies that bring a problem to an engine in one layout. `operands` holds the input, the
/// weight and the output, in the roles that struct Operands gives them.
struct Staging {
  ConvProblem p;
  DenseConv conv;
  std::array<Operand, 3> operands;
  bool resized;  ///< The forward convolution's input is padded or cropped by a kernel of ours.
  bool fuses;

  StagingArea stages;
  StagingBuffer input, weight, output;
  FusedBias bias;

  Staging(const ConvProblem& problem, const DenseConv& dense, WantedEngine pick)
      : p(problem),
        conv(dense),
        operands(operands_of(p, conv)),
        resized(is_resized()),
        fuses(pick.fuses) {
    const bool transposed = p.pass == Pass::input_gradient;
    const auto stage = [&](const Operand& operand, bool anyway) {
      return anyway || !operand.is_dense() ? stages.add(bytes_of(operand.map)) : StagingBuffer{};
    };
    input = stage(operands[0], pick.misaligned || (resized && !transposed));
    weight = stage(operands[1], false);
    output = stage(operands[2], pick.misaligned || (resized && transposed) || p.pooled());
    if (!fuses) return;
    bias = {p.epilogue.bias, p.types.input, p.groups * p.out_channels, stages};
    conv.epilogue = {bias.as_fused(), p.epilogue.residual, p.epilogue.activation};
  }

  bool can_fuse() const {
    const Operand residual(conv, p.batch, p.groups * p.out_channels,
                           extent_of(p.axes, &Window::output), p.residual);
    return !output && (!p.epilogue.residual || residual.is_dense());
  }

  double own_cost(const Gpu& gpu) const {
    const auto cost = [&](bool passes, const Operand& operand) {
      return passes ? pass_cost(gpu, bytes_of(operand.map)) : 0;
    };
    return cost(bool(input), operands[0]) + cost(bool(weight), operands[1]) +
           cost(output || (!fuses && has_post_ops(p.epilogue)), operands[2]) + bias.cost();
  }

 private:
  bool is_resized() const {
    const auto wider = p.pass == Pass::input_gradient ? &Window::output : &Window::input;
    return p.padding_mode != PaddingMode::zeros ||
           extent_of(conv.axes, &Window::pad) != extent_of(p.axes, &Window::pad) ||
           extent_of(conv.axes, &Window::input) != extent_of(p.axes, wider);
  }

  static std::array<Operand, 3> operands_of(const ConvProblem& p, const DenseConv& c) {
    const bool transposed = p.pass == Pass::input_gradient;
    const Operand x(c, c.batch, c.groups * c.in_channels, extent_of(c.axes, &Window::input),
                    transposed ? p.output : p.input);
    const Operand y(c, c.batch, c.groups * c.out_channels, extent_of(c.axes, &Window::output),
                    transposed ? p.input : p.output);
    const Operand w(c, c.out_channels, c.in_channels, extent_of(c.axes, &Window::kernel), p.weight,
                    c.groups, p.weight_group);
    if (p.pass == Pass::weight_gradient) return {x, y, w};
    return transposed ? std::array{y, w, x} : std::array{x, w, y};
  }
};

class CudnnPlan final : public Plan {
 public:
  CudnnPlan(const Staging& staging, const PickedEngine& engine)
      : s_(staging), engine_(engine), back_(s_.operands[2].map) {
    summary_.workspace_bytes = engine.workspace_bytes;
    for (MapAxis& axis : back_.axes) std::swap(axis.input, axis.output);
  }

  std::string describe() const override {
    std::string text =
        concat(engine_.description, s_.conv.channels_last ? "; channels last" : "; channels first");
    if (s_.input) text += pads() ? "; pads a copy of the input" : "; copies the input";
    if (s_.weight)
      text += s_.p.pass == Pass::weight_gradient ? "; copies grad_output" : "; copies the weight";
    if (s_.output) text += "; sums into the workspace";
    return finishes() ? text + "; a second kernel finishes" : text;
  }

  void run(const Operands& given, const Context& context) const override {
    Operands dense = {.input = s_.input.address(context),
                      .weight = s_.weight.copy_in(s_.operands[1].map, given.weight, context),
                      .bias = s_.fuses ? s_.bias.copy_in(given, context) : nullptr,
                      .residual = s_.fuses ? given.residual : nullptr,
                      .output = s_.output ? s_.output.address(context) : given.output};
    if (pads()) {
      launch_pad(s_.p, given.input, s_.operands[0].dense, s_.input.address(context),
                 context.stream);
    } else {
      dense.input = s_.input.copy_in(s_.operands[0].map, given.input, context);
    }
    engine_.launch(dense, context.workspace.data() + s_.stages.bytes(), context.stream);
    if (finishes()) finish(dense.output, given, context.stream);
  }

 private:
  bool pads() const { return s_.resized && s_.p.pass != Pass::input_gradient; }
  bool finishes() const {
    return s_.output || engine_.transforms || (!s_.fuses && has_post_ops(s_.p.epilogue));
  }

  void finish(void* sums, const Operands& given, GpuStream stream) const {
    const ConvProblem& p = s_.p;
    if (p.pass == Pass::weight_gradient)
      return launch_map(back_, {.input = sums, .output = given.output}, stream);
    const ImageStrides& strides = s_.output ? s_.operands[2].dense : p.output;
    Index cropped = 0;
    for (int at = 0; s_.resized && !pads() && at < spatial_axes; ++at)
      cropped += p.axes[at].pad * strides.spatial[at];
    launch_finish(p,
                  {static_cast<std::byte*>(sums) + cropped * size_of(p.types.input), strides,
                   engine_.transforms},
                  given, stream);
  }

  Staging s_;
  PickedEngine engine_;
  Map back_;  ///< This map copies a weight's gradient from the workspace to the caller's array.
};

double engine_cost(const ConvProblem& p, const Resources& resources) {
  const auto filled = [](Index channels) {
    return std::min(1.0, static_cast<double>(channels) / channels_of_a_tile);
  };
  double efficiency = p.types.input != DType::float32 ? half_efficiency
                      : resources.tf32                ? tf32_efficiency
                                                      : float32_efficiency;
  efficiency =
      std::max(efficiency * filled(p.in_channels) * filled(p.out_channels), least_efficiency);
  if (p.pass == Pass::input_gradient &&
      std::ranges::max(extent_of(p.axes, &Window::stride)) > widest_fast_stride)
    efficiency *= wide_stride_efficiency;
  const Work work(p);
  return kernel_cost(*resources.gpu, work.input + work.weight + work.sums, work.multiply_adds,
                     efficiency);
}

/// Returns the staging in the layout that copies fewer bytes. A tie goes to channels-last if tensor
/// cores may be used, and to channels-first otherwise.
Staging better_staging(const ConvProblem& p, const Resources& resources, WantedEngine pick) {
  const bool tensor_cores = p.types.input != DType::float32 || resources.tf32;
  const Staging usual(p, dense_conv(p, tensor_cores, resources.alignment), pick);
  const Staging other(p, dense_conv(p, !tensor_cores, resources.alignment), pick);
  return other.stages.bytes() < usual.stages.bytes() ? other : usual;
}

}  // namespace

Offer offer_cudnn(const ConvProblem& p, const BidRequest& request, WantedEngine pick) {
  const Resources& resources = request.resources;
  if (p.in_channels == 0) return Refusal{"needs at least one input channel"};
  if (pick.fuses && !has_post_ops(p.epilogue)) return Refusal{"has no steps to fuse"};
  if (pick.fuses && (p.pass != Pass::forward || p.pooled())) {
    return Refusal{p.pooled() ? "cannot pool" : "cannot do a transposed convolution"};
  }
  const Staging staging = better_staging(p, resources, pick);
  const bool starts_early =
      p.pass == Pass::input_gradient && std::ranges::min(extent_of(p.axes, &Window::pad)) < 0;
  if (starts_early || !std::ranges::all_of(staging.conv.axes, is_symmetric)) {
    return Refusal{"needs an output padding below the stride"};
  }
  if (staging.fuses && !staging.can_fuse())
    return Refusal{"needs the result and the residual to be dense, and laid out as the input"};

  const EngineRequest engine_request = {
      .resources = resources,
      .pick = pick,
      .staged_bytes = staging.stages.bytes(),
      .may_transform = !staging.fuses && p.pass != Pass::weight_gradient,
      .engine_cost = engine_cost(p, resources) * (pick.fuses ? fused_slowdown : 1),
      .own_cost = staging.own_cost(*resources.gpu),
      .repair_cost = kernel_cost(*resources.gpu, Work(p).sums),
      .to_beat = request.to_beat};
  return offer_with<CudnnPlan>(staging, pick_engine(staging.conv, engine_request));
}

}  // namespace faltung::cuda
