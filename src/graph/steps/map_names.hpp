// The spellings of the element-wise functions, in the order of their values.
#pragma once

#include <array>
#include <string_view>

#include "kernels/operator_set.hpp"

namespace faltung::graph {

inline constexpr auto map_names = std::to_array<std::string_view>(
    {"identity",     "abs",          "negate",    "sign",      "floor",      "ceil",
     "round",        "sqrt",         "exp",       "log",       "erf",        "expm1",
     "log1p",        "sin",          "cos",       "tan",       "asin",       "acos",
     "atan",         "sinh",         "cosh",      "asinh",     "acosh",      "atanh",
     "softplus",     "softsign",     "mish",      "tanh_gelu", "cube",       "add",
     "subtract",     "multiply",     "divide",    "power",     "least",      "greatest",
     "prelu",        "threshold",    "equal",     "unequal",   "equal_size", "less",
     "less_equal",   "multiply_add", "select",    "clip",      "outside",    "elu",
     "hard_sigmoid", "modulo",       "remainder", "bit_and",   "bit_or",     "bit_xor",
     "shift_left",   "shift_right"});
static_assert(map_names.size() == static_cast<std::size_t>(Map::shift_right) + 1);

}  // namespace faltung::graph
