// Detects the processor's instruction sets, its caches, and the cores that this process may use.
#include "runtime/cpu.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>

#include "core/text.hpp"
#include "runtime/cgroup.hpp"
#include "runtime/system.hpp"

namespace faltung {
namespace {

// These sizes are assumed where the system does not report its caches. They are low, since blocks
// that are too small cost less than blocks that are too large.
constexpr std::size_t assumed_l1_bytes = std::size_t{32} << 10;
constexpr std::size_t assumed_l2_bytes = std::size_t{512} << 10;

std::size_t cache_or(int level, std::size_t assumed) {
  const std::size_t bytes = os::cache_bytes(level);
  return bytes != 0 ? bytes : assumed;
}

Cpu detect() {
  Cpu found;
  found.model = os::cpu_model();
  if (found.model.empty()) found.model = "unknown";
#ifdef __x86_64__
  // The compiler's built-ins also check that the operating system saves the vector registers.
  __builtin_cpu_init();
  std::array<unsigned, 4> leaf{};
  const bool f16c =
      __get_cpuid(1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]) != 0 && (leaf[2] & bit_F16C) != 0;
  found.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && f16c;
  found.avx512 = found.avx2 && __builtin_cpu_supports("avx512f") &&
                 __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                 __builtin_cpu_supports("avx512dq");
  const unsigned family = (leaf[0] >> 8 & 0xf) + (leaf[0] >> 20 & 0xff);
  const unsigned number = (leaf[0] >> 4 & 0xf) + (leaf[0] >> 12 & 0xf0);
  found.model += concat(" (family ", family, ", model ", number, ')');
  found.halves_avx512 = __builtin_cpu_is("amd") && family == 25;
  found.spare_adders = __builtin_cpu_is("amd") && family >= 25;
  found.avx512_vnni = found.avx512 && __builtin_cpu_supports("avx512vnni");
  found.avx512_bf16 = found.avx512 && __builtin_cpu_supports("avx512bf16");
  found.quick_bf16 = found.avx512_bf16 && __builtin_cpu_is("amd");
  found.avx_vnni = found.avx2 &&
                   __get_cpuid_count(7, 1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]) != 0 &&
                   (leaf[0] & 1U << 4) != 0;
#elif defined(__aarch64__)
  found.arm_dot = os::has_arm_dot();
  found.arm_bf16 = os::has_arm_bf16();
#endif
  found.l1_bytes = cache_or(1, assumed_l1_bytes);
  found.l2_bytes = cache_or(2, assumed_l2_bytes);
  found.l3_bytes = std::max(os::cache_bytes(3), found.l2_bytes);
  return found;
}

// Detection runs when the library is loaded. A child that was forked in the middle of another
// thread's detection would wait for it forever.
[[maybe_unused]] const Cpu& detected_on_load = cpu();

}  // namespace

const Cpu& cpu() {
  static const Cpu& found = *new Cpu(detect());  // Other threads may outlive the destructors.
  return found;
}

UsableCores usable_cores(const std::string& root) {
  UsableCores cores{os::online_cores(), "cores"};
  if (const int allowed = os::allowed_cores(); allowed < cores.count) {
    cores = {allowed, "affinity mask"};
  }
  if (const auto quota = cgroup_cores(root); quota && *quota < cores.count) {
    cores = {static_cast<int>(*quota), "cgroup quota"};
  }
  return cores;
}

}  // namespace faltung
