// Random filters and resamplers against plain loops, with guard pages, on every instruction set.
#include "filters/filter.hpp"

#include <gtest/gtest.h>

#include "solvers/blocks.hpp"
#include "tensor.hpp"

namespace faltung::test {
namespace {

using filters::Boundary;

/// Returns the position that a boundary reads, or -1 for the constant.
Index folded_back(Boundary boundary, Index at, Index size) {
  while (at < 0 || at >= size) {
    if (boundary == Boundary::constant) return -1;
    if (boundary == Boundary::nearest || size == 1) return at < 0 ? 0 : size - 1;
    const Index skip = boundary == Boundary::mirror ? 1 : 0;
    at = boundary == Boundary::wrap ? at + (at < 0 ? size : -size)
         : at < 0                   ? -at - 1 + skip
                                    : 2 * size - 1 - at - skip;
  }
  return at;
}

/// Small whole numbers make every order of a sum exact.
Tensor whole_numbers(DType type, const Dims& shape, Order order, Random& random) {
  Tensor array(type, shape, order, random);
  for_each_index(shape, [&](const Dims& at) { array.set(at, real(random.between(-3, 3))); });
  return array;
}

double extended_at(const Tensor& x, Dims at, std::span<const Boundary> boundaries, double fill) {
  for (int axis = 0; axis < at.size(); ++axis) {
    at[axis] = folded_back(boundaries[axis], at[axis], x.shape()[axis]);
    if (at[axis] < 0) return fill;
  }
  return x[at];
}

template <class Trial>
void on_every_set(const Trial& trial) {
  for (const std::string& isa : info().available_isas) {
    for (unsigned seed = 0; seed < 40; ++seed) {
      SCOPED_TRACE(isa + ", seed " + std::to_string(seed));
      const ScopedOptions scope({.threads = 3, .isa = isa});
      Random random(seed);
      Dims shape;
      for (Index room = 3000, rank = random.between(1, 4); rank > 0; --rank) {
        shape.push_back(random.size(room));
        room = std::max<Index>(room / shape[shape.size() - 1], 1);
      }
      const DType type = random.one_in(2) ? DType::float32 : DType::float64;
      const Order order = random.one_in(2) ? Order::rows : Order::scrambled;
      trial(whole_numbers(type, shape, order, random), order, random);
    }
  }
}

TEST(Filters, EveryPassIsThePlainSum) {
  on_every_set([](const Tensor& x, Order order, Random& random) {
    const double fill = 2;
    filters::Filter filter = {{}, {}, {}, {&fill, DType::float64, {}}, x.view().dtype};
    Dims taps;
    Dims shape;
    for (Index room = random.one_in(6) ? 400 : 40; const Index size : x.shape()) {
      taps.push_back(taps.size() < 3 && !random.one_in(3) ? random.between(1, room) : 1);
      room /= taps[taps.size() - 1];
      shape.push_back(std::max<Index>(size + random.between(-2, 2), 1));
      filter.starts.push_back(random.between(-taps[taps.size() - 1], 1));
      filter.boundaries.push_back(static_cast<Boundary>(random.between(0, 4)));
    }
    const Tensor weights = whole_numbers(DType::float64, taps, Order::rows, random);
    const auto summation = static_cast<filters::Order>(random.between(0, 2));
    filter.passes.push_back({View(weights.view()), summation});
    const Tensor y(x.view().dtype, shape, order, random);
    apply(filter, View(x.view()), y.view());
    Index wrong = 0;
    for_each_index(shape, [&](const Dims& at) {
      double sum = 0;
      for_each_index(taps, [&](Dims tap) {
        const double weight = weights[tap];
        for (int axis = 0; axis < at.size(); ++axis) tap[axis] += at[axis] + filter.starts[axis];
        sum += weight * extended_at(x, tap, filter.boundaries, fill);
      });
      wrong += y[at] == sum ? 0 : 1;
    });
    EXPECT_EQ(wrong, 0);
  });
}

TEST(Filters, EveryResamplerIsThePlainSum) {
  on_every_set([](const Tensor& x, Order order, Random& random) {
    const Tensor taps = whole_numbers(DType::float64, {random.size(90)}, Order::rows, random);
    const filters::Resampler how = {View(taps.view()),
                                    static_cast<int>(random.between(0, x.shape().size() - 1)),
                                    random.size(7),
                                    random.size(50),
                                    random.between(-9, 40),
                                    static_cast<Boundary>(random.between(0, 4)),
                                    2,
                                    x.view().dtype};
    Dims shape = x.shape();
    shape[how.axis] = shape[how.axis] * how.up / how.down + random.between(1, 3);
    const Tensor y(x.view().dtype, shape, order, random);
    apply(how, View(x.view()), y.view());
    const std::vector boundaries(shape.size(), how.boundary);
    Index wrong = 0;
    for_each_index(shape, [&](const Dims& at) {
      double sum = 0;
      for (Index tap = 0; tap < taps.shape()[0]; ++tap) {
        Dims from = at;
        from[how.axis] = at[how.axis] * how.down + how.start - tap;
        if (from[how.axis] % how.up != 0) continue;
        from[how.axis] /= how.up;
        sum += taps[{tap}] * extended_at(x, from, boundaries, how.fill);
      }
      wrong += y[at] == sum ? 0 : 1;
    });
    EXPECT_EQ(wrong, 0);
  });
}

}  // namespace
}  // namespace faltung::test
