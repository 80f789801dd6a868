#include "failing_allocator.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <limits>
#include <new>

namespace faltung::test {
namespace {

constexpr long never = std::numeric_limits<long>::max();

std::atomic<long> still_granted = never;
std::atomic<bool> lasting = false;
std::atomic<std::size_t> mapped = 0;

bool refuses() {
  const long left = still_granted--;
  return left == 0 || (left < 0 && lasting);
}

std::size_t whole_pages(std::size_t bytes) { return bytes + -bytes % getpagesize(); }

}  // namespace

void begin_failure(Failure failure) {
  lasting = failure.lasting;
  still_granted = failure.request;
}

bool end_failure() { return still_granted.exchange(never) < 0; }

void begin_counting() { still_granted = never; }
long end_counting() { return never - still_granted; }

std::size_t mapped_bytes() { return mapped; }

}  // namespace faltung::test

using namespace faltung::test;

// NOLINTBEGIN(bugprone-reserved-identifier): the names are those of the linker's --wrap.
extern "C" {
decltype(malloc) __real_malloc;
decltype(aligned_alloc) __real_aligned_alloc;
decltype(mmap) __real_mmap;
decltype(munmap) __real_munmap;

void* __wrap_malloc(std::size_t bytes) { return refuses() ? nullptr : __real_malloc(bytes); }

void* __wrap_aligned_alloc(std::size_t alignment, std::size_t bytes) {
  return refuses() ? nullptr : __real_aligned_alloc(alignment, bytes);
}

void* __wrap_mmap(void* at, std::size_t bytes, int access, int flags, int file, off_t offset) {
  void* pages = refuses() ? MAP_FAILED : __real_mmap(at, bytes, access, flags, file, offset);
  if (pages != MAP_FAILED) mapped += whole_pages(bytes);
  return pages;
}

int __wrap_munmap(void* pages, std::size_t bytes) {
  mapped -= whole_pages(bytes);
  return __real_munmap(pages, bytes);
}
}

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return __wrap_malloc(bytes);
}

void* operator new(std::size_t bytes, std::align_val_t to, const std::nothrow_t& /*tag*/) noexcept {
  return __wrap_aligned_alloc(static_cast<std::size_t>(to), bytes);
}
// NOLINTEND(bugprone-reserved-identifier)

void* operator new(std::size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}

void* operator new(std::size_t bytes, std::align_val_t to) {
  if (void* block = operator new(bytes + -bytes % static_cast<std::size_t>(to), to, std::nothrow))
    return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*to*/) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/, std::align_val_t /*to*/) noexcept {
  std::free(block);
}
