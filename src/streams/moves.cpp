// Wires the nodes that take frames one by one, or that only regroup, crop and pad them.
#include "graph/passes/passes.hpp"
#include "streams/wiring.hpp"

namespace faltung::streams {
namespace {

/// Returns the position of `axis` among those that a list names, or else nothing. Without a list,
/// all axes count.
std::optional<std::size_t> position_of(int axis, const std::optional<Integers>& axes, int rank) {
  if (!axes) return axis;
  const std::vector<int> all = graph::to_axes(*axes, rank);
  const auto found = std::ranges::find(all, axis);
  return found != all.end() ? std::optional<std::size_t>(found - all.begin()) : std::nullopt;
}

std::optional<Integers> integers_of(const Network& network, const Node& node, int operand) {
  const Tensor* tensor = network.constant(node.operand(operand));
  return tensor != nullptr ? std::optional(tensor->integers()) : std::nullopt;
}

}  // namespace

void Wiring::framewise(const Node& node) {
  if (node.is("MaxPool") && node.results.size() > 1)
    refuse(node, "its indices count through the whole signal");
  add_programs(node, reads_of(node), 1, recipe_for(node));
}

void Wiring::reshape(const Node& node) {
  const int from = node.operands[0];
  const int to = node.results[0];
  if (graph::size_of_axes(shape_of(from), 0, axis_of(from)) !=
      graph::size_of_axes(shape_of(to), 0, axis_of(to)))
    refuse(node, "it joins the axis of time with an earlier one");
  const auto [hop, yield] = ratio_of(node);
  if (shape_of(from) == shape_of(to) && axis_of(from) == axis_of(to)) {
    signals_[to] = signal_of(from);
    return;
  }
  add_programs(node, {{signal_of(from), {hop, hop}}}, yield,
               {{}, {}, [](Block& block) {
                  copy_reshaped(block.emitter, block.outputs[0], block.inputs[0]);
                }});
}

void Wiring::resize(const Node& node) {
  const int axis = axis_of(node.operands[0]);
  const auto [hop, yield] = ratio_of(node);
  const std::string_view mode = node.word("mode", "nearest");
  const std::string_view mapping = node.word("coordinate_transformation_mode", "half_pixel");
  const std::string_view rounding = node.word("nearest_mode", "round_prefer_floor");
  if (mapping == "tf_crop_and_resize" || (yield > 1 && mapping == "align_corners") ||
      node.word("keep_aspect_ratio_policy", "stretch") != "stretch")
    refuse(node, "where its outputs lie depends on the length of the whole signal");
  if (hop > 1 || (yield > 1 && mode == "cubic" && node.integer("exclude_outside", 0) != 0))
    refuse(node, "streams only enlarge time by a whole factor, and repeat its ends");
  const bool repeats =
      mode == "nearest" && (mapping.find("half_pixel") != std::string_view::npos
                                ? rounding.starts_with("round") && mapping != "tf_half_pixel_for_nn"
                                : rounding == "floor" || rounding == "ceil_if_shrinking");
  // An interpolating window reaches so far to either side.
  const Index margin = yield == 1 || repeats ? 0 : mode == "cubic" ? 2 : 1;
  const Signal input =
      repeated(node, signal_of(node.operands[0]), margin, margin, Extension::Mode::edge);
  const auto place = position_of(axis, node.integers("axes"), shape_of(node.results[0]).size());
  const auto emit = [own = isolated(network_, node), axis, place, margin,
                     factor = yield](Block& block) {
    auto [constants, alone] = own;
    if (auto sizes = integers_of(constants, alone, 3); sizes && !sizes->empty() && place) {
      (*sizes)[*place] = block.inputs[0].shape[axis] * factor;
      constants.set_constant(3, Tensor::of(*sizes));
    }
    const Slot all =
        lower_node(block.emitter, constants, alone, operands_in(block, constants, alone),
                   std::span(block.outputs).first(margin == 0 ? 1 : 0))[0];
    copy(block.emitter, block.outputs[0], all.sliced(axis, margin * factor, block.steps * factor));
  };
  add_programs(node, {{input, {2 * margin + 1, 1}}}, yield, {{}, {}, emit});
}

void Wiring::slice(const Node& node) {
  const int from = node.operands[0];
  const int rank = shape_of(from).size();
  const std::size_t count = integers_of(network_, node, 1).value().size();
  const auto place = position_of(axis_of(from), integers_of(network_, node, 3), rank);
  const bool cuts_time = place && *place < count;

  // Along time, each probe has a start and an end of its own. The rest must be the same in all.
  const auto bounds_in = [&](const Network& probe, int operand) {
    Integers given = integers_of(probe, node, operand).value();
    const Index whole = operand == 1 ? 0 : std::numeric_limits<Index>::max();
    const Index bound = cuts_time ? std::exchange(given[*place], whole) : whole;
    constexpr Index endless = std::numeric_limits<std::int32_t>::max();
    const bool is_limit =
        operand == 1 ? bound < 0 && bound > -endless : bound >= 0 && bound < endless;
    if (is_limit && timing_.is_fixed(node.operands[operand]))
      refuse(node, "it keeps a fixed number of frames");
    const Index length = probe.values[from].shape[axis_of(from)];
    return std::pair(given, std::clamp<Index>(bound < 0 ? bound + length : bound, 0, length));
  };
  const auto [starts, start] = bounds_in(timing_.probes()[0], 1);
  const Integers ends = bounds_in(timing_.probes()[0], 2).first;
  for (const Network& probe : timing_.probes()) {
    if (bounds_in(probe, 1) != std::pair(starts, start) || bounds_in(probe, 2).first != ends)
      refuse(node, "it depends on the length of the whole signal");
  }
  Node others = with_operand(with_operand(node, 1, Tensor::of(starts)), 2, Tensor::of(ends));
  Integers steps = integers_of(network_, node, 4).value_or(Integers(count, 1));
  const Index hop = cuts_time ? std::exchange(steps[*place], 1) : 1;
  if (hop < 0) refuse(node, "it reverses time");
  if (node.operand(4) != absent) others = with_operand(others, 4, Tensor::of(steps));

  const Signal signal = fitted(
      node, -start, [&](const Network& probe) { return bounds_in(probe, 2).second; },
      [&, first = start](Index after) {
        return padded(node, signal_of(from), -first, std::min<Index>(after, 0));
      });
  if (hop == 1 && frames_for(node.results[0]).shape == frames_of(signal).shape &&
      std::ranges::none_of(steps, [](Index step) { return step < 0; })) {
    signals_[node.results[0]] = signal;
    return;
  }
  Recipe recipe = recipe_for(others);
  recipe.emit = [emit = std::move(recipe.emit), axis = axis_of(from), hop](Block& block) {
    block.inputs[0] = block.inputs[0].sliced(axis, 0, block.steps, hop);
    emit(block);
  };
  add_programs(node, {{signal, {1, hop}}}, 1, std::move(recipe));
}

void Wiring::pad(const Node& node) {
  const int from = node.operands[0];
  const int result = node.results[0];
  const int axis = axis_of(from);
  // This lists all pads but that at the end of time, which alone may follow the length.
  const auto pads_in = [&](const Network& probe) {
    auto [low, high] = graph::pads_of(probe, node, shape_of(from).size());
    high[axis] = 0;
    Integers pads(low.begin(), low.end());
    pads.insert(pads.end(), high.begin(), high.end());
    return pads;
  };
  Integers others = pads_in(timing_.probes()[0]);
  for (const Network& probe : timing_.probes()) {
    if (pads_in(probe) != others) refuse(node, "it depends on the length of the whole signal");
  }
  const Index before = std::exchange(others[axis], 0);
  Signal signal = signal_of(from);
  if (others != Integers(others.size())) {
    Node sideways = with_operand(node, 1, Tensor::of(others));
    sideways.operands.resize(std::min<std::size_t>(sideways.operands.size(), 3));
    add_programs(node, {{signal}}, 1, recipe_for(sideways));
    signal = signals_.extract(result).mapped();
  }
  const std::string_view mode = node.word("mode", "constant");
  const auto moved_by = [&](Index after) {
    const Tensor* const value = network_.constant(node.operand(2));
    if (mode == "constant" || std::max(before, after) <= 0)
      return padded(node, signal, before, after, value);
    if (mode == "wrap") refuse(node, "circular padding needs the whole signal");
    return repeated(node, signal, before, after,
                    mode == "edge" ? Extension::Mode::edge : Extension::Mode::reflect);
  };
  const auto end_in = [&](const Network& probe) {
    return probe.values[result].shape[axis] - before;
  };
  const Signal whole = fitted(node, before, end_in, moved_by);
  signals_[result] = whole;
}

void Wiring::concatenate(const Node& node) {
  const int result = node.results[0];
  const int axis = axis_of(result);
  if (graph::to_axis(node.integer("axis", 0), shape_of(result).size()) != axis)
    return framewise(node);
  const Frames frames = frames_for(result);
  std::array<std::vector<Tensor>, 2> parts;
  parts.fill({frames.view(nullptr, 0)});
  std::optional<Signal> signal;
  for (const int value : node.operands) {
    if (timing_.is_fixed(value)) {
      parts[signal ? 1 : 0].push_back(*network_.constant(value));
    } else {
      if (signal || !signals_.contains(value))
        refuse(node, "it puts something after a whole signal");
      signal = signal_of(value);
    }
  }
  const auto joined = [&](const std::vector<Tensor>& all) {
    return graph::evaluate("Concat", all, *node.attributes);
  };
  signals_[result] = extended(node, signal.value(),
                              {frames, Extension::Mode::given, joined(parts[0]), joined(parts[1])});
}

}  // namespace faltung::streams
