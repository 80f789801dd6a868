// A line is refused with a ValueError, or else it is planned within the workspace limit, and the
// line that its explanation prints names the same problem again.
#include "api/line_problem.hpp"
#include "api/parse_problem.hpp"
#include "faltung/faltung.hpp"
#include "lines.hpp"

using namespace faltung;
using namespace faltung::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const std::vector<std::string> isas = info().available_isas;
  Choices choices(data, size);
  const Options options = {
      .threads = choices.among({1, 2, 64, 1024}),
      .accuracy = choices.among({Accuracy::standard, Accuracy::fast, Accuracy::strict}),
      .workspace_limit = choices.among<std::size_t>({1 << 28, 1 << 16, 0, SIZE_MAX}),
      .isa = choices.one_of(isas)};
  const ScopedOptions scope(options);
  std::string line = LineMaker(choices).make();
  if (choices.one_in(4)) damage(choices, line);
  trace(line);

  try {
    LineProblem::of(line);
  } catch (const std::invalid_argument&) {
    return 0;
  }
  if (line.find("device=cuda") != std::string::npos) return 0;

  const Explanation explanation = explain(line);
  const std::string text = to_string(explanation);
  require(explanation.workspace_bytes <= options.workspace_limit, "it keeps the limit", text);
  for (const Candidate& candidate : explanation.candidates) {
    require(candidate.workspace_bytes <= options.workspace_limit, "all keep the limit", text);
    require(candidate.cost >= 0 && candidate.cost < 1e30, "each cost is a number", text);
  }
  if (explanation.algorithm == "none") return 0;
  const auto print = [](const auto& problem) { return to_string(problem); };
  const std::string again = std::visit(print, LineProblem::of(explanation.problem).problem);
  require(again == explanation.problem, "it parses back", explanation.problem + '\n' + again);
  return 0;
}
