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
/// into most of it. A transform would spread their errors far beyond their windows, as the accuracy
/// "fast" lets it. Returns whether it did.
inline bool make_hostile(const Tensor& image, Random& random) {
  if (image.view().location.is_gpu() || current_options().accuracy == Accuracy::fast ||
      random.one_in(2))
    return false;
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

/// A third of the calls on the CPU blend their result into what the output holds.
inline Blend random_blend(Random& random, const Site& site) {
  if (site.location.is_gpu() || !random.one_in(3)) return {};
  return {.alpha = random.one_in(2) ? 1 : -0.5,
          .beta = 0.5 * static_cast<double>(random.between(0, 2))};
}

/// A random scale, bias, residual and activation.
struct Steps {
  Scale scale;
  std::optional<Tensor> scales;
  Bias bias;
  std::optional<Tensor> biases;
  std::optional<Tensor> residual;
  Activation activation;

  Steps(DType dtype, const Dims& result, Index outputs, Order order, Random& random,
        const Site& site) {
    const auto draw = [&](Bias& given, std::optional<Tensor>& values, double number) {
      if (random.one_in(2)) {
        values.emplace(dtype, Dims{outputs}, random_order(random, Order::rows), random, site);
        given = View(values->view());
      } else if (random.one_in(2)) {
        given = number;
      }
    };
    draw(bias, biases, 0.375);
    if (!site.location.is_gpu() && random.one_in(3)) draw(scale, scales, -0.75);
    if (random.one_in(3)) {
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
    if (const double* number = std::get_if<double>(&scale)) sum *= *number;
    if (scales) sum *= (*scales)[{output}];
    if (const double* number = std::get_if<double>(&bias)) sum += *number;
    if (biases) sum += (*biases)[{output}];
    if (residual) {
      for (int axis = 0; axis < index.size(); ++axis) index[axis] %= residual->shape()[axis];
      sum += (*residual)[index];
    }
    return activate(activation, sum);
  }
};

/// One call, and its right result. The vectors have an entry for each element of the result.
struct Trial {
  std::function<Explanation()> explain;
  std::function<void()> run;
  const Tensor& out;
  std::vector<double> results;  ///< These are the values before the blend.
  Index terms;                  ///< Each sum has so many, and most of them lie in (-1, 1).

  /// This is the size of the largest sum behind an element. It is empty without an output stage.
  std::vector<double> sums{};

  /// This is the sum of the absolute values of an element's terms. It is empty unless the data are
  /// hostile.
  std::vector<double> magnitudes{};

  Blend blend{};

  /// Returns what the output holds before a call that blends. Every type has these values.
  static double old_value(std::size_t at) { return static_cast<double>(at * 7 % 13) / 8 - 0.75; }

  double expected(std::size_t at) const {
    return blend.alpha * results[at] + blend.beta * old_value(at);
  }

  /// Runs the call on an output that holds NaN wherever it must not be read.
  void run_afresh() const {
    out.clear();
    std::size_t at = 0;
    if (blend.beta != 0)
      for_each_index(out.shape(), [&](const Dims& index) { out.set(index, old_value(at++)); });
    run();
  }
};

/// Counts how often each algorithm ran. One that always refused has a count of 0.
using Tally = std::map<std::string, int>;

/// Expects that every solver of the table has run, except for those that other tests reach, and
/// those whose instructions the CPU lacks.
inline void expect_all_ran(const Tally& tally,
                           std::initializer_list<std::string_view> others = {}) {
  ASSERT_FALSE(tally.empty());
  const std::vector<Candidate> candidates = explain("matmul bf16 m=64 k=64 n=64").candidates;
  const bool has_bf16 = !std::ranges::find(candidates, "gemm-bf16", &Candidate::algorithm)->refused;
  for (const auto& [name, count] : tally) {
    if (name.ends_with("-bf16") && !has_bf16) continue;
    if (std::ranges::find(others, name) == others.end()) {
      EXPECT_GT(count, 0) << name << " took none of the problems";
    }
  }
}

inline constexpr double steepest_activation = 1.5;  ///< That is hardswish, at 3.

/// Returns the errors of the result, less what the output's type and hostile data account for.
inline std::vector<double> errors_of(const Trial& trial, const Explanation& plan) {
  std::vector<double> errors = trial.out.values();
  const DType dtype = trial.out.view().dtype;
  const double rounding = dtype == DType::float16 ? 0x1p-11 : dtype == DType::bfloat16 ? 0x1p-8 : 0;
  const double promise = dtype == DType::float64 ? 1e-11 : 1e-4;

  // A vendor's engine may store the plain sums, and leave the output stage to a second kernel.
  const bool rounds_twice =
      !trial.sums.empty() && plan.details.find("a second kernel finishes") != std::string::npos;
  for (std::size_t at = 0; at < errors.size(); ++at) {
    const double earlier = rounds_twice ? rounding * trial.sums[at] * steepest_activation : 0;
    const double hostile =
        trial.magnitudes.empty() ? 0 : promise * trial.magnitudes[at] * steepest_activation;
    const double allowed = hostile + earlier + rounding * (std::abs(trial.expected(at)) + earlier);
    const double error = std::abs(errors[at] - trial.expected(at));
    errors[at] = std::isnan(error) ? std::numeric_limits<double>::infinity()
                                   : std::max(0.0, error - allowed);
  }
  return errors;
}

/// Roundings are random, so both a sum and its error grow with the root of the number of terms.
inline double root_of_terms(const Trial& trial) {
  return 1 + std::sqrt(static_cast<double>(trial.terms));
}

/// Checks that each element is as accurate as a plain sum.
inline testing::AssertionResult has_plain_errors(const Trial& trial,
                                                 const std::vector<double>& errors) {
  const double unit = trial.out.view().dtype == DType::float64 ? 4e-14 : 2e-6;
  const auto worst = std::ranges::max_element(errors);
  if (worst == errors.end() || *worst <= unit * root_of_terms(trial))
    return testing::AssertionSuccess();
  const std::size_t at = worst - errors.begin();
  return testing::AssertionFailure()
         << "element " << at << " is " << trial.out.values()[at] << ", not " << trial.expected(at);
}

/// Checks the relative L2 error that docs/accuracy.md promises for a transform.
inline testing::AssertionResult has_promised_errors(const Trial& trial,
                                                    const std::vector<double>& errors) {
  const double promise = current_options().accuracy == Accuracy::fast ? 1e-4
                         : trial.out.view().dtype == DType::float64   ? 1e-12
                                                                      : 1e-5;
  const double usual_sum = root_of_terms(trial) / 3;  // A term's root mean square is 1/3.
  const double bound = promise * usual_sum * steepest_activation;
  const double mean =
      std::sqrt(std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.) /
                static_cast<double>(errors.size()));

  // A few wrong elements must not hide among many right ones.
  constexpr double most_deviations = 10;
  if (mean <= bound && std::ranges::max(errors) <= most_deviations * bound)
    return testing::AssertionSuccess();
  return has_plain_errors(trial, errors);
}

/// Runs the call with this algorithm forced, and checks its result. It must be as accurate as plain
/// sums. Only a transform may fall back on the promise, and that shows in "strict": there the same
/// algorithm must refuse, or be as accurate as plain sums after all.
inline void expect_right_result(const Trial& trial, const std::string& algorithm) {
  const Explanation plan = trial.explain();
  SCOPED_TRACE(to_string(plan));
  trial.run_afresh();
  const std::vector<double> errors = errors_of(trial, plan);
  ASSERT_EQ(errors.size(), trial.results.size());
  ASSERT_EQ(trial.out.count_numbers(), std::ssize(errors)) << "a gap is written, or a NaN is left";
  const testing::AssertionResult is_plain = has_plain_errors(trial, errors);
  if (is_plain) return;
  ASSERT_TRUE(!trial.out.view().location.is_gpu() && current_options().accuracy != Accuracy::strict)
      << is_plain.message();
  ASSERT_TRUE(has_promised_errors(trial, errors));
  {
    const ScopedOptions strict({.accuracy = Accuracy::strict, .algorithm = "auto"});
    const std::vector<Candidate> candidates = trial.explain().candidates;
    if (std::ranges::find(candidates, algorithm, &Candidate::algorithm)->refused) return;
    const ScopedOptions forced({.algorithm = algorithm});
    ASSERT_NO_FATAL_FAILURE(expect_right_result(trial, algorithm));
  }
  trial.run_afresh();  // The caller compares this result with others.
}

inline void force_on_gpu(const Trial& trial, std::size_t limit, Tally& tally) {
  const ScopedOptions outer({.workspace_limit = limit});
  for (const Candidate& candidate : trial.explain().candidates) {
    tally.try_emplace(candidate.algorithm, 0);
    if (candidate.refused) continue;
    const ScopedOptions forced({.algorithm = candidate.algorithm});
    EXPECT_LE(trial.explain().workspace_bytes, limit);
    ASSERT_NO_FATAL_FAILURE(expect_right_result(trial, candidate.algorithm));
    ++tally[candidate.algorithm];
  }
}

/// Runs every algorithm that takes the problem. On the CPU each runs with every instruction set,
/// both alone and on threads.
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
      tally.try_emplace(candidate.algorithm, 0);
      const bool has_no_kernels = candidate.algorithm.starts_with("reference");
      if (candidate.refused || (has_no_kernels && isa != isas.back())) continue;
      const ScopedOptions forced({.algorithm = candidate.algorithm});
      ASSERT_NO_FATAL_FAILURE(expect_right_result(trial, candidate.algorithm));

      const std::vector<double> alone = trial.out.values();
      const ScopedOptions shared({.threads = threads});
      const Explanation plan = trial.explain();
      SCOPED_TRACE(to_string(plan));
      EXPECT_LE(plan.workspace_bytes, limit);
      trial.run_afresh();
      ASSERT_TRUE(trial.out.values() == alone) << "differs on " << threads << " threads";
      ++tally[candidate.algorithm];
      for (const char* form : {"transforms its weights", "share the tiles", "sums are paired"}) {
        if (plan.details.find(form) != std::string::npos) ++tally[form];
      }
    }
  }
}

}  // namespace faltung::test
