// Collects and orders the solvers' bids, for whole problems and for the parts that solvers rewrite
// them into.
#include "planner/ranking.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "planner/planner.hpp"
#include "runtime/gpu.hpp"
#include "solvers/adapters.hpp"
#include "solvers/table.hpp"

namespace faltung {
namespace {

/// Returns the table of solvers for the problem's device, types and pass.
auto solvers_for(const ConvProblem& problem) {
  const bool of_weights = problem.pass == Pass::weight_gradient;
  if (problem.types.are_integers()) return cpu_integer_conv_solvers();
  if (problem.device == Device::cpu)
    return of_weights ? cpu_weight_gradient_solvers() : cpu_conv_solvers();
  return of_weights ? gpu_library().weight_gradient_solvers : gpu_library().conv_solvers;
}

auto solvers_for(const MatmulProblem& problem) {
  if (problem.types.are_integers()) return cpu_integer_matmul_solvers();
  return problem.device == Device::cpu ? cpu_matmul_solvers() : gpu_library().matmul_solvers;
}

class CheapestPartPlanner final : public PartPlanner {
 public:
  Bid bid(const ConvProblem& part, const Resources& resources, double to_beat) const override {
    return best_bid(canonical(part), resources, to_beat);
  }
  Bid bid(const MatmulProblem& part, const Resources& resources, double to_beat) const override {
    return best_bid(canonical(part), resources, to_beat);
  }
  Choice plan(const ConvProblem& part, const Resources& resources) const override {
    return decide(canonical(part), {.resources = resources});
  }
  Choice plan(const MatmulProblem& part, const Resources& resources) const override {
    return decide(canonical(part), {.resources = resources});
  }
};

// The union keeps its member from being destroyed, since another thread may be inside a call when
// the process exits.
union NeverDestroyed {
  CheapestPartPlanner parts;
  constexpr NeverDestroyed() : parts() {}
  ~NeverDestroyed() {}  // NOLINT(modernize-use-equals-default): the default would be deleted.
};
constinit const NeverDestroyed never_destroyed;

template <class Problem>
Answer answer_of(const Solver<Problem>& solver, const Problem& problem, Resources resources,
                 double to_beat) {
  resources.sparse_input |= std::same_as<Problem, ConvProblem>;  // Its parts inherit that.
  Answer answer = {solver.name,
                   offer_adapted(solver, problem, {resources, never_destroyed.parts, to_beat})};
  if (Bid* bid = std::get_if<Bid>(&answer.offer)) {
    bid->algorithm = solver.name;
    if (bid->workspace_bytes > resources.workspace_limit) {
      answer.offer =
          Refusal{concat("needs ", bid->workspace_bytes, " bytes of workspace, and the limit is ",
                         resources.workspace_limit)};
    }
  }
  return answer;
}

}  // namespace

std::vector<std::string_view> algorithm_names() {
  std::vector<std::string_view> names;
  const auto add = [&](const auto& solvers) {
    for (const auto& solver : solvers) {
      if (std::ranges::find(names, solver.name) == names.end()) names.push_back(solver.name);
    }
  };
  add(cpu_conv_solvers());
  add(cpu_matmul_solvers());
  add(cpu_weight_gradient_solvers());
  add(cpu_integer_conv_solvers());
  add(cpu_integer_matmul_solvers());
  if (const GpuLibrary* library = loaded_gpu_library()) {
    add(library->conv_solvers);
    add(library->matmul_solvers);
    add(library->weight_gradient_solvers);
  }
  return names;
}

template <class Problem>
std::vector<Answer> rank(const Problem& problem, const Resources& resources) {
  std::vector<Answer> answers;
  for (const Solver<Problem>& solver : solvers_for(problem)) {
    answers.push_back(answer_of(solver, problem, resources, any_cost));
  }
  std::stable_sort(answers.begin(), answers.end(),
                   [](const Answer& a, const Answer& b) { return a.cost() < b.cost(); });
  return answers;
}

template <class Problem>
Bid best_bid(const Problem& problem, const Resources& resources, double to_beat) {
  Bid best;
  for (const Solver<Problem>& solver : solvers_for(problem)) {
    Answer answer = answer_of(solver, problem, resources, to_beat);
    if (answer.cost() >= to_beat) continue;
    to_beat = answer.cost();
    best = std::get<Bid>(std::move(answer.offer));
  }
  return best;
}

template <class Problem>
std::optional<Answer> ask(std::string_view algorithm, const Problem& problem,
                          const Resources& resources) {
  for (const Solver<Problem>& solver : solvers_for(problem)) {
    if (solver.name == algorithm) return answer_of(solver, problem, resources, any_cost);
  }
  return std::nullopt;
}

template std::vector<Answer> rank(const ConvProblem&, const Resources&);
template std::vector<Answer> rank(const MatmulProblem&, const Resources&);
template Bid best_bid(const ConvProblem&, const Resources&, double);
template Bid best_bid(const MatmulProblem&, const Resources&, double);
template std::optional<Answer> ask(std::string_view, const ConvProblem&, const Resources&);
template std::optional<Answer> ask(std::string_view, const MatmulProblem&, const Resources&);

}  // namespace faltung
