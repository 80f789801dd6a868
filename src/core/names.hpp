// The spellings of the enumerations, in the order of their values.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "core/text.hpp"
#include "core/types.hpp"
#include "faltung/fused.hpp"
#include "faltung/options.hpp"

namespace faltung {

inline constexpr std::array<std::string_view, 4> padding_mode_names = {"zeros", "reflect",
                                                                       "replicate", "circular"};
inline constexpr std::array<std::string_view, 9> activation_names = {
    "none", "relu", "relu6", "leaky_relu", "gelu", "silu", "hardswish", "sigmoid", "tanh"};
inline constexpr std::array<std::string_view, 3> accuracy_names = {"strict", "standard", "fast"};

inline constexpr std::array<std::string_view, 2> device_names = {"cpu", "cuda"};

/// The first word of a convolution's line, for each Pass.
inline constexpr std::array<std::string_view, 3> pass_words = {"conv", "conv_transpose",
                                                               "conv_grad_weight"};

// These return the enumerator with this name, or throw a ValueError that lists the names.
Activation parse_activation(std::string_view name);
PaddingMode parse_padding_mode(std::string_view name);
Accuracy parse_accuracy(std::string_view name);

/// Returns the enumerator at the position of `name`, or throws a ValueError about `argument` that
/// lists the names.
template <class Enum, std::size_t Count>
Enum find_name(std::string_view argument, std::string_view name,
               const std::array<std::string_view, Count>& names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    fail(argument, " is '", name, "'; it must be one of ", join(names, ", "));
  }
  return static_cast<Enum>(found - names.begin());
}

}  // namespace faltung
