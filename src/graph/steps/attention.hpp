// The step of fused attention: softmax(scale q k + bias) v, whose scores never leave the cache.
#pragma once

#include <limits>

#include "graph/slot.hpp"

namespace faltung::graph {

class Emitter;

/// Tells which queries weigh every key with 0, where a plain softmax would give NaN.
enum class ZeroRows : std::uint8_t {
  none,
  masked,  ///< Those whose scores are all minus infinity.
  all,
};

/// How the products of queries and keys become weights, in the order of the fields.
struct Scoring {
  static constexpr Index unbounded = Index{1} << 40;

  double scale = 1;
  double cap = 0;   ///< Unless it is 0, a score s becomes cap tanh(s / cap).
  double fill = 0;  ///< This replaces the scores that are not kept.

  /// Key j counts for query i only if j - i is from `lowest` to `highest`.
  Index lowest = -unbounded;
  Index highest = unbounded;
  bool from_end = false;  ///< The band is moved by the number of keys less that of the queries.

  ZeroRows zero_rows = ZeroRows::none;
};

/// The leading axes of all operands broadcast. Those from `bias` on may have no place.
struct AttentionOperands {
  Slot q;          ///< (..., queries, depth)
  Slot k;          ///< (..., depth, keys)
  Slot v;          ///< (..., keys, width)
  Slot bias{};     ///< (..., queries, keys)
  Slot keep{};     ///< (..., queries, keys); a score is kept where this is not 0.
  Slot lengths{};  ///< (..., 1, 1) of int64; only so many keys count.
};

/// The inputs are in the order of AttentionOperands.
struct AttentionStep {
  DType type;
  Scoring scoring;
  Dims shape;  ///< The shape of the output.
  Index depth;
  Index keys;
  std::vector<Dims> strides;  ///< Those of the inputs, and then of the output.
};

/// Emits attention, with memory that is linear in the lengths. There must be keys.
void attend(Emitter& emitter, const Slot& to, const AttentionOperands& operands,
            const Scoring& scoring);

}  // namespace faltung::graph
