// Writes an Explanation as text for people to read.
#include <iomanip>

#include "core/text.hpp"
#include "faltung/explain.hpp"

namespace faltung {
namespace {

std::string_view reason_for(std::string_view basis) {
  if (basis == "forced") return "the option `algorithm` forces it";
  if (basis == "shortage") return "the GPU lacks the memory for the first choice";
  return basis == "tuning" ? "it won a timing of this problem, or of one near it"
                           : "its estimated cost is the lowest";
}

}  // namespace

std::string to_string(const Explanation& e) {
  const bool on_cpu = e.device == "cpu";
  const std::string where =
      on_cpu ? concat(e.isa, ", ", e.threads, e.threads == 1 ? " thread" : " threads")
             : concat(e.device, " (", e.isa, ")");
  std::string text = concat(e.problem, "\n", e.algorithm, " on ", where, ", ",
                            readable_bytes(e.workspace_bytes), " of workspace");
  if (e.packed_bytes > 0)
    text += concat(", ", readable_bytes(e.packed_bytes), " of packed weights");
  if (!e.details.empty()) text += concat("\n", e.details);
  if (!e.candidates.empty()) text += concat("\nchosen because ", reason_for(e.basis));
  for (const Candidate& candidate : e.candidates) {
    text += concat(candidate.algorithm == e.algorithm ? "\n* " : "\n  ", std::left, std::setw(19),
                   candidate.algorithm);
    text += candidate.refused
                ? concat("refused: ", *candidate.refused)
                : concat("about ", std::setprecision(3), candidate.cost,
                         on_cpu ? " cycles, " : " ns, ", readable_bytes(candidate.workspace_bytes));
  }
  return text;
}

}  // namespace faltung
