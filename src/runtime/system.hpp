// The calls that differ between Linux and macOS.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include <pthread.h>
#include <sched.h>

namespace faltung::os {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Maps fresh pages, or returns null. A block of at least half a huge page is aligned to one, and
/// is backed by huge pages if the system allows it.
void* map_huge(std::size_t bytes);
void unmap(void* first, std::size_t bytes);

/// Lets the system take the whole pages in this range if it runs short. Their contents are lost.
void free_lazily(void* first, std::size_t bytes);

/// Asks malloc to return its free pages to the system, where it does not do so by itself.
void trim_heap();

std::size_t physical_memory();

/// Returns the user's home from the system's list of users, or "/" if the user is not on it.
std::string home_folder();

/// The folder for programs' caches, relative to the user's home.
#ifdef __APPLE__
inline constexpr const char* cache_folder = "Library/Caches";
#else
inline constexpr const char* cache_folder = ".cache";
#endif

/// Returns the name of the CPU's model, or an empty string if the system does not tell.
std::string cpu_model();

/// Returns the size of the L1, L2 or L3 data cache, or 0 if the system does not tell.
std::size_t cache_bytes(int level);

/// These return whether an Arm CPU has the instructions SDOT and BFDOT.
bool has_arm_dot();
bool has_arm_bf16();

int online_cores();

/// Returns the number of cores in this thread's affinity mask.
int allowed_cores();

/// Starts a detached thread that leaves signals to the program's own threads. Returns false on
/// failure.
bool start_thread(std::function<void()> body);

/// Keeps a thread off the core of the one that wakes it. Linux often queues it there although
/// other cores are idle, above all in a virtual machine, and takes milliseconds to move it.
class WakeAffinity {
 public:
  /// The waker calls this while `sleeper` sleeps, to take its own core out of the sleeper's mask.
  void begin(pthread_t sleeper);

  /// The sleeper calls this once it runs, to get its mask back.
  void end();

#ifdef __linux__
 private:
  cpu_set_t mask_{};
  bool active_ = false;
#endif
};

}  // namespace faltung::os
