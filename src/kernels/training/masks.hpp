// Truths as bytes and as bits, and the random masks of dropout.
#pragma once

#include "kernels/activation.hpp"
#include "kernels/training_set.hpp"

namespace faltung::FALTUNG_ISA {

template <class T>
void read_bytes(const std::uint8_t* __restrict from, Index step, T* __restrict to, Index count) {
  if (step == 1) {
    for (Index at = 0; at < count; ++at) to[at] = from[at];
  } else {
    for (Index at = 0; at < count; ++at) to[at] = from[at * step];
  }
}

template <class T>
void write_bytes(const T* __restrict from, std::uint8_t* __restrict to, Index step, Index count) {
  if (step == 1) {
    for (Index at = 0; at < count; ++at) to[at] = static_cast<std::uint8_t>(from[at]);
  } else {
    for (Index at = 0; at < count; ++at) to[at * step] = static_cast<std::uint8_t>(from[at]);
  }
}

template <class T>
[[gnu::flatten]] void read_bits(const std::uint8_t* mask, Index first, T* to, Index count) {
  using Bits = typename Constants<T>::Bits;
  Bits own;
  FALTUNG_UNROLL for (int lane = 0; lane < lanes<T>; ++lane) own[lane] = 1U << lane;
  for_each_vector<T>(count, [&](Index at, auto part) {
    std::uint32_t word = 0;
    __builtin_memcpy(&word, mask + ((first + at) >> 3), sizeof word);
    const Bits set = own & (word >> ((first + at) & 7));
    part.store(to + at, set != 0 ? splat(T{1}) : Vector<T>{});
  });
}

template <class T>
[[gnu::flatten]] void write_bits(const T* from, std::uint8_t* mask, Index first, Index count) {
  // A byte that the run does not fill may be another thread's too.
  const auto write_part = [&](Index length) {
    if (length == 0) return;
    unsigned bits = 0;
    for (Index at = 0; at < length; ++at) bits |= (from[at] != 0 ? 1U : 0U) << at;
    __atomic_fetch_and(mask + (first >> 3), ~(((1U << length) - 1) << (first & 7)),
                       __ATOMIC_RELAXED);
    __atomic_fetch_or(mask + (first >> 3), bits << (first & 7), __ATOMIC_RELAXED);
    from += length;
    first += length;
    count -= length;
  };
  write_part(min(count, -first & 7));
  constexpr int group = 16;
  for (; count >= group; from += group, first += group, count -= group) {
    std::uint16_t bits = 0;
    FALTUNG_UNROLL for (int at = 0; at < group; at += lanes<T>) {
      bits |= lanes_reaching(AllLanes<T>().load(from + at), splat(T{1})) << at;
    }
    __builtin_memcpy(mask + (first >> 3), &bits, sizeof bits);
  }
  write_part(min(count, 8));
  write_part(count);
}

/// Encrypts a counter with Threefry-2x32-20, from "Parallel random numbers: as easy as 1, 2, 3" by
/// Salmon, Moraes, Dror and Shaw. It needs no multiplication, so it suits every instruction set.
FALTUNG_INLINE void threefry(std::uint64_t seed, Words (&x)[2]) {
  constexpr int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto low = static_cast<std::uint32_t>(seed), high = static_cast<std::uint32_t>(seed >> 32);
  const std::uint32_t keys[] = {low, high, low ^ high ^ 0x1bd11bda};
  FALTUNG_UNROLL for (std::uint32_t round = 0; round <= 20; ++round) {
    if (round % 4 == 0) {
      x[0] += keys[round / 4 % 3];
      x[1] += keys[(round / 4 + 1) % 3] + round / 4;
    }
    if (round == 20) break;
    x[0] += x[1];
    x[1] = (x[1] << rotations[round % 8] | x[1] >> (32 - rotations[round % 8])) ^ x[0];
  }
}

/// Each bit compares a random fraction with the threshold, from the highest digit down. A random
/// word holds one digit of 32 such fractions, and decides half of those that are still undecided.
/// So a whole vector of bits needs about ten vectors of random words, and a chance of 1/2 one.
[[gnu::flatten]] inline void draw_mask(std::uint64_t seed, std::uint64_t threshold,
                                       std::uint32_t* mask, Index first, Index count) {
  for (Index at = first; at < first + count; at += lanes<float>) {
    Words low, high;
    FALTUNG_UNROLL for (int lane = 0; lane < lanes<float>; ++lane) {
      low[lane] = static_cast<std::uint32_t>(at + lane);
      high[lane] = static_cast<std::uint32_t>((at + lane) >> 32 << 5);
    }
    Words below{}, undecided = ~Words{};
    for (std::uint64_t digits = threshold; digits != 0; high += 1) {
      Words words[2] = {low, high};
      threefry(seed, words);
      FALTUNG_UNROLL for (const Words& word : words) {
        const bool is_one = digits >> 63 != 0;
        below |= is_one ? undecided & ~word : Words{};
        undecided &= is_one ? word : ~word;
        digits <<= 1;
      }
      if (lanes_reaching(undecided != 0 ? splat(1.0F) : Floats{}, splat(1.0F)) == 0) break;
    }
    const Words kept = ~below;
    __builtin_memcpy(mask + at, &kept, min(lanes<float>, first + count - at) * sizeof *mask);
  }
}

}  // namespace faltung::FALTUNG_ISA
