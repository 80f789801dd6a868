// Adds stages to a circuit, and checks each against the probes.
#include "streams/wiring.hpp"

#include <numeric>

#include "graph/passes/passes.hpp"

namespace faltung::streams {
namespace {

/// Applies those of the two amounts of padding that are negative.
Signal cropped(Signal signal, Index before, Index after) {
  return {signal.track, signal.before + std::min<Index>(before, 0),
          signal.after + std::min<Index>(after, 0)};
}

}  // namespace

Wiring::Wiring(const Network& network, std::vector<Feed> feeds, const Request& request)
    : timing_(network, feeds), network_(timing_.probes()[0]), request_(request) {
  fuse(network);
  for (std::size_t at = 0; at < feeds.size(); ++at) {
    const int value = network_.inputs[at].value;
    circuit_.inputs.push_back(feeds[at].is_signal() ? static_cast<int>(circuit_.tracks.size())
                                                    : absent);
    if (!feeds[at].is_signal()) continue;
    signals_[value] = {circuit_.inputs.back()};
    circuit_.tracks.push_back({frames_for(value)});
    probe_lengths_ = timing_.lengths_of(value);
  }
  circuit_.feeds = std::move(feeds);
}

void Wiring::fuse(const Network& original) {
  // A node whose end is fitted to a signal needs that as a track, so it counts as an output here.
  const auto is_fitted = [&](const Node& node) {
    return (node.is("Slice") && !timing_.is_fixed(node.operand(2))) ||
           (node.is("Pad") && !timing_.is_fixed(node.operand(1)));
  };
  const bool has_fitted = std::ranges::any_of(network_.nodes, is_fitted);
  for (const Node& node : original.nodes) {
    if (has_fitted && node.is("Shape")) network_.outputs.push_back({"", node.operands[0]});
  }
  graph::fuse_quantized(network_, true);
  graph::fuse_nodes(network_, true);
  network_.outputs = original.outputs;
  graph::infer_shapes(network_);  // This folds the coefficients of the fused batch norms.
}

Circuit Wiring::run() && {
  const graph::Uses uses(network_);
  for (const Node& node : network_.nodes) {
    for (const int value : node.operands) {
      if (node.is("Add") && node.fused.activation == Activation() && uses.count(value) == 1)
        sums_[value] = &node;
    }
  }
  for (const Node& node : network_.nodes) {
    if (!signals_.contains(node.results[0])) visit(node);
    verify(node);
  }
  for (const Network::Output& output : network_.outputs) {
    if (!signals_.contains(output.value)) {
      const Node& node = *uses.producer(output.value);
      refuse(node, "the output '", output.name, "' is known only once the whole signal has passed");
    }
    const Signal signal = signal_of(output.value);
    const Node copy = {
        .name = output.name, .label = "Output", .operands = {}, .results = {}, .attributes = {}};
    circuit_.outputs.push_back(std::max(signal.before, signal.after) > 0 ? settled(copy, signal)
                                                                         : signal);
  }
  circuit_.measure();
  return std::move(circuit_);
}

void Wiring::visit(const Node& node) {
  const Kind kind = rule_for(node).kind;
  if (kind >= Kind::convolution && kind <= Kind::short_time_fourier &&
      axis_of(node.operands[0]) == 0)
    return framewise(node);
  switch (kind) {
    case Kind::unknown:
    case Kind::framewise: return framewise(node);
    case Kind::expansion:
      return add_programs(
          node, reads_of(node), 1,
          {{}, {}, [](Block& block) { copy(block.emitter, block.outputs[0], block.inputs[0]); }});
    case Kind::reshape: return reshape(node);
    case Kind::blocks: {
      const auto [hop, yield] = ratio_of(node);
      return add_programs(node, {{signal_of(node.operands[0]), {hop, hop}}}, yield,
                          recipe_for(node));
    }
    case Kind::resize: return resize(node);
    case Kind::slice: return slice(node);
    case Kind::pad: return pad(node);
    case Kind::concatenation: return concatenate(node);
    case Kind::convolution: return convolve(node);
    case Kind::transposed_convolution: return transpose(node);
    case Kind::pool: return pool(node);
    case Kind::short_time_fourier: return short_time_fourier(node);
    case Kind::recurrence: return recur(node);
  }
}

// Whatever a rule has overlooked about a length shows here, and not as a wrong result.
void Wiring::verify(const Node& node) {
  Counts counts;
  for (std::size_t probe = 0; probe < probe_lengths_.size(); ++probe) {
    circuit_.count(probe_lengths_[probe], true, counts);
    for (const int value : node.results) {
      if (signals_.contains(value) &&
          signal_of(value).count(counts.tracks).length != timing_.lengths_of(value)[probe])
        refuse(node, "where its outputs lie depends on the length of the whole signal");
    }
  }
}

std::pair<Index, Index> Wiring::ratio_of(const Node& node) const {
  const Index from = timing_.lengths_of(node.operands[0])[0];
  const Index to = timing_.lengths_of(node.results[0])[0];
  if (from == 0 || to == 0) refuse(node, "it needs the whole signal");
  return {from / std::gcd(from, to), to / std::gcd(from, to)};
}

std::vector<Read> Wiring::reads_of(const Node& node) const {
  std::vector<Read> reads;
  for (const int value : node.operands) {
    if (signals_.contains(value)) reads.push_back({signal_of(value)});
  }
  return reads;
}

Signal Wiring::add_stage(const Node& node, std::vector<Read> reads,
                         const std::vector<Frames>& results, Index yield, ProcessorPtr processor) {
  Stage stage = {concat(node.label, " '", node.name, '\''), std::move(reads), {}, yield};
  stage.processor = std::move(processor);
  for (const Frames& frames : results) {
    stage.writes.push_back(static_cast<int>(circuit_.tracks.size()));
    circuit_.tracks.push_back({frames});
  }
  return {circuit_.stages.emplace_back(std::move(stage)).writes[0]};
}

void Wiring::add_programs(const Node& node, std::vector<Read> reads, Index yield, Recipe recipe) {
  for (const Read& read : reads) recipe.inputs.push_back({frames_of(read.signal), read.stride});
  std::vector<Frames> results;
  for (const int value : node.results) {
    if (axis_of(value) == absent) continue;
    signals_[value] = {static_cast<int>(circuit_.tracks.size() + results.size())};
    recipe.outputs.push_back({results.emplace_back(frames_for(value)), {yield, yield}});
  }
  add_stage(node, std::move(reads), results, yield, by_programs(std::move(recipe), request_));
}

Recipe Wiring::recipe_for(const Node& node) const {
  std::vector<int> steady_axes;
  for (const int value : node.operands)
    steady_axes.push_back(timing_.is_steady(value) ? axis_of(value) : absent);
  std::vector<bool> is_timed;
  for (const int value : node.results) is_timed.push_back(axis_of(value) != absent);
  return {{}, {}, [own = isolated(network_, node), steady_axes, is_timed](Block& block) {
            const auto& [constants, alone] = own;
            std::vector<Slot> slots = operands_in(block, constants, alone);
            for (std::size_t at = 0; at < slots.size(); ++at) {
              if (steady_axes[at] != absent) slots[at].shape[steady_axes[at]] = block.steps;
            }
            std::vector<Slot> wanted(is_timed.size());
            for (std::size_t at = 0, next = 0; at < wanted.size(); ++at) {
              if (is_timed[at]) wanted[at] = block.outputs[next++];
            }
            lower_node(block.emitter, constants, alone, std::move(slots), wanted);
          }};
}

Node Wiring::with(Node node, const Attributes& changes) {
  Attributes attributes = changes;
  attributes.insert(node.attributes->begin(), node.attributes->end());
  node.attributes = std::make_shared<Attributes>(std::move(attributes));
  node.window.reset();
  return node;
}

Node Wiring::with_operand(Node node, int operand, const Tensor& tensor) {
  node.operands.resize(std::max<std::size_t>(node.operands.size(), operand + 1), absent);
  node.operands[operand] = network_.add_constant(tensor);
  return node;
}

Signal Wiring::padded(const Node& node, Signal signal, Index before, Index after,
                      const Tensor* value) {
  if (before > 0 || after > 0) {
    if (value != nullptr && value->reals() != std::vector{0.0}) {
      const Frames frames = frames_of(signal);
      const auto filled = [&](Index length) {
        Tensor part = graph::converted(*value, frames.type);
        part.shape = frames.shape_of(std::max<Index>(length, 0));
        part.strides = Dims(Integers(part.shape.size()));
        return part;
      };
      return extended(node, cropped(signal, before, after),
                      {frames, Extension::Mode::given, filled(before), filled(after)});
    }
    // What a crop has hidden must not take the place of the zeros.
    if (signal.before < 0 || signal.after < 0) signal = settled(node, signal);
  }
  return {signal.track, signal.before + before, signal.after + after};
}

Signal Wiring::extended(const Node& node, Signal signal, Extension extension) {
  const int axis = extension.frames.axis;
  const Index head = extension.head.shape[axis];
  const Index tail = extension.tail.shape[axis];
  Read read = {{settled(node, signal).track, head, tail}};
  if (extension.mode != Extension::Mode::given) {
    const bool reflects = extension.mode == Extension::Mode::reflect;
    read.waits = reflects ? head + 1 : 1;
    read.keeps = reflects ? tail + 1 : 1;
  }
  const Frames frames = extension.frames;
  return add_stage(node, {read}, {frames}, 1, by_copying(std::move(extension)));
}

Signal Wiring::repeated(const Node& node, Signal signal, Index before, Index after,
                        Extension::Mode mode) {
  if (before == 0 && after == 0) return signal;
  const Frames frames = frames_of(signal);
  const auto unknown = [&](Index length) {
    return frames.view(nullptr, std::max<Index>(length, 0));
  };
  return extended(node, cropped(signal, before, after),
                  {frames, mode, unknown(before), unknown(after)});
}

Signal Wiring::settled(const Node& node, Signal signal) {
  if (signal.before == 0 && signal.after == 0) return signal;
  const Frames frames = frames_of(signal);
  return add_stage(node, {{signal}}, {frames}, 1, by_copying({frames}));
}

std::vector<Slot> operands_in(const Block& block, const Network& constants, const Node& node) {
  std::vector<Slot> slots(node.operands.size());
  for (std::size_t at = 0, next = 0; at < slots.size(); ++at) {
    if (node.operands[at] == absent) continue;
    const Tensor* tensor = constants.constant(node.operands[at]);
    slots[at] = tensor != nullptr ? block.emitter.constant(*tensor) : block.inputs[next++];
  }
  return slots;
}

std::vector<Slot> lower_node(graph::Emitter& emitter, const Network& constants, const Node& node,
                             std::vector<Slot> slots, std::span<const Slot> wanted) {
  const std::size_t first = node.operands.size();
  slots.resize(first + node.results.size());
  const auto target = [&](std::size_t number) {
    return number < wanted.size() && wanted[number].place.buffer >= 0 ? &wanted[number] : nullptr;
  };
  const auto place = [&](int value, DType type, const Dims& shape, const graph::Order& order) {
    const Slot* to = target(value - first);
    return to != nullptr && to->shape == shape && to->type == type
               ? *to
               : emitter.temporary(type, shape, order);
  };
  graph::Call(constants, node, emitter, slots, place).run();
  slots.erase(slots.begin(), slots.begin() + static_cast<Index>(first));
  for (std::size_t at = 0; at < slots.size(); ++at) {
    if (target(at) == nullptr) continue;
    if (target(at)->shape != slots[at].shape) refuse(node, "it needs the whole signal");
    copy(emitter, *target(at), slots[at]);
  }
  return slots;
}

std::pair<Network, Node> isolated(const Network& network, const Node& node) {
  std::pair<Network, Node> own = {{}, node};
  auto& [constants, alone] = own;
  constants.names = network.names;
  for (auto* values : {&alone.operands, &alone.results}) {
    for (int& value : *values) {
      const int number = constants.add_value();
      if (value != absent) constants.values[number] = network.values[std::exchange(value, number)];
    }
  }
  return own;
}

Circuit wire(const Network& network, std::vector<Feed> feeds, const Request& request) {
  return Wiring(network, std::move(feeds), request).run();
}

}  // namespace faltung::streams
