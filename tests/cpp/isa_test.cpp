// Which kernels are chosen.
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <set>

#include "core/text.hpp"
#include "faltung/faltung.hpp"
#include "kernels/select.hpp"

namespace faltung {
namespace {

/// Under an emulator FALTUNG_TEST_ISAS tells, since the system describes the host's CPU.
std::optional<std::string> expected_isas() {
  const char* given = std::getenv("FALTUNG_TEST_ISAS");  // NOLINT(concurrency-mt-unsafe)
  if (given != nullptr) return given;
#ifdef __aarch64__
  return "neon,baseline";
#else
  std::ifstream file("/proc/cpuinfo");
  const std::set<std::string> words(std::istream_iterator<std::string>(file), {});
  if (words.empty()) return std::nullopt;
  const auto has = [&](auto... flags) { return (words.contains(flags) && ...); };
  if (!has("avx2", "fma", "f16c")) return "baseline";
  if (!has("avx512f", "avx512vl", "avx512bw", "avx512dq")) return "avx2,baseline";
  return "avx512,avx2,baseline";
#endif
}

TEST(Kernels, TheBestThatTheCpuCanRunAreChosen) {
  const std::optional<std::string> expected = expected_isas();
  if (!expected) GTEST_SKIP() << "the system does not list the CPU's flags: set FALTUNG_TEST_ISAS";
  EXPECT_EQ(join(info().available_isas, ","), *expected);
  const std::string_view best = split(*expected, ',').front();
  EXPECT_EQ(explain("conv in=64 out=64 size=56x56 kernel=3").isa, best);
  EXPECT_EQ(explain("matmul m=64 k=64 n=64").isa, best);
}

TEST(Kernels, OthersCannotBeForced) {
  const std::vector<std::string> available = info().available_isas;
  for (const char* isa : {"avx512", "avx2", "neon"}) {
    if (std::ranges::count(available, isa) > 0) continue;
    EXPECT_THROW(ScopedOptions({.isa = isa}), ValueError) << isa;
  }
}

TEST(Kernels, EveryMicroKernelsRecordIsOneThatTheSolversCanUse) {
  constexpr Index widest_bytes = 4 * 64;  // Winograd's check has one bit for each of 64 columns.
  for (const KernelSet* set : available_kernels()) {
    for (const DType dtype : {DType::float32, DType::float64, DType::float16, DType::bfloat16}) {
      const Types types = Types::all(dtype);
      const Index lanes = with_entry(set->kernels, dtype, [](const auto& k) { return k.lanes; });
      EXPECT_NE(shape_for(*set->micro_kernels[0], types).name, nullptr) << set->name;
      for (const MicroKernelFamily* const* family = set->micro_kernels; *family; ++family) {
        const MicroKernelShape& shape = shape_for(**family, types);
        if (shape.name == nullptr) continue;
        SCOPED_TRACE(shape.name);
        EXPECT_TRUE(shape.nr > 0 && shape.nr % lanes == 0);
        EXPECT_LE(shape.nr * size_of(types.sums), widest_bytes);
        EXPECT_TRUE(shape.mr > 0 && shape.mr <= shape.max_mr);
      }
    }
  }
}

}  // namespace
}  // namespace faltung
