// Vectors of the instruction set that this translation unit is compiled for.
//
// Everything in the kernels lives in the namespace FALTUNG_ISA, and they call no inline function
// from outside it, not even std::min: the linker keeps one copy of such a function, and might keep
// the one that this CPU cannot run.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "kernels/kernel_set.hpp"

#if defined(FALTUNG_AVX512)
#include "kernels/isa/avx512.hpp"
#elif defined(FALTUNG_AVX2)
#include "kernels/isa/avx2.hpp"
#else
#include "kernels/isa/portable.hpp"
#endif

/// Loops over an array of vectors are unrolled, and the functions that hold them are inlined, so
/// that the array stays in registers.
#ifndef FALTUNG_UNROLL
#define FALTUNG_UNROLL _Pragma("GCC unroll 32")
#endif
#define FALTUNG_NO_UNROLL _Pragma("GCC unroll 1")
#define FALTUNG_INLINE [[gnu::always_inline]] inline

namespace faltung::FALTUNG_ISA {

/// The size of a cache line, in bytes.
inline constexpr int cache_line = 64;

template <class T>
using Vector = std::conditional_t<std::is_same_v<T, float>, Floats, Doubles>;

template <class T>
inline constexpr int lanes = vector_bytes / sizeof(T);

constexpr Index min(Index a, Index b) { return a < b ? a : b; }

/// Broadcasts a value to all lanes.
template <class T>
FALTUNG_INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};
}

template <class V>
FALTUNG_INLINE auto is_nan(V x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

/// Keeps a loaded vector in a register. If it is used several times, GCC would rather load it again
/// for each use.
template <class V>
FALTUNG_INLINE V in_register(V x) {
#if defined(__x86_64__) && !defined(FALTUNG_SIXTEEN)
  asm("" : "+v"(x));
#endif
  return x;
}

/// Forms fma(a, b, sum) in the register that holds the sum, and in the order of the source.
/// Left to itself, GCC moves the sums of an unrolled loop from register to register, and spills.
template <class V>
FALTUNG_INLINE V add_product(V sum, V a, V b) {
#if defined(FALTUNG_AVX2) || defined(FALTUNG_AVX512)
  if constexpr (sizeof a[0] == sizeof(float)) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else {
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
  return sum;
#else
  return fma(a, b, sum);
#endif
}

/// Reads and writes whole vectors, with the interface of FirstLanes. A kernel's parameter `part` is
/// one of the two, so that one body serves both the whole vectors of a run and its tail.
template <class T>
struct AllLanes {
  FALTUNG_INLINE Vector<T> load(const T* from) const {
    Vector<T> x;
    __builtin_memcpy(&x, from, sizeof x);
    return x;
  }

  FALTUNG_INLINE void store(T* to, Vector<T> x) const {
    using Unaligned [[gnu::vector_size(vector_bytes), gnu::aligned(sizeof(T))]] = T;
    *reinterpret_cast<Unaligned*>(to) = x;
  }

  FALTUNG_INLINE Halves load_halves(const void* from) const {
    Halves x;
    __builtin_memcpy(&x, from, sizeof x);
    return x;
  }

  FALTUNG_INLINE void store_halves(void* to, Halves x) const { __builtin_memcpy(to, &x, sizeof x); }
};

/// Calls step(position, AllLanes or FirstLanes) for each vector of a run of `count` elements.
template <class T, class Step>
FALTUNG_INLINE void for_each_vector(Index count, const Step& step) {
  Index at = 0;
  for (; at + lanes<T> <= count; at += lanes<T>) step(at, AllLanes<T>{});
  if (at < count) step(at, FirstLanes<T>(static_cast<int>(count - at)));
}

/// Lane i of the result is lane Pick(i, lanes) of `a` followed by `b`.
template <auto Pick, class V>
FALTUNG_INLINE V shuffle(V a, V b) {
  constexpr int count = sizeof a / sizeof a[0];
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return __builtin_shufflevector(a, b, Pick(Lane, count)...);
  }
  (std::make_integer_sequence<int, count>{});
}

/// A pattern for shuffle(). It cuts both vectors into blocks of `Block` lanes, and interleaves the
/// even blocks of a with those of b.
template <int Block>
constexpr int even_blocks(int lane, int count) {
  return (lane & Block) == 0 ? lane : count + lane - Block;
}

/// A pattern for shuffle() that interleaves the odd blocks of a with those of b.
template <int Block>
constexpr int odd_blocks(int lane, int count) {
  return even_blocks<Block>(lane, count) + Block;
}

}  // namespace faltung::FALTUNG_ISA
