// Probes a network, and refuses the nodes whose results depend on the whole signal.
#include "streams/timing.hpp"

#include <bit>

#include "graph/constants.hpp"
#include "graph/passes/passes.hpp"
#include "streams/rules.hpp"

namespace faltung::streams {
namespace {

bool are_equal(const Tensor& a, const Tensor& b) {
  return &a == &b || (!graph::ByContents()(a, b) && !graph::ByContents()(b, a));
}

}  // namespace

void check_operators(const Network& network) {
  for (const Node& node : network.nodes) {
    if (node.op->is_eager()) refuse(node, "what it does depends on the elements");
    if (node.op->varies) refuse(node, "it draws random numbers for the whole signal");
  }
}

Timing::Timing(const Network& network, std::span<const Feed> feeds)
    : network_(network), feeds_(feeds.begin(), feeds.end()) {
  add_probes();
  for (const Node& node : probes_[0].nodes) check(node);
  for (const Network::Output& output : network.outputs) {
    if (!is_signal(output.value))
      fail("the output '", output.name, "' cannot be streamed: it does not depend on the signal");
  }
}

std::optional<Network> Timing::probe_at(Index length) const {
  Network probe = network_;
  for (std::size_t at = 0; at < feeds_.size(); ++at) {
    const auto& [tensor, axis] = feeds_[at];
    const int value = probe.inputs[at].value;
    probe.values[value] = {tensor.type, tensor.shape};
    if (axis != absent) probe.values[value].shape[axis] = length;
    if (axis == absent) probe.set_constant(value, tensor);
  }
  try {
    graph::infer_shapes(probe);
  } catch (const std::invalid_argument& error) {
    if (first_fault_.empty()) {
      first_fault_ = concat("a stream needs a network that takes signals of many lengths, but ",
                            length, " fails at ", error.what());
    }
    return std::nullopt;
  }
  return probe;
}

std::set<Index> Timing::hops() const {
  std::set<Index> found;
  for (const Node& node : probes_[0].nodes) {
    if (axis_of(node.results[0]) == absent) continue;
    const Integers lengths = lengths_of(node.results[0]);
    const Index frames = lengths.back() - lengths.front();
    if (frames > 0 && frames < step_) found.insert(step_ / frames + (step_ % frames > 0 ? 1 : 0));
  }
  return found;
}

void Timing::add_probes() {
  Index last = 0;
  const auto add = [&](Index length) {
    std::optional<Network> probe = probe_at(length);
    if (!probe) return false;
    probes_.push_back(*std::move(probe));
    last = length;
    return true;
  };
  // Where branches must meet exactly, few lengths suit.
  const auto search_from = [&](Index first) {
    constexpr Index most_tries = 1024;
    for (Index length = first; !add(length); ++length) {
      if (length == first + most_tries) throw Unshaped(first_fault_);
    }
  };
  // Most strides and frames divide one of these. The long ones serve wide windows and crops, and
  // the short ones large frames. At first, a length must leave no signal empty.
  const Integers bases = {15360, 322560, 705600, 768000, 5160960, 960, 60};
  const auto is_ample = [&](Index length) {
    const std::optional<Network> probe = probe_at(length);
    return probe && std::ranges::none_of(probe->nodes, [&](const Node& node) {
             return std::ranges::count(probe->values[node.results[0]].shape, 0) > 0;
           });
  };
  const auto ample = std::ranges::find_if(bases, is_ample);
  if (ample != bases.end() ? !add(*ample) : !std::ranges::any_of(bases, add)) search_from(960);
  const Index base = last;
  for (const Index more : Integers{1, 2, 3, 7, 53, base - 1, base}) add(base + more);
  if (last == base) search_from(base + 1);
  step_ = last - base;

  const auto reads_size = [](const Node& node) { return node.is("Shape") || node.is("Size"); };
  if (std::ranges::any_of(network_.nodes, reads_size)) {
    // Behind a stride, these must give other remainders too.
    for (const Index hop : hops()) {
      for (const Index frames : {1, 2, 3}) add(base + frames * hop);
    }
    for (Index length = 1; length < base && !shortest_; length *= 2) shortest_ = probe_at(length);
  }

  // A length that is clamped, as in min(length, 48000), shows only in a very long signal.
  constexpr Index longest = Index{1} << 28;
  auto times = static_cast<Index>(std::bit_floor<std::uint64_t>(longest / step_));
  while (times > 1 && !add(base + step_ * times)) times /= 8;
}

std::vector<int> Timing::changing_axes(int value) const {
  std::vector<int> axes;
  const Dims& shape = probes_[0].values[value].shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const auto differs = [&](const Network& probe) {
      const Dims& other = probe.values[value].shape;
      return other.size() != shape.size() || other[axis] != shape[axis];
    };
    if (std::ranges::any_of(probes_, differs)) axes.push_back(axis);
  }
  return axes;
}

