// What a fused loop computes.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "kernels/operator_set.hpp"

namespace faltung::training {

/// A loop has at most so many inputs and outputs together, and so many instructions.
inline constexpr int most_operands = 32;
inline constexpr int most_instructions = 96;

/// The values of a loop are numbered: first its inputs, and then its instructions' results.
struct Instruction {
  Map function = Map::identity;
  Activation activation{};
  std::array<int, 3> operands{};
  std::optional<DType> rounding{};  ///< The result may be rounded to float16 or to bfloat16.
};

struct Output {
  /// A `variance` directly follows the `mean` of its value, and has no correction for its bias.
  enum Kind : std::uint8_t { elements, sum, mean, variance };

  int value = 0;
  Kind kind = elements;
};

}  // namespace faltung::training
