// The calls that differ between Linux and macOS.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include <pthread.h>
#include <sched.h>

namespace faltung::os {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Fresh pages. From half a huge page on, they start on one, and are backed by huge pages if the
/// system allows it. Null on failure.
void* map_huge(std::size_t bytes);
void unmap(void* first, std::size_t bytes);

/// Lets the system take the whole pages in this range if it runs short. Their contents are lost.
void free_lazily(void* first, std::size_t bytes);

/// Asks malloc to return its free pages to the system, where it does not do so by itself.
void trim_heap();

std::size_t physical_memory();

/// From the system's list of users; "/" if this one is not on it.
std::string home_folder();

/// Where programs keep what they can make again, relative to the user's home.
#ifdef __APPLE__
inline constexpr const char* cache_folder = "Library/Caches";
#else
inline constexpr const char* cache_folder = ".cache";
#endif

/// Empty if the system does not tell.
std::string cpu_model();

/// The data cache at level 1, 2 or 3, or 0 if the system does not tell.
std::size_t cache_bytes(int level);

int online_cores();

/// The cores in this thread's affinity mask.
int allowed_cores();

/// Starts a detached thread that leaves signals to the program's own. False on failure.
bool start_thread(std::function<void()> body);

/// Keeps a thread off the core of the one that wakes it. Linux often queues it there although
/// other cores are idle, above all in a virtual machine, and takes milliseconds to move it.
class Detour {
 public:
  /// Called by the waker, while `sleeper` sleeps.
  void begin(pthread_t sleeper);

  /// Called by the sleeper once it runs.
  void end();

#ifdef __linux__
 private:
  cpu_set_t mask_{};
  bool active_ = false;
#endif
};

}  // namespace faltung::os
