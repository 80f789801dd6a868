// The system calls for memory, threads and the CPU's description, on Linux and on macOS.
#include "runtime/system.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <exception>
#include <fstream>
#include <limits>
#include <thread>
#include <utility>

#include <pwd.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif
#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace faltung::os {

void* map_huge(std::size_t bytes) {
  bytes += -bytes % static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  // Smaller blocks leave no gaps, so that the system merges their mappings, whose number it limits.
  const std::size_t spare = bytes < huge_page_bytes / 2 ? 0 : huge_page_bytes;
  void* mapping =
      mmap(nullptr, bytes + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (spare == 0) return mapping;
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(mapping) % huge_page_bytes;
  std::byte* first = static_cast<std::byte*>(mapping) + head;
  if (head != 0) munmap(mapping, head);
  munmap(first + bytes, huge_page_bytes - head);
#ifdef MADV_HUGEPAGE
  madvise(first, bytes, MADV_HUGEPAGE);
#endif
  return first;
}

void unmap(void* first, std::size_t bytes) { munmap(first, bytes); }

void free_lazily(void* first, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(first) % page;
  if (bytes < head + page) return;
  madvise(static_cast<std::byte*>(first) + head, (bytes - head) / page * page, MADV_FREE);
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

std::size_t physical_memory() {
  const long pages = sysconf(_SC_PHYS_PAGES);
  if (pages <= 0) return std::numeric_limits<std::ptrdiff_t>::max();
  return static_cast<std::size_t>(pages) * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::string home_folder() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "/";
}

int online_cores() { return static_cast<int>(std::max(1L, sysconf(_SC_NPROCESSORS_ONLN))); }

bool start_thread(std::function<void()> body) {
  // The new thread inherits this one's signal mask. Faults stay unblocked, so that a crash handler
  // still sees them.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  bool started = true;
  try {
    std::thread(std::move(body)).detach();
  } catch (const std::exception&) {
    started = false;
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return started;
}

#ifdef __APPLE__

namespace {

std::size_t sysctl_number(const char* name) {
  std::size_t value = 0;  // The CPU is little-endian, so a 32-bit answer fits too.
  std::size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

std::string cpu_model() {
  std::array<char, 256> name{};
  std::size_t size = name.size() - 1;
  sysctlbyname("machdep.cpu.brand_string", name.data(), &size, nullptr, 0);
  return name.data();
}

std::size_t cache_bytes(int level) {
  // Apple's own processors describe their fast cores, which share an L2, under perflevel0.
  if (const std::size_t sharers = sysctl_number("hw.perflevel0.cpusperl2"); sharers != 0) {
    if (level == 1) return sysctl_number("hw.perflevel0.l1dcachesize");
    return sysctl_number("hw.perflevel0.l2cachesize") / (level == 2 ? sharers : 1);
  }
  constexpr std::array names{"hw.l1dcachesize", "hw.l2cachesize", "hw.l3cachesize"};
  return sysctl_number(names[level - 1]);
}

bool has_arm_dot() { return sysctl_number("hw.optional.arm.FEAT_DotProd") != 0; }
bool has_arm_bf16() { return sysctl_number("hw.optional.arm.FEAT_BF16") != 0; }

int allowed_cores() { return online_cores(); }

void WakeAffinity::begin(pthread_t /*sleeper*/) {}
void WakeAffinity::end() {}

#else

namespace {

std::size_t sysfs_cache_bytes(int level) {
  for (int index = 0;; ++index) {
    const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    int its_level = 0;
    if (!(std::ifstream(folder + "/level") >> its_level)) return 0;
    if (its_level != level) continue;
    std::string type;
    std::size_t kibibytes = 0;
    std::ifstream(folder + "/type") >> type;
    std::ifstream(folder + "/size") >> kibibytes;
    if (type != "Instruction") return kibibytes << 10;
  }
}

}  // namespace

std::string cpu_model() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "";
}

std::size_t cache_bytes(int level) {
  std::size_t bytes = sysfs_cache_bytes(level);
#ifdef _SC_LEVEL1_DCACHE_SIZE
  constexpr std::array names{_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE};
  if (bytes == 0) bytes = static_cast<std::size_t>(std::max(0L, sysconf(names[level - 1])));
#endif
  return bytes;
}

// The bits are HWCAP_ASIMDDP and HWCAP2_BF16, which older headers lack.
bool has_arm_dot() { return (getauxval(AT_HWCAP) & 1UL << 20) != 0; }
bool has_arm_bf16() { return (getauxval(AT_HWCAP2) & 1UL << 14) != 0; }

int allowed_cores() {
  std::array<cpu_set_t, 8> mask{};  // The kernel refuses a mask that is shorter than its own.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return online_cores();
  return CPU_COUNT_S(sizeof mask, mask.data());
}

void WakeAffinity::begin(pthread_t sleeper) {
  const int here = sched_getcpu();
  if (here < 0 || pthread_getaffinity_np(sleeper, sizeof mask_, &mask_) != 0) return;
  cpu_set_t elsewhere = mask_;
  CPU_CLR(here, &elsewhere);
  active_ = CPU_COUNT(&elsewhere) > 0 &&
            pthread_setaffinity_np(sleeper, sizeof elsewhere, &elsewhere) == 0;
}

void WakeAffinity::end() {
  if (std::exchange(active_, false)) sched_setaffinity(0, sizeof mask_, &mask_);
}

#endif

}  // namespace faltung::os
