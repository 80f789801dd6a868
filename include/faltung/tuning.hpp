// Choosing an algorithm by timing. With Options::tune a call does this for its own problem.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace faltung {

struct Timing {
  std::string algorithm;
  double seconds = 0;  ///< One call takes so long.
};

struct Tuning {
  std::string problem{};    ///< The line of the problem's canonical form.
  std::string algorithm{};  ///< The algorithm that calls use from now on.
  std::string untuned{};    ///< The algorithm that the cost model chooses.
  /// The cost model's choice comes first. There are no timings if the result was known, or if the
  /// time or the memory did not suffice.
  std::vector<Timing> timings{};
  bool known = false;  ///< A stored result matched, so nothing was timed.
  bool saved = false;  ///< A new result was written to the tuning file.
};

/// Times the candidates for the problem with this line (see explain.hpp) under this thread's
/// options, unless a stored result matches and it is not asked to time them `again`.
Tuning tune(std::string_view line, bool again = false);

}  // namespace faltung
