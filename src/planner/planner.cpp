#include "planner/planner.hpp"

#include <algorithm>
#include <limits>

#include "core/text.hpp"
#include "kernels/kernel_set.hpp"
#include "planner/plan_cache.hpp"
#include "solvers/table.hpp"

namespace faltung {
namespace {

auto solvers_for(const ConvProblem& /*problem*/) { return cpu_conv_solvers(); }
auto solvers_for(const MatmulProblem& /*problem*/) { return cpu_matmul_solvers(); }

class Parts final : public PartPlanner {
 public:
  PlanPtr plan(const ConvProblem& part, const Resources& resources) const override {
    return decide(canonical(part), {resources, {}}).plan;
  }
  PlanPtr plan(const MatmulProblem& part, const Resources& resources) const override {
    return decide(canonical(part), {resources, {}}).plan;
  }
};

struct Answer {
  std::string_view algorithm;
  Offer offer;

  const PlanPtr* plan() const { return std::get_if<PlanPtr>(&offer); }
  double cost() const {
    return plan() != nullptr ? (*plan())->summary().cost : std::numeric_limits<double>::infinity();
  }
};

/// The cheapest first, and refusals last.
template <class Problem>
std::vector<Answer> rank(const Problem& problem, const Resources& resources) {
  std::vector<Answer> answers;
  for (const Solver<Problem>& solver : solvers_for(problem)) {
    if (solver.device != problem.device) continue;
    Answer answer = {solver.name, solver.offer(problem, resources, Parts())};
    const std::size_t needed = answer.plan() ? (*answer.plan())->summary().workspace_bytes : 0;
    if (needed > resources.workspace_limit) {
      answer.offer = Refusal{concat("needs ", needed, " bytes of workspace, and the limit is ",
                                    resources.workspace_limit)};
    }
    answers.push_back(std::move(answer));
  }
  std::stable_sort(answers.begin(), answers.end(),
                   [](const Answer& a, const Answer& b) { return a.cost() < b.cost(); });
  return answers;
}

template <class Problem>
Decision pick(const std::vector<Answer>& answers, const Problem& problem, std::string_view forced) {
  auto chosen = std::find_if(answers.begin(), answers.end(),
                             [&](const Answer& answer) { return answer.algorithm == forced; });
  if (chosen == answers.end()) chosen = answers.begin();
  if (const auto* refusal = std::get_if<Refusal>(&chosen->offer)) {
    std::vector<std::string_view> able;
    for (const Answer& answer : answers) {
      if (answer.plan() != nullptr) able.push_back(answer.algorithm);
    }
    fail("algorithm '", chosen->algorithm, "' ", refusal->reason, "; ", join(able, ", "),
         " can run ", to_string(problem));
  }
  return {std::get<PlanPtr>(chosen->offer), chosen->algorithm};
}

}  // namespace

std::vector<std::string_view> algorithm_names() {
  std::vector<std::string_view> names;
  for (const auto& solver : cpu_conv_solvers()) names.push_back(solver.name);
  for (const auto& solver : cpu_matmul_solvers()) names.push_back(solver.name);
  return names;
}

template <class Problem>
Decision decide(const Problem& problem, const Request& request) {
  // Never destroyed: another thread may be inside a call when the process exits.
  static auto& cache = *new PlanCache<Problem>();
  if (std::optional<Decision> known = cache.find(problem, request)) return *std::move(known);
  Decision decision = pick(rank(problem, request.resources), problem, request.algorithm);
  cache.insert(problem, request, decision);
  return decision;
}

template <class Problem>
Explanation explain_decision(const Problem& problem, const Request& request) {
  const std::vector<Answer> answers = rank(problem, request.resources);
  const Decision decision = pick(answers, problem, request.algorithm);
  const Plan::Summary& summary = decision.plan->summary();
  Explanation explanation = {.problem = to_string(problem),
                             .algorithm = std::string(decision.algorithm),
                             .details = summary.details,
                             .isa = request.resources.kernels->name,
                             .threads = summary.threads,
                             .workspace_bytes = summary.workspace_bytes,
                             .candidates = {}};
  for (const Answer& answer : answers) {
    Candidate& candidate = explanation.candidates.emplace_back();
    candidate.algorithm = answer.algorithm;
    if (const PlanPtr* plan = answer.plan()) {
      candidate.cost = answer.cost();
      candidate.workspace_bytes = (*plan)->summary().workspace_bytes;
    } else {
      candidate.refused = std::get<Refusal>(answer.offer).reason;
    }
  }
  return explanation;
}

template Decision decide(const ConvProblem&, const Request&);
template Decision decide(const MatmulProblem&, const Request&);
template Explanation explain_decision(const ConvProblem&, const Request&);
template Explanation explain_decision(const MatmulProblem&, const Request&);

}  // namespace faltung
