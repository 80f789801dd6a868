// Every integer solver, on every instruction set, bit for bit against a plain loop. The factors lie
// mostly at the ends of their ranges, where an instruction that saturates would show.
#include <deque>

#include "api/conv_problem.hpp"
#include "api/integers.hpp"
#include "api/line_problem.hpp"
#include "api/matmul_problem.hpp"
#include "core/text.hpp"
#include "geometry.hpp"
#include "kernels/cell_set.hpp"
#include "kernels/select.hpp"
#include "planner/ranking.hpp"
#include "runtime/memory.hpp"
#include "runtime/thread_pool.hpp"
#include "trial.hpp"

namespace faltung::test {
namespace {

struct Bounds {
  Index low;
  Index high;
};

Bounds bounds_of(DType dtype) {
  if (is_byte(dtype)) return dtype == DType::uint8 ? Bounds{0, 255} : Bounds{-128, 127};
  return dtype == DType::int16 ? Bounds{-255, 255} : Bounds{-1'000'000, 1'000'000};
}

/// Returns numbers that are all the lowest, all the highest, of both ends, or from the whole range.
Tensor extreme(DType dtype, const Dims& shape, Order order, Random& random) {
  Tensor tensor(dtype, shape, random_order(random, order), random);
  const Bounds range = bounds_of(dtype);
  const Index pattern = random.between(0, 7);
  for_each_index(shape, [&](const Dims& at) {
    const bool low = pattern == 0 || (pattern > 1 && random.one_in(2));
    tensor.set(at, static_cast<double>(pattern > 4 ? random.between(range.low, range.high)
                                       : low       ? range.low
                                                   : range.high));
  });
  return tensor;
}

MutableView with_dtype(MutableView view, DType dtype) {
  view.dtype = dtype;
  return view;
}

/// The random types and output stage of one trial, and its definition.
struct IntegerSteps {
  DType input;
  IntegerTypes types;
  std::vector<std::int32_t> bias;
  std::vector<float> scale;
  std::vector<float> shift;
  Quantization q;
  std::optional<Tensor> residual;

  IntegerSteps(const Dims& result, Index outputs, Index terms, Order order, Random& random)
      : input(random.one_in(2) ? DType::uint8 : DType::int8) {
    types.weight = random.one_in(4) ? DType::int16 : DType::int8;
    types.result =
        std::array{DType::int32, DType::float32, DType::uint8, DType::int8}[random.between(0, 3)];
    if (!is_byte(types.result) && random.one_in(2))
      types.activation = types.result == DType::int32 ? Activation::relu : Activation::relu6;
    const auto any = [&](DType dtype) {
      return static_cast<std::int32_t>(random.between(bounds_of(dtype).low, bounds_of(dtype).high));
    };
    q.input_zero = any(input);
    const bool biased = types.result != DType::int32 || random.one_in(2);
    for (Index out = 0; biased && out < outputs; ++out) {
      bias.push_back(any(DType::int32) / 100);
      // A power of two makes ties.
      const double usual = random.one_in(3) ? 0x1p-8 : random.value() / 100;
      scale.push_back(
          static_cast<float>(usual / (1 + std::floor(static_cast<double>(terms) / 16))));
      shift.push_back(static_cast<float>(random.between(-8, 8)) / 4);
    }
    if (types.result != DType::int32 && random.one_in(3)) q.shift = shift.data();
    if (is_byte(types.result)) {
      for (Rounding* rounding : {&q.rounding, &q.sum_rounding}) {
        const auto [low, high] = bounds_of(types.result);
        *rounding = {any(types.result), static_cast<std::int32_t>(low + random.between(0, 1) * 30),
                     static_cast<std::int32_t>(high - random.between(0, 1) * 30)};
      }
      q.residual_zero = any(types.result);
      for (float* one : {&q.own_scale, &q.residual_scale})
        *one = static_cast<float>(1.1 + random.value());
    }
    if (random.one_in(3)) {
      Dims shape = result;
      if (random.one_in(3)) shape[static_cast<int>(random.between(0, shape.size() - 1))] = 1;
      residual = extreme(types.result, shape, order, random);
    }
  }

  /// These return what a plain call with the same layout would be given.
  Bias plain_bias() const {
    return bias.empty() ? Bias{} : View(bias.data(), Dims{std::ssize(bias)});
  }
  std::optional<View> plain_residual() const {
    if (!residual) return std::nullopt;
    return with_dtype(residual->view(), DType::int32);
  }

