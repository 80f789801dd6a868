// Wires the nodes that slide a window along time, and the recurrent layers. A node's padding along
// time becomes that of the signal which it reads, so that each step sees a whole window.
#include <cmath>

#include "graph/operators/integer_layer.hpp"
#include "graph/operators/windows.hpp"
#include "graph/passes/passes.hpp"
#include "streams/wiring.hpp"

namespace faltung::streams {
namespace {

using graph::SlidingWindow;

Attributes explicit_pads(const SlidingWindow& window) {
  Integers pads(window.low.begin(), window.low.end());
  pads.insert(pads.end(), window.high.begin(), window.high.end());
  return {{"pads", pads}, {"auto_pad", std::string("NOTSET")}};
}

/// Takes the padding along one spatial axis out of a window, and returns it.
std::pair<Index, Index> take_padding(const Node& node, SlidingWindow& window, int along,
                                     Dims image) {
  if (window.keeps_size()) {
    // The padding follows the remainder of the length, whose extremes are these two.
    image[along + 2] = 1;
    const Index most = window.over(image).low[along];
    image[along + 2] = window.stride[along];
    if (window.over(image).low[along] != most)
      refuse(node,
             "under auto_pad with this stride, the padding at the start depends on the length");
    window.high[along] = window.span(along) - 1 - most;
  }
  return {std::exchange(window.low[along], 0), std::exchange(window.high[along], 0)};
}

/// Returns the number that a convolution's padding holds, or null for 0.
const Tensor* padding_of(const Network& network, const Node& node) {
  return graph::is_integer_layer(node) ? network.constant(node.operand(graph::input_zero_operand))
                                       : nullptr;
}

}  // namespace

void Wiring::convolve(const Node& node) {
  const int x = node.operands[0];
  const int result = node.results[0];
  const int along = axis_of(x) - 2;
  if (along < 0) refuse(node, "time must not be its axis of channels");
  SlidingWindow window = graph::window_of(node, shape_of(node.operands[1]));
  const auto [before, after] = take_padding(node, window, along, shape_of(x));
  const Stride stride = {window.span(along), window.stride[along]};
  std::vector<Read> reads = reads_of(node);
  reads[0] = {padded(node, reads[0].signal, before, after, padding_of(network_, node)), stride};

  const Frames input = frames_of(reads[0].signal);
  const Frames output = frames_for(result);
  const auto is_line = [](const Dims& shape) {
    return graph::size_of_axes(shape, 2, shape.size()) == 1;
  };
  Dims kernel = shape_of(node.operands[1]);
  kernel[along + 2] = 1;
  const bool pads_sideways = std::ranges::max(window.low) > 0;
  if (node.is("Conv") && node.layer && is_line(input.shape) && is_line(output.shape) &&
      is_line(kernel) && !pads_sideways) {
    const auto vector = [&](int operand) {
      const Tensor* given = network_.constant(node.operand(operand));
      return given != nullptr ? graph::converted(*given, given->type) : Tensor();
    };
    const Filtering filtering = {
        {input, stride},
        output,
        reads.size() > 1 ? std::optional(frames_of(reads[1].signal)) : std::nullopt,
        window.kernel[along],
        window.dilation[along],
        window.groups,
        node.layer,
        vector(graph::bias_operand),
        vector(graph::scale_operand),
        node.fused.activation};
    if (convolve_long(node, reads[0].signal, filtering)) return;
    if (convolve_frames(node, reads, filtering)) return;
  }
  add_programs(node, std::move(reads), 1, recipe_for(with(node, explicit_pads(window))));
}

bool Wiring::convolve_frames(const Node& node, std::vector<Read> reads, Filtering f) {
  const auto is_whole = [&](const Tensor& values) {
    return values.data == nullptr || values.shape == Dims{f.output.shape[1]};
  };
  if (network_.constant(node.operand(graph::residual_operand)) != nullptr || !is_whole(f.bias) ||
      !is_whole(f.scale))
    return false;

  // A skip that is added after the activation joins the stage, if it has been wired already.
  Node fused = node;
  const int own = node.results[0];
  if (const auto sum = sums_.find(own); sum != sums_.end() && !f.residual) {
    const Node& add = *sum->second;
    const int skip = add.operands[add.operands[0] == own ? 1 : 0];
    if (signals_.contains(skip) && shape_of(skip) == shape_of(own)) {
      reads.push_back({signal_of(skip)});
      f.residual = frames_of(signal_of(skip));
      f.adds_last = true;
      fused.label += '+' + add.label;
      fused.results = add.results;
    }
  }
  ProcessorPtr product = by_product(f, request_);
  if (!product) return false;
  signals_[fused.results[0]] =
      add_stage(fused, std::move(reads), {f.output}, 1, std::move(product));
  return true;
}

bool Wiring::convolve_long(const Node& node, Signal input, const Filtering& f) {
  // A shorter kernel would be mostly head, which is summed in float64. With many outputs, a product
  // is quick enough for longer, and keeps far less.
  const Index least_taps = f.output.shape[1] >= 8 * f.groups ? 8192 : 1024;
  if (f.taps < least_taps || f.dilation > 1 || f.input.stride.hop > 1 ||
      f.input.frames.bytes == 0 || f.output.bytes == 0 ||
      request_.resources.accuracy == Accuracy::strict)
    return false;
  ProcessorPtr partitions = by_partitions(f, request_);
  if (!partitions) return false;

  // The filter is causal: it pads by itself, and the outputs that that adds are cropped.
  const Index own_padding = std::clamp<Index>(input.before, 0, f.taps - 1);
  input.before -= own_padding;
  Signal sums = add_stage(node, {{input}}, {f.output}, 1, std::move(partitions));
  sums.before = own_padding - (f.taps - 1);
  const Tensor* const residual = network_.constant(node.operand(graph::residual_operand));
  if (f.bias.data == nullptr && !f.residual && residual == nullptr &&
      f.activation.kind == Activation::none) {
    signals_[node.results[0]] = sums;
    return true;
  }
  std::vector<Read> reads = reads_of(node);
  reads[0] = {sums};
  const int steady_axis = timing_.is_steady(node.operand(graph::residual_operand))
                              ? axis_of(node.operand(graph::residual_operand))
                              : absent;
  Tensor constant = residual != nullptr ? *residual : Tensor();
  if (steady_axis != absent) constant.shape[steady_axis] = 1;
  const auto finish = [f, constant](Block& block) {
    graph::Emitter& emitter = block.emitter;
    const Slot& to = block.outputs[0];
    const auto by_channel = [&](const Tensor& values) {
      const Slot all = emitter.constant(values);
      return all.split(graph::spliced(graph::ones(to.rank()), 1, 2, {all.count()}));
    };
    Slot x = block.inputs[0];
    if (f.scale.data != nullptr) x = mapped(emitter, Map::multiply, {x, by_channel(f.scale)});
    if (f.bias.data != nullptr) x = mapped(emitter, Map::add, {x, by_channel(f.bias)});
    if (f.residual) x = mapped(emitter, Map::add, {x, block.inputs[1]});
    if (constant.data != nullptr) x = mapped(emitter, Map::add, {x, emitter.constant(constant)});
    map(emitter, to, Map::identity, {x}, f.activation);
  };
  add_programs(node, std::move(reads), 1, {{}, {}, finish});
  return true;
}

// A step takes one new frame and the older ones that still reach its outputs, and yields a stride
// of those. The node's own padding then crops the result.
void Wiring::transpose(const Node& node) {
  const int x = node.operands[0];
  const int along = axis_of(x) - 2;
  if (along < 0 || node.attributes->contains("output_shape"))
    refuse(node, "its output_shape or its channels fix the length");
  SlidingWindow window = graph::window_of(node, shape_of(node.operands[1]));
  Dims extra = graph::per_axis(node, "output_padding", window.kernel.size(), 0);
  for (int axis = 0; window.keeps_size() && axis < extra.size(); ++axis) {
    const Index total = window.span(axis) + extra[axis] - window.stride[axis];
    window.pad_by(axis, std::max<Index>(total, 0));
    extra[axis] -= std::min<Index>(total, 0);
  }
  const Index yield = window.stride[along];
  const Index overhang = window.span(along) - yield;
  const Index older = ceil_div(window.span(along), yield) - 1;
  const Index beyond = overhang + std::exchange(extra[along], std::max<Index>(-overhang, 0)) -
                       std::exchange(window.high[along], std::max<Index>(overhang, 0));
  const Index cropped = std::exchange(window.low[along], older * yield);
  const Index more = ceil_div(std::max<Index>(beyond, 0), yield);

  Attributes changes = explicit_pads(window);
  changes["output_padding"] = Integers(extra.begin(), extra.end());
  const Signal input = padded(node, signal_of(x), older, more, padding_of(network_, node));
  add_programs(node, {{input, {older + 1, 1}}}, yield, recipe_for(with(node, changes)));
  Signal& result = signals_[node.results[0]];
  result.before = -cropped;
  result.after = beyond - more * yield;
}

void Wiring::pool(const Node& node) {
  const int x = node.operands[0];
  const int along = axis_of(x) - 2;
  if (along < 0) return framewise(node);
  if (node.results.size() > 1) refuse(node, "its indices count through the whole signal");
  SlidingWindow window(node, graph::per_axis(node, "kernel_shape", shape_of(x).size() - 2, 1));
  const auto [before, after] = take_padding(node, window, along, shape_of(x));
  const Stride stride = {window.span(along), window.stride[along]};
  // Under ceil_mode the last window may stick out, but must start within the signal.
  const Index overhang = node.integer("ceil_mode", 0) != 0
                             ? std::max(after, std::min(after + stride.hop, stride.span) - 1)
                             : after;
  const DType type = network_.values[x].type;
  const Tensor lowest =
      Tensor::scalar(is_float(type) ? -INFINITY : -graph::largest_finite(type), type);
  const Signal input =
      padded(node, signal_of(x), before, overhang, node.is("MaxPool") ? &lowest : nullptr);
  Recipe recipe = recipe_for(with(node, explicit_pads(window)));
  if (node.is("AveragePool") && before + overhang > 0) {
    if (type != DType::float32 && type != DType::float64)
      refuse(node, "only averages of float32 and float64 may be padded");
    // Each step divides by all of its taps, so one that meets the padding is scaled back.
    const bool counts_padding = node.integer("count_include_pad", 0) != 0;
    const Index taps = window.kernel[along];
    const Index dilation = window.dilation[along];
    const Index low = counts_padding ? 0 : before;
    const Index high = counts_padding ? after - overhang : -overhang;
    if (!counts_padding || dilation == 1) {
      recipe.gain = [=, margins = input.before + input.after](Index step, Index length) {
        const Index counted =
            steps_within(step * stride.hop, dilation, taps, low, length + margins + high).size;
        return counted > 0 ? real(taps) / real(counted) : 1;
      };
    }
  }
  add_programs(node, {{input, stride}}, 1, std::move(recipe));
}

void Wiring::short_time_fourier(const Node& node) {
  const auto number = [&](int operand) {
    return network_.constant(node.operand(operand))->integers()[0];
  };
  if (node.operand(2) == absent && node.operand(3) == absent)
    refuse(node, "its one frame is the whole signal");
  const Dims& window = shape_of(node.operand(2) != absent ? node.operand(2) : node.operand(3));
  const Index span =
      node.operand(3) != absent ? number(3) : graph::size_of_axes(window, 0, window.size());
  add_programs(node, {{signal_of(node.operands[0]), {span, number(1)}}}, 1, recipe_for(node));
}

void Wiring::recur(const Node& node) {
  constexpr int lengths_operand = 4;
  constexpr int state_operand = 5;
  const int x = node.operands[0];
  const bool is_batch_first = node.integer("layout", 0) != 0;
  if (axis_of(x) != (is_batch_first ? 1 : 0)) return framewise(node);
  if (node.operand(lengths_operand) != absent) refuse(node, "it is given the sequences' lengths");

  const int states = node.is("LSTM") ? 2 : 1;
  const Index batch = shape_of(x)[is_batch_first ? 0 : 1];
  const Index hidden = shape_of(node.operands[2])[2];
  const Dims plane = is_batch_first ? Dims{batch, 1, hidden} : Dims{1, batch, hidden};
  std::vector<Tensor> initial;
  Node whole = node;
  for (int number = 0; number < states; ++number) {
    if (!timing_.is_fixed(node.operand(state_operand + number)))
      refuse(node, "its initial state depends on the length of the whole signal");
    const Tensor* given = network_.constant(node.operand(state_operand + number));
    const Tensor zero = Tensor::scalar(0, network_.values[x].type);
    initial.push_back(graph::evaluate("Expand", {given != nullptr ? *given : zero,
                                                 Tensor::of({1, plane[0], plane[1], plane[2]})}));
    whole = with_operand(whole, state_operand + number, zero);
  }
  whole.results.resize(1 + states, node.results[0]);

  Recipe recipe;
  const Tensor joined = graph::evaluate("Concat", initial, {{"axis", Index{0}}});
  recipe.initial_state = graph::converted(joined, joined.type);
  recipe.emit = [own = isolated(network_, whole), states, plane](Block& block) {
    const auto& [constants, alone] = own;
    std::vector<Slot> slots = operands_in(block, constants, alone);
    std::vector<Slot> wanted = {block.outputs[0]};
    for (int number = 0; number < states; ++number)
      wanted.push_back(slots[state_operand + number] =
                           block.state.sliced(0, number, 1).split(plane));
    lower_node(block.emitter, constants, alone, std::move(slots), wanted);
  };
  add_programs(node, reads_of(node), 1, std::move(recipe));
}

}  // namespace faltung::streams
