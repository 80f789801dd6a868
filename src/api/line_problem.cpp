// Explains and tunes a problem that is given as a line of text.
#include "api/line_problem.hpp"

#include "api/call.hpp"
#include "api/conv_problem.hpp"
#include "api/matmul_problem.hpp"
#include "api/parse_problem.hpp"
#include "api/settings.hpp"
#include "api/views.hpp"
#include "faltung/tuning.hpp"
#include "runtime/gpu.hpp"

namespace faltung {
namespace {

/// A weight gradient writes the call's `weight`, and reads the call's `out` as its grad_output.
LineProblem weight_gradient_of(const ConvCall& c) {
  check_view("input", c.input, "input", c.input);
  const ConvDescription forward(c.input, c.weight, c.params, {}, false);
  check_view("output", *c.arrays.out, "input", c.input);
  check_out({nullptr, c.weight.dtype, c.weight.shape, c.weight.strides}, c.weight.shape);
  ConvProblem problem = forward.as_given(c.arrays.out->strides);
  problem.pass = Pass::weight_gradient;
  problem.epilogue.blends = check_blend(c.arrays.blend, c.arrays.out);
  return {canonical(problem), problem.batch == 0 || count_elements("weight", c.weight.shape) == 0};
}

template <class Description, class Call>
LineProblem described(const Description& description, const Call& c) {
  auto problem = description.problem(c.arrays.out->strides);
  if (c.integers) {
    problem = c.integers->of(problem);
    check_sums(largest_sum(problem));
  }
  return {problem, count_elements("the result", description.shape) == 0};
}

LineProblem problem_of(const ConvCall& c) {
  if (c.weight_gradient) return weight_gradient_of(c);
  return described(ConvDescription(c.input, c.weight, c.params, c.arrays, c.prepared), c);
}

LineProblem problem_of(const MatmulCall& c) {
  return described(MatmulDescription(c.a, c.b, c.params, c.arrays, c.prepared), c);
}

}  // namespace

LineProblem LineProblem::of(std::string_view line) {
  return std::visit([](const auto& call) { return problem_of(call); }, parse_problem(line));
}

Explanation explain(std::string_view line) {
  const LineProblem parsed = LineProblem::of(line);
  return std::visit(
      [&](const auto& problem) {
        return explain_problem(problem, parsed.empty, {problem.device}, {});
      },
      parsed.problem);
}

Tuning tune(std::string_view line, bool again) {
  const LineProblem parsed = LineProblem::of(line);
  return std::visit(
      [&](const auto& problem) -> Tuning {
        if (parsed.empty)
          return {
              .problem = to_string(problem), .algorithm = "none", .untuned = "none", .known = true};
        const SelectedGpu selected({problem.device});
        return tune_problem(problem, current_settings().request_on({problem.device}, problem, {}),
                            again);
      },
      parsed.problem);
}

}  // namespace faltung