  double finish(Index sum, Index out, Dims at) const {
    for (int axis = 0; residual && axis < at.size(); ++axis) at[axis] %= residual->shape()[axis];
    const double other = residual ? (*residual)[at] : 0;
    sum += bias.empty() ? 0 : bias[out];
    if (types.result == DType::int32)
      return activate(types.activation, static_cast<double>(sum) + other);
    // No compiler may fuse such a product with a sum.
    const auto times = [](double a, double b) -> float {
      const volatile auto product = static_cast<float>(a * b);
      return product;
    };
    float real = times(static_cast<float>(sum), scale[out]);
    if (q.shift != nullptr) real += shift[out];
    if (types.result == DType::float32)
      return activate(types.activation, real + static_cast<float>(other));
    const auto rounded = [](float x, const Rounding& how) {
      return std::clamp<double>(std::nearbyint(double{x}) + how.zero, how.low, how.high);
    };
    const double own = rounded(real, q.rounding);
    if (!residual) return own;
    const float total = times(own - q.rounding.zero, q.own_scale) +
                        times(other - q.residual_zero, q.residual_scale);
    return rounded(total, q.sum_rounding);
  }
};

/// Returns the sets that this CPU can run, and each that has extensions once more without those.
const std::vector<const KernelSet*>& all_kernel_sets() {
  static std::deque<CellSet> plain_cells;
  static std::deque<KernelSet> plain_sets;
  static const auto all = [] {
    std::vector<const KernelSet*> sets;
    for (const KernelSet* const set : available_kernels()) {
      sets.push_back(set);
      if (set->cells->kernel_count == 1) continue;
      CellSet& cells = plain_cells.emplace_back(*set->cells);
      cells.kernels += std::exchange(cells.kernel_count, 1) - 1;
      plain_sets.emplace_back(*set).cells = &cells;
      sets.push_back(&plain_sets.back());
    }
    return sets;
  }();
  return all;
}

struct IntegerTrial {
  const IntegerSteps& steps;
  const Tensor& x;
  const Tensor& w;
  const Tensor& out;
  std::vector<double> expected{};

  void expect_right(const Plan& plan) const {
    const Plan::Summary& summary = plan.summary();
    const auto packed = allocate(summary.packing.bytes, "the test");
    const auto workspace = allocate(summary.workspace_bytes, "the test");
    if (summary.packing.bytes > 0) plan.pack(w.view().data, packed.get());
    if (plan.can_unpack()) {
      const std::vector<double> weights = w.values();
      w.clear();
      plan.unpack(packed.get(), w.view().data);
      ASSERT_TRUE(w.values() == weights) << "the weights are not restored";
    }
    out.clear();
    plan.run({.input = x.view().data,
              .weight = plan.can_unpack() ? nullptr : w.view().data,
              .packed = packed.get(),
              .bias = steps.bias.empty() ? nullptr : steps.bias.data(),
              .residual = steps.residual ? steps.residual->view().data : nullptr,
              .output = out.view().data,
              .scale = steps.types.result == DType::int32 ? nullptr : steps.scale.data(),
              .quantization = &steps.q},
             {{static_cast<std::byte*>(workspace.get()), summary.workspace_bytes}, &thread_pool()});
    const std::vector<double> values = out.values();
    const auto [got, wanted] = std::ranges::mismatch(values, expected);
    ASSERT_TRUE(got == values.end())
        << "element " << got - values.begin() << " is " << *got << ", not " << *wanted;
    ASSERT_TRUE(out.clear_elements()) << "a gap is written";
  }

