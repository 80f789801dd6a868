// What the library found on this machine.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "faltung/array.hpp"

namespace faltung {

struct Info {
  std::string version;
  std::string cpu;                          ///< The model's name.
  std::string isa;                          ///< The kernels that this thread's calls use.
  std::vector<std::string> available_isas;  ///< Those that this CPU can run, the best first.
  std::size_t l1_bytes = 0;                 ///< Data caches; the first two of one core.
  std::size_t l2_bytes = 0;
  std::size_t l3_bytes = 0;
  int cores = 1;  ///< Usable ones, after the affinity mask and any cgroup quota.
  int machine_cores = 1;
  std::string cores_source;        ///< "cores", "affinity mask" or "cgroup quota".
  int threads = 1;                 ///< The most that this thread's calls use.
  std::string threads_source;      ///< What decided that, such as "OMP_NUM_THREADS".
  std::size_t pooled_bytes = 0;    ///< Memory of freed results that is kept for reuse,
  std::size_t pool_limit = 0;      ///< and its bound.
  std::size_t prepared_bytes = 0;  ///< What all layers hold: their weights and the packed forms.
  std::string tuning_file;         ///< It need not exist.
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
