// Turns a problem line, as parse_problem.hpp describes it, into a problem for the planner.
#pragma once

#include <string_view>
#include <variant>

#include "core/problem.hpp"

namespace faltung {

struct LineProblem {
  std::variant<ConvProblem, MatmulProblem> problem;  ///< The problem is canonical.
  bool empty;                                        ///< No solver may see a problem that is empty.

  /// Throws ValueError if the line is invalid.
  static LineProblem of(std::string_view line);
};

}  // namespace faltung
