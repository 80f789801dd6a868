#include <iomanip>

#include "core/text.hpp"
#include "faltung/explain.hpp"

namespace faltung {
namespace {

std::string readable(std::size_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  const bool large = bytes >= std::size_t{1} << 20;
  return concat(std::fixed, std::setprecision(1),
                static_cast<double>(bytes) / (large ? 1 << 20 : 1 << 10), large ? " MiB" : " KiB");
}

}  // namespace

std::string to_string(const Explanation& e) {
  std::string text = concat(e.problem, "\n", e.algorithm, " on ", e.isa, ", ", e.threads,
                            e.threads == 1 ? " thread, " : " threads, ",
                            readable(e.workspace_bytes), " of workspace");
  if (!e.details.empty()) text += concat("\n", e.details);
  for (const Candidate& candidate : e.candidates) {
    text += concat(candidate.algorithm == e.algorithm ? "\n* " : "\n  ", std::left, std::setw(19),
                   candidate.algorithm);
    text += candidate.refused ? concat("refused: ", *candidate.refused)
                              : concat("about ", std::setprecision(3), candidate.cost, " cycles, ",
                                       readable(candidate.workspace_bytes));
  }
  return text;
}

}  // namespace faltung
