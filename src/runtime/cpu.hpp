// What this machine's processor has, and how much of it this process may use.
#pragma once

#include <cstddef>
#include <string>

namespace faltung {

struct Cpu {
  std::string model;    ///< With its family and number, since virtual machines blur the name.
  bool avx2 = false;    ///< With FMA and F16C, and enabled by the operating system.
  bool avx512 = false;  ///< F, VL, BW and DQ, likewise.
  bool halves_avx512 = false;  ///< Whether it runs those vectors as two halves, as Zen 4 does.
  std::size_t l1_bytes = 0;    ///< Data caches: the first two of one core. Never 0.
  std::size_t l2_bytes = 0;
  std::size_t l3_bytes = 0;  ///< The last level, which is the second if there is no third.
};

/// Detected once.
const Cpu& cpu();

struct UsableCores {
  int count = 1;
  const char* limited_by = "cores";  ///< "cores", "affinity mask" or "cgroup quota".
};

/// Reads the affinity mask and the cgroup (v1 or v2) quota anew. `root` is put before the paths
/// under /proc and /sys.
UsableCores usable_cores(const std::string& root = "");

}  // namespace faltung