  template <class Problem>
  void try_all(const Problem& problem, Random& random, Tally& tally) const {
    const std::string line = to_string(problem);
    EXPECT_EQ(to_string(std::get<Problem>(LineProblem::of(line).problem)), line);
    const std::size_t limit = random.one_in(5) ? random.size(1 << 20) : std::size_t{1} << 28;
    for (const KernelSet* const kernels : all_kernel_sets()) {
      const Resources resources = {kernels, static_cast<int>(random.between(1, 5)), limit};
      const std::string isa = kernels->name;
      for (const Answer& answer : rank(problem, resources)) {
        int& count = tally[std::string(answer.algorithm)];
        if (answer.bid() == nullptr) continue;
        if (answer.algorithm.starts_with("reference") && kernels != all_kernel_sets().back())
          continue;
        const PlanPtr plan = answer.bid()->build();
        SCOPED_TRACE(concat(line, " | ", answer.algorithm, " on ", isa, ": ", plan->describe()));
        EXPECT_LE(plan->summary().workspace_bytes, limit);
        ASSERT_NO_FATAL_FAILURE(expect_right(*plan));
        ++count;
      }
    }
  }
};

void try_integers(Geometry g, Random& random, Tally& tally, bool is_layer = false) {
  const Order order = random.one_in(3) ? Order::rows : Order::channels_last;
  const IntegerSteps steps(g.result, g.result[1], g.terms(), order, random);
  if (g.terms() > 30'000) return;  // Such a sum could overflow.
  const Tensor x = extreme(steps.input, g.input, order, random);
  const Tensor w = extreme(steps.types.weight, g.weight, Order::rows, random);
  const Tensor out(steps.types.result, g.result, random_order(random, order), random);
  IntegerTrial trial = {steps, x, w, out};
  for_each_index(g.result, [&](const Dims& at) {
    Index sum = 0;
    for_each_term(g, at, [&](const Dims& from, const Dims& tap) {
      sum += (static_cast<Index>(x[from]) - steps.q.input_zero) * static_cast<Index>(w[tap]);
    });
    trial.expected.push_back(steps.finish(sum, at[1], at));
  });
  g.params.bias = steps.plain_bias();
  const ConvDescription plain(x.view(), with_dtype(w.view(), DType::int8), g.params,
                              {steps.plain_residual()}, is_layer || random.one_in(2));
  trial.try_all(steps.types.of(plain.problem(out.view().strides)), random, tally);
}

Tally try_random_integers(Kind kind, unsigned count) {
  Tally tally;
  for_each_seed(count, [&](Random& random, unsigned /*seed*/) {
    try_integers(random_geometry(random, kind, 3'000'000), random, tally);
  });
  return tally;
}

TEST(Integers, EveryConvolutionSolverIsExact) {
  Tally tally = try_random_integers(Kind::any, trials(700));
  for (const char* name : {"direct-int16", "via-floats", "reference"})
    EXPECT_GT(tally[name], 0) << name;
  const bool has_dot = explain("conv u8 in=64 out=64 size=8 kernel=1").algorithm == "direct-int8";
  EXPECT_EQ(tally["direct-int8"] > 0, has_dot);
}

TEST(Integers, EveryTransposedSolverIsExact) {
  EXPECT_GT(try_random_integers(Kind::transposed, trials(300))["transposed-phases"], 0);
}

TEST(Integers, EveryDepthwiseSolverIsExact) {
  EXPECT_GT(try_random_integers(Kind::depthwise, trials(300))["depthwise"], 0);
}

TEST(Integers, WinogradIsExact) {
  Tally tally;
  for_each_seed(trials(700) / 8 + 2, [&](Random& random, unsigned seed) {
    // Some have several chunks of channels.
    const bool deep = seed % 4 == 0;
    const Index in = deep ? random.between(220, 460) : random.size(40);
    const Index out = random.size(deep ? 20 : 140);
    const Index pad = random.between(0, 2);
    const Dims size = {2 + random.size(deep ? 6 : 20), 2 + random.size(deep ? 6 : 60)};
    const Index batch = random.size(2);
    try_integers({{batch, in, size[0], size[1]},
                  {out, in, 3, 3},
                  {batch, out, size[0] + 2 * pad - 2, size[1] + 2 * pad - 2},
                  {.padding = pad, .padding_mode = static_cast<PaddingMode>(random.between(0, 3))}},
                 random, tally, true);
  });
  EXPECT_GT(tally["winograd"], 0);
}

TEST(Integers, EveryProductSolverIsExact) {
  Tally tally;
  for_each_seed(trials(400), [&](Random& random, unsigned /*seed*/) {
    const Index m = random.size(150);
    const Index n = random.size(300);
    const Index k = random.one_in(40) ? 0 : random.size(std::min<Index>(30'000, 500'000 / (m * n)));
    const bool prepared = random.one_in(2);
    const Dims result = {random.size(3), random.size(2), m, n};
    const Dims right = {prepared || random.one_in(2) ? 1 : result[0], prepared ? 1 : result[1], k,
                        n};
    const IntegerSteps steps(result, n, k, Order::rows, random);
    const Tensor a = extreme(steps.input, {result[0], result[1], m, k}, Order::rows, random);
    const Tensor b =
        extreme(steps.types.weight, right, random.one_in(2) ? Order::rows : Order::columns, random);
    const Tensor out(steps.types.result, result, random_order(random, Order::rows), random);
    IntegerTrial trial = {steps, a, b, out};
    for_each_index(result, [&](const Dims& at) {
      Index sum = 0;
      for (Index term = 0; term < k; ++term) {
        sum += (static_cast<Index>(a[{at[0], at[1], at[2], term}]) - steps.q.input_zero) *
               static_cast<Index>(b[{at[0] % right[0], at[1] % right[1], term, at[3]}]);
      }
      trial.expected.push_back(steps.finish(sum, at[3], at));
    });
    const MatmulDescription plain(a.view(), with_dtype(b.view(), DType::int8),
                                  {.bias = steps.plain_bias()}, {steps.plain_residual()}, prepared);
    trial.try_all(steps.types.of(plain.problem(out.view().strides)), random, tally);
  });
  EXPECT_GT(tally["gemm-int16"], 0);
}

TEST(Integers, TheLongestSumIsExactAndALongerOneIsRefused) {
  constexpr Index longest = INT32_MAX / (255 * 128);
  const std::vector<std::uint8_t> a(longest + 1, 255);
  const std::vector<std::int8_t> b(longest + 1, -128);
  for (const std::string& isa : info().available_isas) {
    const ScopedOptions scope({.isa = isa});
    const Array sum = matmul({a.data(), {1, longest}}, {b.data(), {longest, 1}});
    EXPECT_EQ(sum.values<std::int32_t>()[0], -longest * 255 * 128);
  }
  EXPECT_THROW(matmul({a.data(), {1, longest + 1}}, {b.data(), {longest + 1, 1}}), ValueError);
  EXPECT_THROW(matmul({a.data(), {1, longest}}, {b.data(), {longest, 1}}, {.bias = -200.0}),
               ValueError);
}

}  // namespace
}  // namespace faltung::test
