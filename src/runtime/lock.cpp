// The mutexes behind the library's locks, and the handlers that hold them all across a fork().
#include "runtime/lock.hpp"

#include <pthread.h>

#include <array>

namespace faltung {
namespace {

struct alignas(64) PaddedMutex {
  std::mutex mutex;
};

/// Objects share 2^object_bits mutexes. More would collide less often, but fork() takes them all.
constexpr int object_bits = 5;

struct Mutexes {
  std::mutex shared_state;
  std::uint64_t shared_locks = 0;
  std::array<PaddedMutex, 1 << object_bits> objects;
};

Mutexes& mutexes() {
  static Mutexes& all = *new Mutexes;  // Other threads may outlive the destructors.
  return all;
}

void lock_all() {
  mutexes().shared_state.lock();
  for (PaddedMutex& each : mutexes().objects) each.mutex.lock();
}

void unlock_all() {
  for (PaddedMutex& each : mutexes().objects) each.mutex.unlock();
  mutexes().shared_state.unlock();
}

[[maybe_unused]] const int held_across_fork = pthread_atfork(lock_all, unlock_all, unlock_all);

}  // namespace

Lock lock_shared_state() {
  Lock lock(mutexes().shared_state);
  ++mutexes().shared_locks;
  return lock;
}

Lock lock_object(const void* object) {
  // Multiplying by 2^64 over the golden ratio spreads nearby addresses over the top bits.
  const std::uint64_t hash = reinterpret_cast<std::uintptr_t>(object) * 0x9e3779b97f4a7c15;
  return Lock(mutexes().objects[hash >> (64 - object_bits)].mutex);
}

std::uint64_t count_shared_locks() {
  const Lock lock(mutexes().shared_state);
  return mutexes().shared_locks;
}

}  // namespace faltung
