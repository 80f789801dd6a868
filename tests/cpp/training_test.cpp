// The loops and the other operations of a training step, against plain loops in float64.
#include <gtest/gtest.h>

#include <map>

#include "core/text.hpp"
#include "tensor.hpp"
#include "training/arena.hpp"
#include "training/loop.hpp"
#include "training/operations.hpp"
#include "trial.hpp"

namespace faltung::test {
namespace {

using training::Instruction;
using training::Loop;
using training::Output;

/// Calls trial(random, type) on each instruction set in turn.
template <class Trial>
void for_each_training_trial(unsigned count, const Trial& trial) {
  const std::vector<std::string> isas = info().available_isas;
  for (unsigned seed = 0; seed < std::min(count, trials(count)); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    const ScopedOptions scope({.threads = 3, .isa = isas[seed % isas.size()]});
    Random random(seed);
    trial(random, random.one_in(3) ? DType::float64 : DType::float32);
  }
}

double tolerance_of(DType type) { return type == DType::float64 ? 1e-11 : 1e-4; }

Order any_order(Random& random) { return static_cast<Order>(random.between(0, 3)); }

Dims any_shape(Random& random, int rank) {
  Dims shape;
  for (Index room = 80'000; shape.size() < rank; room /= shape[shape.size() - 1])
    shape.push_back(random.size(std::min<Index>(room, 5000)));
  std::swap(shape[0], shape[static_cast<int>(random.between(0, rank - 1))]);
  return shape;
}

graph::Order walking_order(Order order, int rank) {
  return order == Order::channels_last && rank > 2
             ? graph::with_innermost(graph::plain_order(rank), 1)
             : graph::plain_order(rank);
}

Dims with_some_ones(const Dims& shape, Random& random) {
  Dims result;
  for (const Index size : shape) result.push_back(random.one_in(2) ? 1 : size);
  return result;
}

Dims clamped(Dims index, const Dims& shape) {
  for (int axis = 0; axis < shape.size(); ++axis) index[axis] %= shape[axis];
  return index;
}

training::Operand operand_of(const Tensor& tensor) {
  training::Operand operand = {tensor.view().data, tensor.view().dtype, tensor.view().strides};
  for (int axis = 0; axis < tensor.shape().size(); ++axis)
    operand.strides[axis] *= tensor.shape()[axis] > 1 ? 1 : 0;
  return operand;
}

/// Comparisons take only inputs, so that no rounding decides one.
std::vector<Instruction> any_instructions(Random& random, int inputs) {
  constexpr std::array functions = {Map::identity, Map::add,         Map::subtract, Map::multiply,
                                    Map::greatest, Map::less,        Map::outside,  Map::less_equal,
                                    Map::select,   Map::multiply_add};
  std::vector<Instruction> instructions(random.between(0, 8));
  std::vector<int> truths;
  for (int value = inputs; Instruction & instruction : instructions) {
    Map& function = instruction.function = functions[random.between(0, functions.size() - 1)];
    if (function == Map::select && truths.empty()) function = Map::less;
    const bool compares =
        function == Map::less || function == Map::less_equal || function == Map::outside;
    for (int& operand : instruction.operands) {
      operand = static_cast<int>(compares           ? random.between(0, inputs - 1)
                                 : random.one_in(3) ? value - 1
                                                    : random.between(0, value - 1));
    }
    if (function == Map::select) instruction.operands[0] = truths.back();
    if (compares) truths.push_back(value);
    if (!compares && random.one_in(4))
      instruction.activation = random.one_in(2) ? Activation::relu : Activation::tanh;
    ++value;
  }
  return instructions;
}

double evaluate(const Instruction& instruction, const std::vector<double>& values) {
  const double a = values[instruction.operands[0]], b = values[instruction.operands[1]];
  const double c = values[instruction.operands[2]];
  const std::pair<Map, double> results[] = {{Map::identity, a},
                                            {Map::add, a + b},
                                            {Map::subtract, a - b},
                                            {Map::multiply, a * b},
                                            {Map::greatest, std::max(a, b)},
                                            {Map::less, a < b},
                                            {Map::less_equal, a <= b},
                                            {Map::outside, a <= b || a >= c},
                                            {Map::select, a != 0 ? b : c},
                                            {Map::multiply_add, a * b + c}};
  return activate(
      instruction.activation,
      std::ranges::find(results, instruction.function, &std::pair<Map, double>::first)->second);
}

TEST(Training, EveryLoopGivesItsElementsSumsAndMoments) {
  for_each_training_trial(300, [](Random& random, DType type) {
    const int rank = static_cast<int>(random.between(1, 4));
    const Dims shape = any_shape(random, rank), kept = with_some_ones(shape, random);
    const Order usual = any_order(random);
    const auto order = [&] { return random.one_in(5) ? any_order(random) : usual; };
    std::vector<Tensor> inputs;
    for (Index left = random.between(1, 4); left > 0; --left) {
      const bool is_half = type == DType::float32 && random.one_in(5);
      inputs.emplace_back(is_half ? DType::bfloat16 : type,
                          random.one_in(2) ? shape : with_some_ones(shape, random), order(),
                          random);
    }
    const int count = static_cast<int>(inputs.size());
    const std::vector<Instruction> instructions = any_instructions(random, count);
    const int last = count + static_cast<int>(instructions.size()) - 1;
    const int summed = static_cast<int>(random.between(0, last));
    const Output outputs[] = {
        {last}, {summed, Output::sum}, {last, Output::mean}, {last, Output::variance}};
    const Tensor elements(type, shape, order(), random), sums(type, kept, Order::rows, random);
    const Tensor means(type, kept, Order::rows, random), variances(type, kept, Order::rows, random);

    training::Arrays arrays = {shape, {}, {}};
    for (const Tensor& input : inputs) arrays.inputs.push_back(operand_of(input));
    for (const Tensor* one : {&elements, &sums, &means, &variances})
      arrays.outputs.push_back(operand_of(*one));
    const Loop loop(type, walking_order(usual, rank), count, instructions, outputs);
    loop.run(arrays);

    std::vector<std::array<double, 4>> totals(sums.values().size());
    std::vector<double> values(last + 1);
    Index wrong = 0;
    for_each_index(shape, [&](const Dims& index) {
      for (int at = 0; at <= last; ++at) {
        values[at] = at < count ? inputs[at][clamped(index, inputs[at].shape())]
                                : evaluate(instructions[at - count], values);
      }
      wrong += std::abs(elements[index] - values[last]) <= tolerance_of(type) ? 0 : 1;
      Index place = 0;
      for (int axis = 0; axis < rank; ++axis) place = place * kept[axis] + index[axis] % kept[axis];
      auto& [terms, sum, first, second] = totals[place];
      terms += 1;
      sum += values[summed];
      first += values[last];
      second += values[last] * values[last];
    });
    EXPECT_EQ(wrong, 0);
    const std::array found = {sums.values(), means.values(), variances.values()};
    for (std::size_t at = 0; at < totals.size(); ++at) {
      const auto [terms, sum, first, second] = totals[at];
      ASSERT_NEAR(found[0][at] / terms, sum / terms, tolerance_of(type));
      ASSERT_NEAR(found[1][at], first / terms, tolerance_of(type));
      ASSERT_NEAR(found[2][at], second / terms - first * first / terms / terms, tolerance_of(type));
    }

    const ScopedOptions alone({.threads = 1});
    loop.run(arrays);
    EXPECT_EQ(found, (std::array{sums.values(), means.values(), variances.values()}));
    EXPECT_TRUE(elements.clear_elements());
  });
}

TEST(Training, EveryPoolSendsItsGradientToTheLargestPixel) {
  for_each_training_trial(150, [](Random& random, DType type) {
    const int rank = static_cast<int>(random.between(2, 4));
    const Dims shape = any_shape(random, rank);
    Dims pooled = shape, kernel = shape;
    std::vector<training::PoolAxis> axes(rank);
    for (int axis = 0; axis < rank; ++axis) {
      kernel[axis] = axis + 2 < rank ? 1 : random.between(1, std::min<Index>(3, shape[axis]));
      axes[axis] = {kernel[axis], axis + 2 < rank ? 1 : random.between(1, 3),
                    random.between(0, kernel[axis] / 2)};
      pooled[axis] = (shape[axis] + 2 * axes[axis].padding - kernel[axis]) / axes[axis].stride + 1;
    }
    const Order order = any_order(random);
    const Tensor x(type, shape, order, random), y(type, pooled, any_order(random), random);
    const Tensor winners(DType::uint8, pooled, order, random), back(type, shape, order, random);
    const Output output = {0};
    const Loop loop(type, walking_order(order, rank), 1, {}, {&output, 1});
    const training::Pool pool = {axes, y.view(), winners.view()};
    loop.run_and_pool({shape, {operand_of(x)}, {operand_of(x)}}, pool);
    loop.unpool_and_run({shape, {operand_of(x)}, {operand_of(back)}}, pool);

    const Tensor expected(DType::float64, shape, Order::rows, random);
    for_each_index(shape, [&](const Dims& index) { expected.set(index, 0); });
    Index wrong = 0;
    for_each_index(pooled, [&](const Dims& window) {
      std::optional<Dims> best;
      for_each_index(kernel, [&](Dims at) {
        for (int axis = 0; axis < rank; ++axis) {
          at[axis] += window[axis] * axes[axis].stride - axes[axis].padding;
          if (at[axis] < 0 || at[axis] >= shape[axis]) return;
        }
        if (!best || x[at] > x[*best]) best = at;
      });
      wrong += y[window] == x[best.value()] ? 0 : 1;
      expected.set(best.value(), expected[best.value()] + y[window]);
    });
    for_each_index(shape, [&](const Dims& index) {
      wrong += std::abs(back[index] - expected[index]) <= tolerance_of(type) ? 0 : 1;
    });
    EXPECT_EQ(wrong, 0);
  });
}

TEST(Training, EveryMaskComesBackFromItsBits) {
  for_each_training_trial(60, [](Random& random, DType type) {
    const Dims shape = any_shape(random, 3);
    const Tensor x(type, shape, Order::channels_last, random),
        back(type, shape, Order::rows, random);
    const Tensor bound(type, {1, shape[1], 1}, Order::rows, random);
    std::vector<std::uint8_t> bits(training::mask_bytes(shape[0] * shape[1] * shape[2]));
    const training::Operand mask = {bits.data(), DType::boolean,
                                    graph::strides_in(walking_order(any_order(random), 3), shape),
                                    true};
    const Instruction test = {Map::less, {}, {0, 1}};
    const Output truth = {2}, copy = {0};
    Loop(type, {0, 2, 1}, 2, {&test, 1}, {&truth, 1})
        .run({shape, {operand_of(x), operand_of(bound)}, {mask}});
    Loop(type, {0, 1, 2}, 1, {}, {&copy, 1}).run({shape, {mask}, {operand_of(back)}});
    Index wrong = 0;
    for_each_index(shape, [&](const Dims& index) {
      wrong += back[index] == (x[index] < bound[{0, index[1], 0}] ? 1 : 0) ? 0 : 1;
    });
    EXPECT_EQ(wrong, 0);
  });
}

TEST(Training, DropoutDrawsTheSameOnEveryInstructionSet) {
  for (const std::string& isa : info().available_isas) {
    const ScopedOptions scope({.isa = isa});
    std::vector<std::uint32_t> mask(10'001);
    // With a chance of 1/2 the mask is Threefry's own output, which its authors list for zeros.
    training::draw_mask(mask, 0, 0.5);
    EXPECT_EQ(mask[0], 0x6b200159U) << isa;
    training::draw_mask(mask, 7, 0.3);
    const std::vector<std::uint32_t> own = mask;
    const ScopedOptions other({.threads = 1, .isa = info().available_isas.back()});
    training::draw_mask(mask, 7, 0.3);
    EXPECT_EQ(own, mask) << isa;
    double kept = 0;
    for (const std::uint32_t word : mask) kept += std::popcount(word);
    EXPECT_NEAR(kept / 32 / 10'001, 0.7, 0.004) << isa;  // That is five standard deviations.
  }
}

TEST(Training, AttentionsGradientsAreTheSlopesOfItsResult) {
  for_each_training_trial(24, [](Random& random, DType /*type*/) {
    const Index queries = random.size(90), keys = random.size(70);
    const Index depth = random.size(40), width = random.size(40), pieces = random.between(1, 2);
    const auto make = [&](const Dims& shape) {
      return Tensor(DType::float64, shape, any_order(random), random);
    };
    const Tensor q = make({2, queries, depth}), k = make({2, keys, depth}),
                 v = make({2, keys, width});
    const Tensor bias = make({2, queries, keys}), dy = make({2, queries, width}),
                 y = make(dy.shape());
    const Tensor dq = make(q.shape()), dk = make({pieces, 2, keys, depth}),
                 dv = make({pieces, 2, keys, width});
    const training::Attention attention = {q.view(),    k.view(), v.view(),
                                           bias.view(), 0.7,      random.one_in(2)};
    training::attention_gradients({dq.view(), dk.view(), dv.view()}, dy.view(), attention);

    const auto loss_with = [&](const Tensor& operand, const Dims& index, double value) {
      operand.set(index, value);
      training::attend(y.view(), attention);
      const std::vector<double> values = y.values();
      return std::inner_product(values.begin(), values.end(), dy.values().begin(), 0.0);
    };
    for (const auto& [operand, gradient] : {std::pair(&q, &dq), {&k, &dk}, {&v, &dv}}) {
      const Dims at = {1, random.between(0, operand->shape()[1] - 1), operand->shape()[2] - 1};
      const double old = (*operand)[at], step = 1e-5;
      const double rise = loss_with(*operand, at, old + step) - loss_with(*operand, at, old - step);
      operand->set(at, old);
      double found = gradient == &dq ? dq[at] : 0;
      for (Index piece = 0; piece < pieces && gradient != &dq; ++piece)
        found += (*gradient)[{piece, at[0], at[1], at[2]}];
      EXPECT_NEAR(found, rise / (2 * step), 1e-6);
    }
  });
}

TEST(Training, TheArenasTensorsNeverOverlapAndItsGapsAreUsedAgain) {
  Random random(0);
  std::map<const std::byte*, std::pair<std::shared_ptr<void>, Index>> live;
  for (int round = 0; round < 2000; ++round) {
    const Index bytes = random.size(3 << 20);
    const std::shared_ptr<void> memory = training::allocate_in_arena(bytes);
    const auto* const start = static_cast<const std::byte*>(memory.get());
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(start) % 64, 0U);
    const auto next = live.lower_bound(start);
    ASSERT_TRUE(next == live.end() || start + bytes <= next->first);
    ASSERT_TRUE(next == live.begin() ||
                std::prev(next)->first + std::prev(next)->second.second <= start);
    live[start] = {memory, bytes};
    if (live.size() > 40) live.erase(std::next(live.begin(), random.between(0, 40)));
  }
  const void* const freed = training::allocate_in_arena(1 << 19).get();
  EXPECT_EQ(training::allocate_in_arena(1 << 19).get(), freed);
}

TEST(Training, ALoopThatReadsAValueBeforeItsTimeIsRefused) {
  const Instruction early = {Map::add, {}, {0, 1}};
  const Output output = {1}, lone = {0, Output::mean};
  EXPECT_THROW(Loop(DType::float32, {0}, 1, {&early, 1}, {&output, 1}), ValueError);
  EXPECT_THROW(Loop(DType::float32, {0}, 1, {}, {&lone, 1}), ValueError);
}

}  // namespace
}  // namespace faltung::test
