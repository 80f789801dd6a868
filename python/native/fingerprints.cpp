// Tells whether tensors have changed, by reading them once and keeping no copy.
//
// Each block is hashed with NH (Black, Halevi, Krawczyk, Krovetz and Rogaway, 1999):
//
//     the sum over i of (word[2i] + key[2i]) * (word[2i + 1] + key[2i + 1])
//
// The words and their sums have 64 bits, and the products and their sum 128. The key is random, so
// two different blocks of one length, whatever they hold, have one hash with a chance of 2^-64.
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <span>
#include <vector>

#include "api/settings.hpp"
#include "bindings.hpp"
#include "faltung/errors.hpp"
#include "runtime/host_threads.hpp"
#include "runtime/parallel.hpp"
#include "threads.hpp"

namespace faltung::python {
namespace {

__extension__ using Hash = unsigned __int128;
using Pair = std::array<std::uint64_t, 2>;
using Block = std::span<const std::byte>;

/// A larger block gives a shorter fingerprint, but its key must stay in the L1 cache.
constexpr std::size_t block_bytes = 8192;
using Key = std::array<Pair, block_bytes / sizeof(Pair)>;

/// Fewer blocks would not pay for waking another thread.
constexpr Index blocks_per_thread = 32;

Key random_key() {
  std::random_device device;
  std::uniform_int_distribution<std::uint64_t> word;
  Key key;
  for (Pair& pair : key) pair = {word(device), word(device)};
  return key;
}

Hash hash_of(Block block, const Key& key) {
  const auto term = [&](std::size_t at, std::size_t bytes) {
    Pair words{};
    std::memcpy(words.data(), block.data() + at * sizeof(Pair), bytes);
    return Hash{words[0] + key[at][0]} * (words[1] + key[at][1]);
  };
  const std::size_t pairs = block.size() / sizeof(Pair);
  const std::size_t rest = block.size() % sizeof(Pair);
  Hash sum = rest > 0 ? term(pairs, rest) : 0;
#pragma GCC unroll 4
  for (std::size_t at = 0; at < pairs; ++at) sum += term(at, sizeof(Pair));
  return sum;
}

/// Returns the hashes of all blocks. Each tensor is dense, with its axes in any order.
nb::bytes fingerprint(const std::vector<nb::ndarray<nb::ro, nb::device::cpu>>& tensors) {
  static const Key key = random_key();
  std::vector<Block> blocks;
  for (const auto& tensor : tensors) {
    if (tensor.data() == nullptr) throw ValueError("the storage of a weight has been freed");
    const Block all(static_cast<const std::byte*>(tensor.data()), tensor.nbytes());
    for (std::size_t at = 0; at < all.size(); at += block_bytes)
      blocks.push_back(all.subspan(at, std::min(block_bytes, all.size() - at)));
  }
  const std::vector<Hash> hashes = without_gil([&] {
    std::vector<Hash> found(blocks.size());
    const Index tasks = std::ssize(blocks);
    const Index most = current_settings().request.resources.threads;
    const auto threads = static_cast<int>(std::clamp<Index>(tasks / blocks_per_thread, 1, most));
    parallel_for({.workspace = {}, .executor = &current_executor()}, {tasks, threads},
                 [&](Index task, const Worker&) { found[task] = hash_of(blocks[task], key); });
    return found;
  });
  return nb::bytes(hashes.data(), hashes.size() * sizeof(Hash));
}

}  // namespace

void bind_fingerprints(nb::module_& module) { module.def("fingerprint", fingerprint); }

}  // namespace faltung::python
