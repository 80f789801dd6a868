// The benchmark's large calls divide evenly among 64 threads, and give the bits of one.
#include <gtest/gtest.h>

#include <cstring>
#include <iostream>
#include <map>

#include "api/settings.hpp"
#include "planner/ranking.hpp"
#include "runtime/memory.hpp"
#include "simulation.hpp"
#include "workloads.hpp"

namespace faltung::test {
namespace {

constexpr int cores = 64;

/// A call is large if its work on one core comes to 100,000 cycles for each of them.
constexpr double large = cores * 100'000.0;

// Of the cores' time: the share in which they work, and that in which they do work that one core
// would have done too. Small tasks repeat some packing and transforming.
constexpr double least_balance = 0.49;  // The workspace of one row holds only half of the cores.
constexpr double least_efficiency = 1.0 / 6;
constexpr double least_mean_balance = 0.85;
constexpr double least_mean_efficiency = 0.72;

constexpr Processor avx2 = {CountingSet<32, 16>::named("avx2"), 32, 512};
constexpr Processor avx512 = {CountingSet<64, 32>::named("avx512"), 48, 2048};
constexpr Processor neon = {CountingSet<16, 32>::named("neon"), 64, 1024};

struct Outcome {
  std::string plan;
  double alone;  ///< The cycles on one core.
  double balance;
  double efficiency;
};

Outcome simulate(const Processor& processor, const AnyProblem& any) {
  const Simulation simulation(processor);
  return std::visit(
      [&](const auto& problem) -> Outcome {
        const double alone = Simulation::run(problem, *simulation.plan(problem, 1).plan).duration;
        const Decision many = simulation.plan(problem, cores);
        const Course course = Simulation::run(problem, *many.plan);
        const double held = cores * course.duration;
        return {many.describe(), alone, course.work / held, alone / held};
      },
      any);
}

void expect_even_division(const Processor& processor) {
  double calls = 0;
  Outcome total = {"", 0, 0, 0};
  Outcome worst = {"", 0, 1, 1};
  for (const Workload& workload : workloads()) {
    const Outcome outcome = simulate(processor, workload.problem);
    if (outcome.alone < large) continue;
    SCOPED_TRACE(concat(workload.row, ", ", workload.form, ": ", outcome.plan));
    // A tile of the FFT is never shared, and its size sets the rounding, so threads cannot add any.
    const bool whole_tiles = outcome.plan.starts_with("fft");
    EXPECT_GE(outcome.balance, whole_tiles ? least_efficiency : least_balance);
    EXPECT_GE(outcome.efficiency, least_efficiency);
    ++calls;
    total.balance += outcome.balance;
    total.efficiency += outcome.efficiency;
    worst.balance = std::min(worst.balance, outcome.balance);
    worst.efficiency = std::min(worst.efficiency, outcome.efficiency);
  }
  ASSERT_GE(calls, 100);
  EXPECT_GE(total.balance / calls, least_mean_balance);
  EXPECT_GE(total.efficiency / calls, least_mean_efficiency);
  std::cout << calls << " large calls; balance: mean " << total.balance / calls << ", worst "
            << worst.balance << "; efficiency: mean " << total.efficiency / calls << ", worst "
            << worst.efficiency << '\n';
}

TEST(Division, IsEvenWithAvx2) { expect_even_division(avx2); }
TEST(Division, IsEvenWithAvx512) { expect_even_division(avx512); }
TEST(Division, IsEvenWithNeon) { expect_even_division(neon); }

TEST(Division, SharesALongSumIntoASmallResult) {
  for (const char* line :
       {"matmul f32 m=24 k=50176 n=144", "matmul f32 m=24 k=50176 n=144 a=transposed",
        "matmul f32 m=24 k=50176 n=144 b=transposed weights=prepared"}) {
    for (const Processor* processor : {&avx2, &avx512, &neon}) {
      const Outcome outcome = simulate(*processor, LineProblem::of(line).problem);
      EXPECT_GE(outcome.efficiency, 0.5) << line << ": " << outcome.plan;
    }
  }
}

/// Really computes, with this machine's kernels. Returns the description of the plan for many.
template <class Problem>
std::string expect_the_bits_of_one_thread(const Problem& problem, std::string_view algorithm = {}) {
  Request request = {.resources = current_settings().request.resources, .algorithm = algorithm};
  request.resources.threads = 1;
  const Decision one = decide(problem, request);
  request.resources.threads = cores;
  const Decision many = decide(problem, request);
  if (many.summary().packing != one.summary().packing) {
    ADD_FAILURE() << "the weights are packed otherwise for " << many.describe();
    return many.describe();
  }

  const SampleOperands::Shape shape = SampleOperands::shape_of(problem);
  const SampleOperands samples(shape, nullptr);
  Operands operands = samples.operands();
  const auto packed = allocate(one.summary().packing.bytes, "packed weights");
  if (one.summary().packing.bytes > 0) one.plan->pack(operands.weight, packed.get());
  operands.packed = packed.get();

  const auto bytes = static_cast<std::size_t>(shape.output.high);
  const auto run = [&](const Plan& plan, void* output) {
    const Workspace workspace(plan.summary().workspace_bytes, request.resources.workspace_limit);
    operands.output = output;
    plan.run(operands, {workspace.bytes(), &thread_pool()});
  };
  const auto shared = allocate(bytes, "a result");
  std::memset(shared.get(), 0xff, bytes);
  run(*many.plan, shared.get());
  run(*one.plan, samples.operands().output);
  EXPECT_EQ(std::memcmp(shared.get(), samples.operands().output, bytes), 0) << many.describe();
  return many.describe();
}

// To keep this to seconds, a row's further forms are left out once it has had a tenth of a second's
// work, and a giant product's sum is cut short.
TEST(Bits, AreThoseOfOneThreadInEveryLargeRow) {
  constexpr double cycles_for_a_row = 3e8;
  constexpr Index most_multiply_adds = Index{1} << 33;
  std::map<std::string, double> spent;
  for (Workload& workload : workloads()) {
    if (auto* p = std::get_if<MatmulProblem>(&workload.problem))
      p->k = std::min(p->k, most_multiply_adds / (p->m * p->n));
    const double cycles = simulate(avx2, workload.problem).alone;
    if (cycles < large || spent[workload.row] > cycles_for_a_row) continue;
    spent[workload.row] += cycles;
    SCOPED_TRACE(concat(workload.row, ", ", workload.form));
    std::visit([](const auto& problem) { expect_the_bits_of_one_thread(problem); },
               workload.problem);
  }
  EXPECT_GE(spent.size(), 30U);
}

TEST(Bits, AreThoseOfOneThreadWhereManyCutRaggedBlocks) {
  for (const char* sizes :
       {"conv f32 in=300 out=150 size=9x9 kernel=3x3 bias=vector",
        "conv f32 in=3 out=70 size=41x39 kernel=7x7 stride=2",
        "conv f64 in=2 out=11 size=40x50 kernel=9x9 bias=vector",
        "conv_transpose f32 batch=2 in=8 out=21 size=3x17 kernel=16x16 stride=8 padding=3",
        "conv_grad_weight f32 batch=3 in=37 out=70 size=21x19 kernel=3x3 padding=1",
        "conv_grad_weight bf16 in=5 out=43 size=61x59 kernel=7x7 stride=2",
        "conv_grad_weight f32 batch=2 in=150 out=150 groups=150 size=30x30 kernel=5x5",
        "conv_grad_weight f64 batch=2 in=63 out=105 groups=21 size=30x30 kernel=3x3"}) {
    for (const char* layouts : {"", " input=channels-last output=channels-last"}) {
      const auto problem = std::get<ConvProblem>(LineProblem::of(concat(sizes, layouts)).problem);
      for (const Answer& answer : rank(problem, current_settings().request.resources)) {
        if (answer.bid() == nullptr || answer.algorithm == "reference") continue;
        SCOPED_TRACE(concat(sizes, layouts));
        expect_the_bits_of_one_thread(problem, answer.algorithm);
      }
    }
  }
}

TEST(Bits, AreThoseOfOneThreadWhereThreadsShareASum) {
  for (const char* dtype : {"f32", "f64", "f16", "bf16"}) {
    for (const char* rest :
         {"m=5 n=7", "m=24 n=70 bias=vector activation=gelu", "m=7 n=33 residual=dense bias=scalar",
          "m=7 n=33 residual=transposed output=transposed a=transposed activation=relu",
          "m=30 n=20 b=transposed weights=prepared bias=vector", "batch=2 m=6 n=19"}) {
      const std::string line = concat("matmul ", dtype, " k=100003 ", rest);
      SCOPED_TRACE(line);
      const std::string plan = expect_the_bits_of_one_thread(
          std::get<MatmulProblem>(LineProblem::of(line).problem), "gemm");
      EXPECT_NE(plan.find("share each sum"), std::string::npos) << plan;
    }
  }
}

}  // namespace
}  // namespace faltung::test
