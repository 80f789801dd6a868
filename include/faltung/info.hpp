// What the library found on this machine.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "faltung/array.hpp"

namespace faltung {

struct Info {
  std::string version;
  std::string cpu;  ///< The name of the CPU's model.
  std::string isa;  ///< The instruction set that this thread's calls use.

  /// The instruction sets that this CPU can run, the best first.
  std::vector<std::string> available_isas;

  std::size_t l1_bytes = 0;  ///< These are data caches. L1 and L2 are those of one core.
  std::size_t l2_bytes = 0;
  std::size_t l3_bytes = 0;
  int cores = 1;  ///< So many cores are usable, given the affinity mask and any cgroup quota.
  int machine_cores = 1;
  std::string cores_source;  ///< The limit on `cores`: "cores", "affinity mask" or "cgroup quota".
  int threads = 1;           ///< This thread's calls use at most so many threads.
  std::string threads_source;    ///< The setting that decided `threads`, such as "OMP_NUM_THREADS".
  std::size_t pooled_bytes = 0;  ///< So much memory of freed results is kept for reuse.
  std::size_t pool_limit = 0;    ///< At most so many bytes may be kept for reuse.
  std::size_t prepared_bytes = 0;  ///< The size of all layers' weights and their packed forms.
  std::string tuning_file;  ///< The path of the file of tuning results, which need not exist.
};

Info info();

/// Runs nothing but multiply-adds for about `seconds`, with this thread's options, and returns
/// their rate in GFLOP/s: the bound on any method that does all of the arithmetic.
double measure_peak(DType dtype = DType::float32, double seconds = 0.05);

/// Copies arrays that no cache holds for about `seconds`, on this thread's number of threads, and
/// returns the bytes read and written in GB/s.
double measure_bandwidth(double seconds = 0.1);

/// Returns the memory that is kept for reuse to the system.
void release_memory();

}  // namespace faltung
