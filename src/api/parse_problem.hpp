// Reads the line by which explanations, logs and benchmarks name a problem.
//
//   conv f32 batch=2 in=3 out=64 size=224x224 kernel=7x7 stride=2 padding=3 bias=vector
//   matmul f32 batch=96 m=128 k=64 n=128 b=transposed
#pragma once

#include <string_view>
#include <variant>

#include "api/integers.hpp"
#include "faltung/conv.hpp"
#include "faltung/matmul.hpp"

namespace faltung {

/// The arguments of a call, without data: every view's pointer is null, and a scalar bias is 0.
struct ConvCall {
  View input;
  View weight;
  ConvParams params;
  ConvArrays arrays;      ///< `out` is always set.
  bool prepared = false;  ///< It is set for a call of a Conv layer.
  /// If this is set, the call is conv_grad_weight of the convolution. `arrays.out` then stands for
  /// its grad_output, and `weight` for its result.
  bool weight_gradient = false;
  std::optional<IntegerTypes> integers;  ///< Only a call on integers has them.
};

struct MatmulCall {
  View a;
  View b;
  MatmulParams params;
  MatmulArrays arrays;    ///< `out` is always set.
  bool prepared = false;  ///< It is set for a call of a Linear, whose weight is b transposed.
  std::optional<IntegerTypes> integers;
};

/// Reads a problem line, or a whole line of the FALTUNG_VERBOSE log. Throws a ValueError that names
/// the word at fault.
std::variant<ConvCall, MatmulCall> parse_problem(std::string_view line);

}  // namespace faltung
