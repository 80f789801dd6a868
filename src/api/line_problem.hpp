// From a problem's line to the planner.
#pragma once

#include <string_view>
#include <variant>

#include "core/problem.hpp"

namespace faltung {

struct LineProblem {
  std::variant<ConvProblem, MatmulProblem> problem;  ///< Canonical.
  bool empty;                                        ///< If its result is, no solver may see it.

  /// Throws ValueError.
  static LineProblem of(std::string_view line);
};

}  // namespace faltung
