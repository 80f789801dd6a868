// What the random tests of convolutions and of products share.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <optional>

#include "tensor.hpp"

namespace faltung::test {

/// FALTUNG_TEST_TRIALS changes the number of random problems: fewer under an emulator, say.
inline unsigned trials(unsigned usual) {
  const char* given = std::getenv("FALTUNG_TEST_TRIALS");  // NOLINT(concurrency-mt-unsafe)
  return given != nullptr ? static_cast<unsigned>(std::stoul(given)) : usual;
}

inline double activate(const Activation& activation, double x) {
  switch (activation.kind) {
    case Activation::none: return x;
    case Activation::relu: return std::max(x, 0.0);
    case Activation::relu6: return std::clamp(x, 0.0, 6.0);
    case Activation::leaky_relu: return x < 0 ? x * activation.slope : x;
    case Activation::gelu: return x * (1 + std::erf(x / std::sqrt(2.0))) / 2;
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::hardswish: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    case Activation::sigmoid: return 1 / (1 + std::exp(-x));
    case Activation::tanh: return std::tanh(x);
  }
  return x;
}

/// Calls attempt(random, seed) with each seed below `count`, until a test fails.
template <class Attempt>
void for_each_seed(unsigned count, const Attempt& attempt) {
  for (unsigned seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    attempt(random, seed);
  }
}

/// A GPU's solvers plan differently when all operands are aligned, which chance would seldom give.
inline Site random_site(Random& random, Location location) {
  return {location, location.is_gpu() && random.one_in(2)};
}

inline DType random_dtype(Random& random, Location location) {
  const DType dtype = random.one_in(2) ? DType::float32 : static_cast<DType>(random.between(1, 3));
  return location.is_gpu() && dtype == DType::float64 ? DType::float16 : dtype;
}

inline Order random_order(Random& random, Order usual) {
  return random.one_in(4) ? static_cast<Order>(random.between(0, 3)) : usual;
}

/// Half of the time on the CPU, puts a few very large values into an image, and sometimes zeros
/// into most of it. A transform would spread their errors far beyond their windows.
/// Returns whether it did.
inline bool make_hostile(const Tensor& image, Random& random) {
  if (image.view().location.is_gpu() || random.one_in(2)) return false;
  const double bright = image.view().dtype == DType::float16 ? 500 : random.one_in(2) ? 1e4 : 1e12;
  const Index rarity = 10 * random.size(300);
  const bool dark = random.one_in(3);
  const int last = image.shape().size() - 1;
  for_each_index(image.shape(), [&](const Dims& at) {
    if (dark && 3 * at[last] > image.shape()[last]) image.set(at, 0);
    if (random.one_in(rarity)) image.set(at, bright * random.value());
  });
  return true;
}

/// A random bias, residual and activation.
struct Steps {
  Bias bias;
  std::optional<Tensor> biases;
  std::optional<Tensor> residual;
  Activation activation;

  Steps(DType dtype, const Dims& result, Index outputs, Order order, Random& random,
        const Site& site) {
    if (random.one_in(2)) {
      biases.emplace(dtype, Dims{outputs}, random_order(random, Order::rows), random, site);
      bias = View(biases->view());
    } else if (random.one_in(2)) {
      bias = 0.375;
    }
    if (random.one_in(4)) {
      Dims shape = result;
      if (random.one_in(3)) shape[static_cast<int>(random.between(0, shape.size() - 1))] = 1;
      residual.emplace(dtype, shape, random_order(random, order), random, site);
    }
    if (random.one_in(2)) activation = {static_cast<Activation::Kind>(random.between(1, 8)), -0.25};
  }

  std::optional<View> residual_view() const {
    return residual ? std::optional<View>(residual->view()) : std::nullopt;
  }

