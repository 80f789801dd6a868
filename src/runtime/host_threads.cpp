// Chooses the threads that a call runs on: the caller's executor, the host's OpenMP team, or the
// pool.
#include "runtime/host_threads.hpp"

#include <pthread.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>

#include "runtime/thread_pool.hpp"

namespace faltung {
namespace {

std::atomic<decltype(OpenMP::parallel)> parallel = nullptr;
std::atomic<decltype(OpenMP::thread_number)> thread_number = nullptr;
std::atomic<bool> forked = false;
thread_local int team_size = 0;
thread_local const ScopedLoan* loan = nullptr;

[[maybe_unused]] const int noted_at_fork = pthread_atfork(nullptr, nullptr, [] { forked = true; });

/// Returns whether this process was forked without an exec, even if the library was loaded after
/// the fork. If the system does not tell, it returns true, since the library's own pool is always
/// safe.
bool is_forked() {
#ifdef __APPLE__
  std::array name = {CTL_KERN, KERN_PROC, KERN_PROC_PID, getpid()};
  kinfo_proc process{};
  std::size_t size = sizeof process;
  return sysctl(name.data(), name.size(), &process, &size, nullptr, 0) != 0 ||
         (process.kp_proc.p_flag & P_EXEC) == 0;
#else
  // The flags are the seventh field after the program's name, which may hold any character.
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field) fields >> skipped;
  constexpr unsigned forked_without_exec = 0x40;  // Linux calls it PF_FORKNOEXEC.
  unsigned flags = 0;
  return !(fields >> flags) || (flags & forked_without_exec) != 0;
#endif
}

class OpenMpTeam final : public Executor {
 public:
  void run(int workers, FunctionRef<void(int)> body) override {
    struct Job {
      int workers;
      FunctionRef<void(int)> body;
    } job = {workers, body};
    // The whole team is always started, since GCC's runtime ends the threads that a smaller one
    // leaves out.
    parallel.load()(
        [](void* data) {
          const Job& given = *static_cast<Job*>(data);
          if (const int number = thread_number.load()(); number < given.workers) given.body(number);
        },
        &job, std::max(workers, team_size), 0);
  }
};

}  // namespace

void adopt_openmp(const OpenMP& runtime) {
  if (is_forked()) return;
  thread_number = runtime.thread_number;
  parallel = runtime.parallel;
}

int set_host_threads(int threads) {
  return std::exchange(team_size, std::clamp(threads, 0, max_threads));
}

int host_threads() { return team_size; }

ScopedLoan::ScopedLoan(Executor* threads, std::span<std::byte> scratch)
    : executor(threads), workspace(scratch), outer_(std::exchange(loan, this)) {}

ScopedLoan::~ScopedLoan() { loan = outer_; }

std::span<std::byte> lent_workspace() {
  return loan != nullptr ? loan->workspace : std::span<std::byte>();
}

Executor& current_executor() {
  if (loan != nullptr && loan->executor != nullptr) return *loan->executor;
  if (team_size == 0 || forked || parallel == nullptr) return thread_pool();
  // The team is never destroyed, since calls may outlast main().
  static OpenMpTeam& team = *new OpenMpTeam;
  return team;
}

}  // namespace faltung
