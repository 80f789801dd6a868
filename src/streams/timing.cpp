// Probes a network, and refuses the nodes whose results depend on the whole signal.
#include "streams/timing.hpp"

#include "graph/constants.hpp"
#include "graph/passes/passes.hpp"
#include "streams/rules.hpp"

namespace faltung::streams {
namespace {

class Prober {
 public:
  Prober(const Network& network, std::span<const Feed> feeds) : network_(network), feeds_(feeds) {}

  std::vector<Network> run() && {
    // Most strides divide these. The later ones serve large frames, and then wide windows.
    for (const Index length : {15360, 960, 60, 322560, 5160960}) {
      if (probes_.empty()) add(length);
    }
    if (probes_.empty()) search_from(960);
    if (probes_.empty()) throw Unshaped(first_fault_);
    const Index base = last_length_;
    for (const Index more : {Index{1}, Index{2}, Index{3}, Index{7}, Index{100}, base - 1, base})
      add(base + more);
    if (probes_.size() == 1) search_from(base + 1);
    if (probes_.size() == 1) throw Unshaped(first_fault_);
    return std::move(probes_);
  }

 private:
  /// Adds the next length that suits a network whose branches must meet exactly.
  void search_from(Index first) {
    constexpr Index most_tries = 1024;
    const std::size_t before = probes_.size();
    for (Index at = 0; at < most_tries && probes_.size() == before; ++at) add(first + at);
  }

  void add(Index length) {
    Network probe = network_;
    for (std::size_t at = 0; at < feeds_.size(); ++at) {
      const Feed& feed = feeds_[at];
      graph::ValueInfo& info =
          probe.values[probe.inputs[at].value] = {feed.tensor.type, feed.tensor.shape};
      if (feed.is_signal()) info.shape[feed.axis] = length;
      if (!feed.is_signal()) probe.set_constant(probe.inputs[at].value, feed.tensor);
    }
    try {
      graph::infer_shapes(probe);
    } catch (const std::invalid_argument& error) {
      if (first_fault_.empty()) {
        first_fault_ = concat("a stream needs a network that takes signals of many lengths, but ",
                              length, " fails at ", error.what());
      }
      return;
    }
    probes_.push_back(std::move(probe));
    last_length_ = length;
  }

  const Network& network_;
  std::span<const Feed> feeds_;
  std::vector<Network> probes_;
  Index last_length_ = 0;
  std::string first_fault_;
};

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

Timing::Timing(const Network& network, std::span<const Feed> feeds) {
  probes_ = Prober(network, feeds).run();
  for (const Node& node : probes_[0].nodes) check(node);
  for (const Network::Output& output : network.outputs) {
    if (!is_signal(output.value))
      fail("the output '", output.name, "' cannot be streamed: it does not depend on the signal");
  }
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
  if (axis_of(node.results[0]) == absent || mixes_along(probes_[0], node, axis_of(*first)))
    refuse(node, "it needs the whole signal");
  if (rule.kind == Kind::unknown) refuse(node, "streams do not have this operator");
  for (int at = 0; at < std::ssize(node.operands); ++at) {
    const int value = node.operands[at];
    if (is_signal(value)) {
      if (axis_of(value) == absent)
        refuse(node, "its operand ", at, " is known only once the whole signal has passed");
      if (!rule.takes_signal_as(at) || (rule.has_one_signal && value != *first))
        refuse(node, "its operand ", at, " must not depend on the signal");
    } else if (!is_fixed(value) && !rule.is_size(at) &&
               !(rule.takes_steady && is_steady(value) &&
                 lengths_of(value) == lengths_of(*first))) {
      refuse(node, "its operand ", at, " depends on the length of the whole signal");
    }
  }
}

}  // namespace faltung::streams
