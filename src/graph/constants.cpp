// Compares constants by their contents, and counts the memory that holds them.
#include "graph/constants.hpp"

#include <cstring>
#include <map>

#include "runtime/memory.hpp"

namespace faltung::graph {
namespace {

/// Returns the number of elements by which the tensor's memory starts before its element (0, ...,
/// 0).
Index elements_before(const Tensor& tensor) {
  Index before = 0;
  for (int axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] == 0) return 0;
    before += (tensor.shape[axis] - 1) * std::max<Index>(-tensor.strides[axis], 0);
  }
  return before;
}

/// Returns the bytes from the tensor's lowest element to its highest. A stride may be negative, so
/// they need not start at `data`.
std::span<const std::byte> memory_of(const Tensor& tensor) {
  const auto* origin = static_cast<const std::byte*>(tensor.data);
  return {origin - elements_before(tensor) * size_of(tensor.type), spanned_bytes(tensor)};
}

}  // namespace

bool ByContents::operator()(const Tensor& a, const Tensor& b) const {
  if (a.type != b.type) return a.type < b.type;
  if (a.shape != b.shape) return std::ranges::lexicographical_compare(a.shape, b.shape);
  if (a.strides != b.strides) return std::ranges::lexicographical_compare(a.strides, b.strides);
  const std::span memory = memory_of(a);
  return a.data != b.data && !memory.empty() &&
         std::memcmp(memory.data(), memory_of(b).data(), memory.size()) < 0;
}

std::size_t count_constants(const Network& network) { return count_folded(network, {}); }

std::size_t count_folded(const Network& network, const Network& original) {
  std::map<const void*, std::size_t> blocks;  // A block is known by its owner.
  for (std::size_t value = 0; value < network.values.size(); ++value) {
    const Tensor* tensor = network.values[value].constant.get();
    if (tensor == nullptr || tensor->data == nullptr ||
        (value < original.values.size() && original.values[value].constant))
      continue;
    std::size_t& bytes = blocks[tensor->owner.get()];
    bytes = std::max({bytes, spanned_bytes(*tensor), mapped_size(tensor->owner)});
  }
  if (blocks.empty()) return 0;
  for (const ValueInfo& info : original.values) {
    if (info.constant) blocks.erase(info.constant->owner.get());
  }
  std::size_t total = 0;
  for (const auto& [owner, bytes] : blocks) total += bytes;
  return total;
}

}  // namespace faltung::graph
