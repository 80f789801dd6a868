// What each operator does along the axis of time. An operator without a rule is refused.
#pragma once

#include "graph/operators/operator.hpp"

namespace faltung::streams {

/// A *frame* is a tensor's slice at one position in time.
enum class Kind : std::uint8_t {
  unknown,
  framewise,  ///< Each frame of the result comes from the same frame of the operands.
  expansion,
  reshape,
  blocks,  ///< It moves elements between frames and channels, as DepthToSpace does.
  resize,
  slice,
  pad,
  concatenation,
  convolution,
  transposed_convolution,
  pool,
  short_time_fourier,
  recurrence,
};

struct Rule {
  Kind kind = Kind::unknown;
  unsigned signals = ~0U;  ///< It has a bit for each operand that may be a signal.
  unsigned sizes = 0;      ///< It has a bit for each operand that may follow the signal's length.
  bool has_one_signal = false;
  bool takes_steady = false;  ///< See Timing::is_steady().

  bool takes_signal_as(int operand) const { return (signals >> std::min(operand, 31) & 1) != 0; }
  bool is_size(int operand) const { return (sizes >> std::min(operand, 31) & 1) != 0; }
};

Rule rule_for(const graph::Node& node);

/// Returns whether the node combines all positions along this axis of its first operand, although
/// its result keeps the axis.
bool mixes_along(const graph::Network& network, const graph::Node& node, int axis);

}  // namespace faltung::streams
