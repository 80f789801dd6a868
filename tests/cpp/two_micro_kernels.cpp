// Takes the place of kernels/select.cpp, and adds row_kernel.cpp to the baseline's micro-kernels.
// The tests of results then show that the solvers take all they know of one from its record.
#include <gtest/gtest.h>

#include <array>

#include "faltung/faltung.hpp"
#include "kernels/select.hpp"

namespace faltung {

namespace baseline {
extern const KernelSet kernel_set;
extern const MicroKernelFamily row_kernel;
}  // namespace baseline

std::span<const KernelSet* const> available_kernels() {
  static const std::array<const MicroKernelFamily*, 3> families = {
      baseline::kernel_set.micro_kernels[0], &baseline::row_kernel};
  static const KernelSet set = {"two", baseline::kernel_set.kernels, families.data(),
                                baseline::kernel_set.operators, baseline::kernel_set.cells};
  static const std::array all{&set};
  return all;
}

TEST(Kernels, TheCheaperOneWinsForTheTypesThatItHas) {
  const auto chunks_of = [](const std::string& type) {
    return explain("matmul m=300 k=960 n=300 " + type).details;
  };
  EXPECT_NE(chunks_of("f32").find(" 96 terms at a time"), std::string::npos) << chunks_of("f32");
  EXPECT_EQ(chunks_of("bf16").find(" 96 terms at a time"), std::string::npos);
}

}  // namespace faltung
