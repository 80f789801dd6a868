// What this machine's processor has, and how much of it this process may use.
#pragma once

#include <cstddef>
#include <string>

namespace faltung {

struct Cpu {
  /// The name includes the family and model numbers, since virtual machines blur the rest.
  std::string model;

  bool avx2 = false;    ///< AVX2, FMA and F16C are there, and the operating system enables them.
  bool avx512 = false;  ///< AVX-512 F, VL, BW and DQ are there, and enabled.
  bool halves_avx512 = false;  ///< The CPU runs 512-bit vectors as two halves, as Zen 4 does.
  bool spare_adders = false;   ///< It adds vectors beside its multiply-adds, as Zen 3 and later do.

  // These extensions form dot products within each 32-bit lane.
  bool avx512_vnni = false;
  bool avx_vnni = false;
  bool avx512_bf16 = false;
  bool quick_bf16 =
      false;  ///< That is as quick as a multiply-add, which it is not on Intel's CPUs.
  bool arm_dot = false;
  bool arm_bf16 = false;

  /// These are the sizes of the data caches, and are never 0. L1 and L2 are those of one core.
  std::size_t l1_bytes = 0;

  std::size_t l2_bytes = 0;
  std::size_t l3_bytes = 0;  ///< A CPU without an L3 has the size of its L2 here.
};

/// Returns this machine's processor, which is detected once.
const Cpu& cpu();

struct UsableCores {
  int count = 1;
  const char* limited_by = "cores";  ///< "cores", "affinity mask" or "cgroup quota".
};

/// Reads the affinity mask and the cgroup (v1 or v2) quota anew. `root` is put before the paths
/// under /proc and /sys.
UsableCores usable_cores(const std::string& root = "");

}  // namespace faltung
