// Lists the kernel sets that this CPU can run. Unlike the kernels, it is compiled only once.
#include "kernels/select.hpp"

#include <array>

#include "runtime/cpu.hpp"

namespace faltung {

// clang-format off
namespace avx512 { extern const KernelSet kernel_set; }
namespace avx2 { extern const KernelSet kernel_set; }
namespace neon { extern const KernelSet kernel_set; }
namespace baseline { extern const KernelSet kernel_set; }
// clang-format on

std::span<const KernelSet* const> available_kernels() {
#if defined(__x86_64__) && !defined(FALTUNG_BASELINE_ALONE)
  static constexpr std::array all{&avx512::kernel_set, &avx2::kernel_set, &baseline::kernel_set};
  return std::span(all).last(cpu().avx512 ? 3 : cpu().avx2 ? 2 : 1);
#elif defined(__aarch64__) && !defined(FALTUNG_BASELINE_ALONE)
  static constexpr std::array all{&neon::kernel_set, &baseline::kernel_set};
  return all;
#else
  static constexpr std::array all{&baseline::kernel_set};
  return all;
#endif
}

}  // namespace faltung
