#include "runtime/lock.hpp"

#include <pthread.h>

namespace faltung {
namespace {

std::mutex& shared_state() {
  static std::mutex& mutex = *new std::mutex;  // Other threads may outlive the destructors.
  return mutex;
}

void lock() { shared_state().lock(); }
void unlock() { shared_state().unlock(); }

[[maybe_unused]] const int held_across_fork = pthread_atfork(lock, unlock, unlock);

}  // namespace

std::unique_lock<std::mutex> lock_shared_state() { return std::unique_lock(shared_state()); }

}  // namespace faltung
