// The workspace limit, and what runs when memory is short.
#include <gtest/gtest.h>

#include "api/line_problem.hpp"
#include "api/settings.hpp"
#include "planner/ranking.hpp"
#include "planner/sample_operands.hpp"
#include "runtime/memory.hpp"
#include "runtime/thread_pool.hpp"
#include "trial.hpp"

namespace faltung::test {
namespace {

constexpr std::array lines = {
    "conv in=48 out=70 size=21x20 kernel=3 padding=1 bias=vector",
    "conv in=48 out=70 size=21x20 kernel=3 pool=2 input=channels-last weights=prepared",
    "conv f16 in=6 out=9 size=700 kernel=33 groups=3 residual=dense",
    "conv in=40 out=40 size=30x30 kernel=5 groups=40 input=channels-last output=channels-last",
    "conv_transpose f64 in=30 out=20 size=9x9 kernel=4 stride=2 bias=vector",
    "matmul m=130 k=140 n=150 a=transposed",
    "matmul m=5 k=9000 n=7 b=transposed"};

/// Runs it on a painted workspace, and returns how far the paint is gone.
std::size_t bytes_used(const Plan& plan, Operands operands, std::size_t room) {
  constexpr std::byte paint{0xa5};
  const auto memory = allocate(room, "the test");
  const std::span bytes(static_cast<std::byte*>(memory.get()), room);
  std::ranges::fill(bytes, paint);
  const auto packed = allocate(plan.summary().packing.bytes, "the test");
  if (plan.summary().packing.bytes > 0) plan.pack(operands.weight, packed.get());
  operands.packed = packed.get();
  plan.run(operands, {.workspace = bytes, .executor = &thread_pool()});
  const auto last =
      std::find_if(bytes.rbegin(), bytes.rend(), [&](std::byte b) { return b != paint; });
  return bytes.rend() - last;
}

TEST(Budget, NoPlanWritesPastTheLimit) {
  std::size_t most_used = 0;
  for (const char* line : lines) {
    const auto try_all = [&](const auto& problem) {
      const SampleOperands samples(SampleOperands::shape_of(problem), nullptr);
      for (const std::size_t limit : {3'000, 40'000, 150'000, 600'000}) {
        const ScopedOptions scope(
            {.threads = 3, .accuracy = Accuracy::fast, .workspace_limit = limit});
        for (const Answer& answer : rank(problem, current_settings().request.resources)) {
          if (answer.bid() == nullptr || answer.algorithm.starts_with("reference")) continue;
          const PlanPtr plan = answer.bid()->build();
          const std::size_t used = bytes_used(*plan, samples.operands(), 2 * limit);
          EXPECT_LE(used, plan->summary().workspace_bytes) << answer.algorithm << ": " << line;
          EXPECT_LE(plan->summary().workspace_bytes, limit) << answer.algorithm << ": " << line;
          most_used = std::max(most_used, used);
        }
      }
    };
    std::visit(try_all, LineProblem::of(line).problem);
  }
  EXPECT_GT(most_used, 300'000U);
}

TEST(Budget, SomethingRunsWithoutAnyWorkspace) {
  const ScopedOptions scope({.workspace_limit = 0});
  for (const char* line : lines) EXPECT_EQ(explain(line).workspace_bytes, 0U) << line;
}

TEST(Budget, ASolverShrinksBeforeItRefusesOrIdlesAThread) {
  const ScopedOptions scope({.threads = 2, .workspace_limit = 2 << 20, .algorithm = "winograd"});
  for (const char* weights : {"given", "prepared"}) {
    const Explanation found = explain(
        std::string("conv in=512 out=512 size=43x53 kernel=3 padding=1 weights=") + weights);
    EXPECT_EQ(found.threads, 2) << weights;
    EXPECT_LE(found.workspace_bytes, 2U << 20) << weights;
  }
}

TEST(Budget, EachShortageLeadsToAPlanThatAsksForLess) {
  for (const char* line : lines) {
    const auto starve = [&](const auto& problem) {
      const Request request = current_settings().request;
      const Decision best = decide(problem, request);
      Shortage shortage;
      for (Decision last = best;
           last.summary().workspace_bytes + last.summary().packing.bytes > 0;) {
        if (last.summary().packing.bytes > 0) {
          shortage.packed_bytes = last.summary().packing.bytes;
        } else {
          shortage.workspace_bytes = last.summary().workspace_bytes;
        }
        last = decide_within(problem, request, shortage);
        ASSERT_LT(last.summary().workspace_bytes, shortage.workspace_bytes) << line;
        ASSERT_LT(last.summary().packing.bytes, shortage.packed_bytes) << line;
      }
      EXPECT_EQ(decide(problem, request).plan, best.plan) << line;
    };
    std::visit(starve, LineProblem::of(line).problem);
  }
}

}  // namespace
}  // namespace faltung::test
