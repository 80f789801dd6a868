// Takes the place of kernels/select.cpp, so that any CPU can test the kernels and the plans of
// AVX-512. All but isa/avx512.hpp is the same code.
#include <gtest/gtest.h>

#include <array>

#include "faltung/faltung.hpp"
#include "kernels/select.hpp"

namespace faltung {

namespace sixteen {
extern const KernelSet kernel_set;
}

std::span<const KernelSet* const> available_kernels() {
  static constexpr std::array all{&sixteen::kernel_set};
  return all;
}

TEST(Kernels, AreTheOnesThatRun) {
  EXPECT_EQ(explain("conv in=64 out=64 size=56x56 kernel=3").isa, "sixteen");
  EXPECT_EQ(sixteen::kernel_set.kernels.f32.lanes, 16);
  EXPECT_EQ(sixteen::kernel_set.micro_kernels[0]->f32.shape.nr, 64);
}

}  // namespace faltung
