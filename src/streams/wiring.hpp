// Turns the nodes of a network into the stages of a circuit. wiring.cpp has what all nodes
// share.
#pragma once

#include <map>

#include "streams/circuit.hpp"
#include "streams/rules.hpp"

namespace faltung::streams {

class Wiring {
 public:
  Wiring(const Network& network, std::vector<Feed> feeds, const Request& request);
  Circuit run() &&;

 private:
  void fuse(const Network& original);
  void visit(const Node& node);
  void verify(const Node& node);

  // These are in moves.cpp.
  void framewise(const Node& node);
  void reshape(const Node& node);
  void resize(const Node& node);
  void slice(const Node& node);
  void pad(const Node& node);
  void concatenate(const Node& node);

  /// Returns the node's first operand with its end where end_in(probe) says, and its start `shift`
  /// frames earlier. moved_by(frames) must return that with its end moved by a constant.
  Signal fitted(const Node& node, Index shift, FunctionRef<Index(const Network&)> end_in,
                FunctionRef<Signal(Index)> moved_by);

  // These are in windows.cpp.
  void convolve(const Node& node);
  bool convolve_frames(const Node& node, std::vector<Read> reads, Filtering filtering);
  bool convolve_long(const Node& node, Signal input, const Filtering& filtering);
  void transpose(const Node& node);
  void pool(const Node& node);
  void short_time_fourier(const Node& node);
  void recur(const Node& node);

  const Dims& shape_of(int value) const { return network_.values[value].shape; }
  int axis_of(int value) const { return timing_.axis_of(value); }
  const Signal& signal_of(int value) const { return signals_.at(value); }
  const Frames& frames_of(const Signal& signal) const {
    return circuit_.tracks[signal.track].frames;
  }
  Frames frames_for(int value) const {
    return {network_.values[value].type, shape_of(value), axis_of(value)};
  }

  /// Returns the frames that a step of the node reads and writes, in lowest terms.
  std::pair<Index, Index> ratio_of(const Node& node) const;

  /// Returns a read of each operand that is a signal, a frame at a time.
  std::vector<Read> reads_of(const Node& node) const;

  /// Adds a stage, and a track for each of its results. Returns the first.
  Signal add_stage(const Node& node, std::vector<Read> reads, const std::vector<Frames>& results,
                   Index yield, ProcessorPtr processor);

  /// Adds a stage that gives the node's results by programs. The recipe needs no ends.
  void add_programs(const Node& node, std::vector<Read> reads, Index yield, Recipe recipe);

  /// Returns the recipe that runs a node as it is. Its signals are the block's inputs, in order.
  Recipe recipe_for(const Node& node) const;

  /// Returns a copy of the node with other attributes, or with a constant as an operand.
  static Node with(Node node, const Attributes& changes);
  Node with_operand(Node node, int operand, const Tensor& tensor);

  /// Returns the signal with so many more frames at its ends, or fewer. They hold `value`, or else
  /// zeros.
  Signal padded(const Node& node, Signal signal, Index before, Index after,
                const Tensor* value = nullptr);
  Signal extended(const Node& node, Signal signal, Extension extension);
  Signal repeated(const Node& node, Signal signal, Index before, Index after, Extension::Mode mode);

  /// Returns a signal that is a whole track.
  Signal settled(const Node& node, Signal signal);

  Timing timing_;
  Network network_;  ///< This is the first probe, after fusion.
  const Request& request_;
  Circuit circuit_;
  std::map<int, Signal> signals_;
  std::map<int, const Node*> sums_;  ///< A plain Add is the only reader of each of these values.
  Integers probe_lengths_;
};

/// Returns the slots of an isolated node's operands: its constants, and the block's inputs in turn.
std::vector<Slot> operands_in(const Block& block, const Network& constants, const Node& node);

/// Emits the steps of a node whose operands have these slots, and returns those of its results.
/// Where it can, the node writes straight to the `wanted` ones.
std::vector<Slot> lower_node(graph::Emitter& emitter, const Network& constants, const Node& node,
                             std::vector<Slot> slots, std::span<const Slot> wanted);

/// Returns a network that holds only the constants which the node reads, and the node with the
/// numbers that its values have there: its operands first, and then its results.
std::pair<Network, Node> isolated(const Network& network, const Node& node);

}  // namespace faltung::streams
