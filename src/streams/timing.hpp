// Finds each tensor's axis of time. Exporters spell sizes out with any arithmetic at all, so this
// does not reason about shapes: it infers them for signals of several lengths, its *probes*, and
// looks at what changes.
#pragma once

#include "core/text.hpp"
#include "graph/network.hpp"

namespace faltung::streams {

using graph::absent;
using graph::Network;
using graph::Node;

/// The network takes no signal with the given sizes on its other axes.
class Unshaped : public ValueError {
 public:
  using ValueError::ValueError;
};

/// Throws the ValueError for a node that a stream cannot hold.
template <class... Parts>
[[noreturn]] void refuse(const Node& node, const Parts&... reason) {
  fail(node.label, " '", node.name, "' cannot be streamed: ", reason...);
}

/// Refuses the nodes that no stream can hold, whatever the shapes are.
void check_operators(const Network& network);

/// One input of a stream. A *condition*, such as a speaker's embedding, has no axis of time, and
/// counts as a constant.
struct Feed {
  Tensor tensor;  ///< Only a condition has elements.
  int axis = absent;

  bool is_signal() const { return axis != absent; }
};

class Timing {
 public:
  /// Throws Unshaped, or a ValueError that names a node which needs the whole signal.
  Timing(const Network& network, std::span<const Feed> feeds);

  /// Each probe is the network with all its shapes, and without the nodes that became constants.
  const std::vector<Network>& probes() const { return probes_; }

  /// The first probe's length plus this is that of another probe.
  Index step() const { return step_; }

  /// Returns one more probe, or nothing if the network does not take that length.
  std::optional<Network> probe_at(Index length) const;

  bool is_signal(int value) const {
    return value != absent && value < std::ssize(probes_[0].values) &&
           probes_[0].constant(value) == nullptr;
  }

  /// Returns the only axis whose size differs among the probes, or else `absent`.
  int axis_of(int value) const;

  /// Returns the value's size along that axis in each probe.
  Integers lengths_of(int value) const;

  /// Returns whether an operand is left out, or is the same constant in all probes.
  bool is_fixed(int value) const;

  /// Returns whether a constant only repeats its elements along time, as an initial state of zeros
  /// does where time is the batch.
  bool is_steady(int value) const;

 private:
  std::vector<int> changing_axes(int value) const;

  /// Returns how many inputs a frame takes, for the signals that are slower than the input.
  std::set<Index> hops() const;

  void add_probes();
  void check(const Node& node) const;

  const Network& network_;
  std::vector<Feed> feeds_;
  std::vector<Network> probes_;
  std::optional<Network> shortest_;  ///< Its crops may reach past the ends, so it is no probe.
  Index step_ = 0;
  mutable std::string first_fault_;
};

}  // namespace faltung::streams
