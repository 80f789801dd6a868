// The arithmetic on elements and indices that all kernels share.
#include "cuda/kernels/element.hpp"

#include <gtest/gtest.h>

#include <set>

#include "cuda/kernels/grid.hpp"
#include "tensor.hpp"

namespace faltung::cuda {
namespace {

template <class T>
std::uint16_t rounded(float value) {
  T element;
  round_to(element, value);
  return element.bits;
}

/// Checks each value, and the rounding on either side of the midpoint between it and the next.
template <class T>
void check_every_value(int fraction_bits, int bias) {
  const int infinity = (2 * bias + 1) << fraction_bits;
  const auto size_of_bits = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
  };
  for (int bits = 0; bits < 1 << 16; ++bits) {
    const int size = bits & 0x7fff;
    const float sign = size == bits ? 1 : -1;
    const float value = widened(T{static_cast<std::uint16_t>(bits)});
    if (size > infinity) {
      ASSERT_TRUE(std::isnan(value)) << bits;
      ASSERT_GT(rounded<T>(value) & 0x7fff, infinity) << bits;
      continue;
    }
    ASSERT_EQ(value, sign * (size == infinity ? HUGE_VAL : size_of_bits(size))) << bits;
    ASSERT_EQ(rounded<T>(value), bits);
    if (size == infinity) continue;
    const auto midpoint =
        static_cast<float>(sign * (size_of_bits(size) + size_of_bits(size + 1)) / 2);
    ASSERT_EQ(rounded<T>(std::nextafter(midpoint, 0.F)), bits);
    ASSERT_EQ(rounded<T>(midpoint), bits + bits % 2);
    ASSERT_EQ(rounded<T>(std::nextafter(midpoint, sign * HUGE_VALF)), bits + 1);
  }
}

TEST(GpuElement, EveryFloat16WidensExactlyAndRoundsToEven) { check_every_value<Float16>(10, 15); }
TEST(GpuElement, EveryBFloat16WidensExactlyAndRoundsToEven) { check_every_value<BFloat16>(7, 127); }

TEST(GpuDivisor, DividesExactlyUpToItsLimit) {
  constexpr Index most = (Index{1} << 31) - 1;
  test::Random random(1);
  std::vector<Index> divisors = {most};
  for (Index power = 2; power < most; power *= 2)
    divisors.insert(divisors.end(), {power - 1, power, power + 1});
  for (int count = 0; count < 2000; ++count) divisors.push_back(random.size(most));
  for (const Index by : divisors) {
    const Index last = most / by * by;
    for (const Index whole :
         {Index{0}, by - 1, by, last - 1, last, most, random.between(0, most)}) {
      auto number = static_cast<unsigned>(whole);
      ASSERT_EQ(Divisor(by).divmod(number), whole % by) << whole << " by " << by;
      ASSERT_EQ(number, whole / by) << whole << " by " << by;
    }
  }
}

TEST(GpuGrid, PiecesCoverEachPositionOnce) {
  std::multiset<Index> seen;
  const auto visit = [&](const Grid<3>& grid) {
    EXPECT_LE(grid.count(), 10U);
    for (unsigned number = 0; number < grid.count(); ++number) {
      const auto [x, y, z] = grid[number];
      seen.insert(x + 7 * (y + 2 * z));
    }
  };
  Grid<3>::cover({7, 2, 13}, 3, visit, 10);
  ASSERT_EQ(seen.size(), 7U * 2 * 13);
  for (Index number = 0; number < 7 * 2 * 13; ++number) EXPECT_EQ(seen.count(number), 1U);
}

TEST(GpuGrid, ReachesPast32Bits) {
  constexpr Index size = (Index{1} << 33) + 5;
  Index count = 0;
  Grid<2>::Sizes last{};
  Grid<2>::cover({size, 3}, 2, [&](const Grid<2>& grid) {
    count += grid.count();
    last = grid[grid.count() - 1];
  });
  EXPECT_EQ(count, 3 * size);
  EXPECT_EQ(last, (Grid<2>::Sizes{size - 1, 2}));
}

}  // namespace
}  // namespace faltung::cuda