int Timing::axis_of(int value) const {
  const std::vector<int> axes = changing_axes(value);
  return axes.size() == 1 ? axes[0] : absent;
}

Integers Timing::lengths_of(int value) const {
  const int axis = axis_of(value);
  Integers lengths;
  for (const Network& probe : probes_) lengths.push_back(probe.values[value].shape[axis]);
  return lengths;
}

bool Timing::is_fixed(int value) const {
  if (value == absent || value >= std::ssize(probes_[0].values)) return true;
  return std::ranges::all_of(probes_, [&](const Network& probe) {
    const Tensor* tensor = probe.constant(value);
    return tensor != nullptr && are_equal(*tensor, *probes_[0].constant(value));
  });
}

bool Timing::is_steady(int value) const {
  const int axis = is_signal(value) || is_fixed(value) ? absent : axis_of(value);
  if (axis == absent) return false;
  const auto once = [&](const Network& probe) {
    Tensor tensor = *probe.constant(value);
    tensor.shape[axis] = 1;
    return tensor;
  };
  return std::ranges::all_of(probes_, [&](const Network& probe) {
    const Tensor* tensor = probe.constant(value);
    return tensor != nullptr && tensor->strides[axis] == 0 &&
           are_equal(once(probe), once(probes_[0]));
  });
}

void Timing::check(const Node& node) const {
  const Rule rule = rule_for(node);
  const auto first = std::ranges::find_if(node.operands, [&](int one) { return is_signal(one); });
  if (first == node.operands.end()) refuse(node, "it depends on the length of the whole signal");
  if (axis_of(node.results[0]) == absent)
    refuse(node, "its result has no single axis of time, so it is not made frame by frame");
  if (mixes_along(probes_[0], node, axis_of(*first)))
    refuse(node, "it runs along the whole axis of time");
  if (const Tensor* pads =
          shortest_ && node.is("Pad") ? shortest_->constant(node.operand(1)) : nullptr;
      pads != nullptr && is_fixed(node.operand(1)) &&
      !are_equal(*pads, *probes_[0].constant(node.operand(1))))
    refuse(node, "it pads short signals differently");
  if (rule.kind == Kind::unknown) refuse(node, "streams do not have this operator");
  for (int at = 0; at < std::ssize(node.operands); ++at) {
    const int value = node.operands[at];
    if (is_signal(value)) {
      if (axis_of(value) == absent)
        refuse(node, "its operand ", at, " is known only once the whole signal has passed");
      if (!rule.takes_signal_as(at) || (rule.has_one_signal && at != first - node.operands.begin()))
        refuse(node, "its operand ", at, " must not depend on the signal");
    } else if (!is_fixed(value) && !rule.is_size(at) &&
               !(rule.takes_steady && is_steady(value) &&
                 lengths_of(value) == lengths_of(*first))) {
      refuse(node, "its operand ", at, " depends on the length of the whole signal");
    }
  }
}

}  // namespace faltung::streams