  double finish(double sum, Index output, Dims index) const {
    if (const double* number = std::get_if<double>(&bias)) sum += *number;
    if (biases) sum += (*biases)[{output}];
    if (residual) {
      for (int axis = 0; axis < index.size(); ++axis) index[axis] %= residual->shape()[axis];
      sum += (*residual)[index];
    }
    return activate(activation, sum);
  }
};

/// One call, and its right result.
struct Trial {
  std::function<Explanation()> explain;
  std::function<void()> run;
  const Tensor& out;
  std::vector<double> expected;
  Index terms;  ///< In each sum. Most lie in (-1, 1).
  /// For each element, the size of the largest sum that it comes from. Empty without fused steps.
  std::vector<double> sums{};
  /// For each element, the sum of its terms' absolute values, if the data are hostile.
  std::vector<double> magnitudes{};
};

/// How often each algorithm ran.
using Tally = std::map<std::string, int>;

/// Whether a vendor's engine may store the plain sums, and leave the steps to a second kernel.
inline bool rounds_twice(const Trial& trial, const std::string& algorithm) {
  return trial.out.view().location.is_gpu() && !trial.sums.empty() &&
         (algorithm.starts_with("cudnn") || algorithm.starts_with("cublas") ||
          algorithm == "pointwise");
}

/// The bound is on each element, so it is wider than the promise, which is on their mean square.
inline void expect_right_result(const Trial& trial, const std::string& algorithm) {
  const std::vector<double> found = trial.out.values();
  ASSERT_EQ(found.size(), trial.expected.size());
  const DType dtype = trial.out.view().dtype;
  const bool transforms = algorithm == "winograd" || algorithm == "strassen" ||
                          algorithm == "trimmed" || algorithm == "swapped" ||
                          algorithm == "phases" || algorithm.starts_with("transposed");
  const double unit = (dtype == DType::float64 ? 4e-14 : 2e-6) * (transforms ? 25 : 1);
  const double tolerance = unit * (1 + std::sqrt(static_cast<double>(trial.terms)));
  const double rounding = dtype == DType::float16 ? 0x1p-11 : dtype == DType::bfloat16 ? 0x1p-8 : 0;
  constexpr double steepest_activation = 1.5;  // That is hardswish, at 3.
  const double promise = dtype == DType::float64 ? 1e-11 : 1e-4;
  const bool twice = rounds_twice(trial, algorithm);
  for (std::size_t at = 0; at < found.size(); ++at) {
    const double earlier = twice ? rounding * trial.sums[at] * steepest_activation : 0;
    const double allowed =
        trial.magnitudes.empty() ? 0 : promise * trial.magnitudes[at] * steepest_activation;
    ASSERT_NEAR(found[at], trial.expected[at],
                tolerance + allowed + earlier + rounding * (std::abs(trial.expected[at]) + earlier))
        << "element " << at;
  }
  ASSERT_EQ(trial.out.count_numbers(), std::ssize(found)) << "a gap in out was written";
}

inline void force_on_gpu(const Trial& trial, std::size_t limit, Tally& tally) {
  const ScopedOptions outer({.workspace_limit = limit});
  for (const Candidate& candidate : trial.explain().candidates) {
    if (candidate.refused) continue;
    const ScopedOptions forced({.algorithm = candidate.algorithm});
    const Explanation choice = trial.explain();
    SCOPED_TRACE(to_string(choice));
    EXPECT_LE(choice.workspace_bytes, limit);
    trial.out.clear();
    trial.run();
    ASSERT_NO_FATAL_FAILURE(expect_right_result(trial, candidate.algorithm));
    ++tally[candidate.algorithm];
  }
}

/// Runs every algorithm that takes the problem; on the CPU with every instruction set, alone and on
/// threads.
inline void force_everything(const Trial& trial, Random& random, Tally& tally) {
  const std::size_t limit = random.one_in(5) ? random.size(1 << 20) : std::size_t{1} << 28;
  if (trial.out.view().location.is_gpu()) return force_on_gpu(trial, limit, tally);
  const int threads = static_cast<int>(random.between(2, 7));
  const std::vector<std::string> isas = info().available_isas;
  for (const std::string& isa : isas) {
    const ScopedOptions outer({.threads = 1, .workspace_limit = limit, .isa = isa});
    const Explanation choice = trial.explain();
    EXPECT_EQ(explain(choice.problem).problem, choice.problem);
    for (const Candidate& candidate : choice.candidates) {
      const bool has_no_kernels = candidate.algorithm.starts_with("reference");
      if (candidate.refused || (has_no_kernels && isa != isas.back())) continue;
      const ScopedOptions forced({.algorithm = candidate.algorithm});
      SCOPED_TRACE(to_string(trial.explain()));
      trial.out.clear();
      trial.run();
      ASSERT_NO_FATAL_FAILURE(expect_right_result(trial, candidate.algorithm));

      const std::vector<double> alone = trial.out.values();
      const ScopedOptions shared({.threads = threads});
      EXPECT_LE(trial.explain().workspace_bytes, limit);
      trial.out.clear();
      trial.run();
      ASSERT_TRUE(trial.out.values() == alone) << "differs on " << threads << " threads";
      ++tally[candidate.algorithm];
      if (to_string(trial.explain()).find("transforms its weights") != std::string::npos)
        ++tally["own weights"];
    }
  }
}

}  // namespace faltung::test
