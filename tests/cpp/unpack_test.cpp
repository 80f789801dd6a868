// A layer gives up its weight only for a packed form that holds every bit of it.
#include <gtest/gtest.h>

#include <cstring>

#include "api/line_problem.hpp"
#include "api/settings.hpp"
#include "core/text.hpp"
#include "planner/ranking.hpp"
#include "planner/sample_operands.hpp"
#include "runtime/memory.hpp"
#include "runtime/thread_pool.hpp"
#include "trial.hpp"

namespace faltung::test {
namespace {

constexpr std::array prepared_lines = {
    "conv in=37 out=70 size=9x8 kernel=3 padding=1 input=channels-last output=channels-last",
    "conv in=37 out=70 size=9x8 kernel=3x2 stride=2",
    "conv f64 in=130 out=33 size=40 kernel=5 input=channels-last output=channels-last",
    "conv in=24 out=48 size=9x8 kernel=3 groups=12 input=channels-last output=channels-last",
    "conv in=64 out=80 size=9x8 kernel=3 groups=2 pool=2 input=channels-last output=channels-last",
    "conv in=300 out=70 size=9x8 kernel=1 input=channels-last output=channels-last",
    "matmul m=70 k=613 n=75",
    "matmul m=1 k=613 n=75 b=transposed",
    "matmul f64 m=70 k=1100 n=19 b=transposed"};

/// Returns weights of very different sizes, with some that a scaling would change.
template <class T>
std::vector<T> awkward_weights(std::size_t count) {
  using Limits = std::numeric_limits<T>;
  const std::array odd = {-T{0},         Limits::denorm_min(), Limits::min(),
                          Limits::max(), Limits::infinity(),   Limits::quiet_NaN()};
  Random random(1);
  std::vector<T> weights(count);
  for (T& weight : weights) {
    weight = static_cast<T>(std::ldexp(random.value(), static_cast<int>(random.between(-20, 8))));
    if (random.one_in(3000)) weight = odd[random.between(0, odd.size() - 1)];
  }
  return weights;
}

template <class T>
void expect_round_trip(const Plan& plan, const SampleOperands& samples, std::size_t bytes) {
  const std::vector<T> weights = awkward_weights<T>(bytes / sizeof(T));
  const auto packed = allocate(plan.summary().packing.bytes, "the test");
  plan.pack(weights.data(), packed.get());
  std::vector<T> restored(weights.size(), 7);
  plan.unpack(packed.get(), restored.data());
  EXPECT_EQ(std::memcmp(restored.data(), weights.data(), bytes), 0);

  Operands operands = samples.operands();
  operands.weight = nullptr;
  operands.packed = packed.get();
  const auto workspace = allocate(plan.summary().workspace_bytes, "the test");
  plan.run(operands, {{static_cast<std::byte*>(workspace.get()), plan.summary().workspace_bytes},
                      &thread_pool()});
}

TEST(Unpack, RestoresEveryBitAndTheRunNeedsNoWeight) {
  Tally tally;
  for (const std::string& isa : info().available_isas) {
    const ScopedOptions scope({.isa = isa});
    for (const std::string line : prepared_lines) {
      const auto try_all = [&](const auto& problem) {
        const SampleOperands::Shape shape = SampleOperands::shape_of(problem);
        const SampleOperands samples(shape, nullptr);
        const auto bytes = static_cast<std::size_t>(shape.weight.high);
        for (const Answer& answer : rank(problem, current_settings().request.resources)) {
          if (answer.bid() == nullptr) continue;
          const PlanPtr plan = answer.bid()->build();
          if (!plan->can_unpack()) continue;
          SCOPED_TRACE(concat(answer.algorithm, " on ", isa, ": ", line));
          shape.weight.type == DType::float64 ? expect_round_trip<double>(*plan, samples, bytes)
                                              : expect_round_trip<float>(*plan, samples, bytes);
          ++tally[std::string(answer.algorithm)];
        }
      };
      std::visit(try_all, LineProblem::of(line + " weights=prepared").problem);
    }
  }
  for (const char* name :
       {"gemm", "gemm-packed", "gemm-paired", "direct-channels", "direct-groups", "direct-paired"})
    EXPECT_GT(tally[name], 0) << name;
}

}  // namespace
}  // namespace faltung::test
