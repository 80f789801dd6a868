// Random arrays in awkward layouts, pressed against pages that fault when touched.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "faltung/faltung.hpp"

namespace faltung::test {

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  Index between(Index low, Index high) {
    return low + static_cast<Index>(engine_() % (high - low + 1));
  }
  bool one_in(Index chances) { return between(1, chances) == 1; }
  double value() { return static_cast<double>(engine_()) / 0x1p31 - 1; }

  /// From 1 to `high`, with each order of magnitude as likely as the others.
  Index size(Index high) {
    return std::llround(std::pow(static_cast<double>(high), (value() + 1) / 2));
  }

 private:
  std::mt19937 engine_;
};

template <class Visit>
void for_each_index(const Dims& shape, const Visit& visit) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return;
  Dims index = shape;
  for (int axis = 0; axis < shape.size(); ++axis) index[axis] = 0;
  for (int axis = 0; axis >= 0;) {
    visit(index);
    for (axis = shape.size() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis)
      index[axis] = 0;
  }
}

enum class Order { rows, channels_last, columns, scrambled };

/// Where the arrays of one trial lie. An emulated GPU's memory is the host's.
struct Site {
  Location location{};
  bool aligned = false;  ///< Whether the memory of each starts at a multiple of 16 bytes.
};

/// The gaps between its elements hold NaN.
class Tensor {
 public:
  Tensor(DType dtype, const Dims& shape, Order order, Random& random, const Site& site = {}) {
    std::vector<int> axes(shape.size());  // The innermost first.
    std::iota(axes.rbegin(), axes.rend(), 0);
    if (order == Order::channels_last && axes.size() > 2) {
      std::rotate(axes.begin(), axes.end() - 2, axes.end() - 1);
    }
    if (order == Order::columns && axes.size() > 1) std::swap(axes[0], axes[1]);
    const bool scrambled = order == Order::scrambled;
    for (int at = 1; scrambled && at < shape.size(); ++at) {
      if (random.one_in(3)) std::swap(axes[at], axes[random.between(0, at)]);
    }

    Dims strides = shape;
    Index origin = 0;
    for (const int axis : axes) {
      strides[axis] = scrambled && random.one_in(4) ? 2 * span_ + random.between(0, 1) : span_;
      const Index reach = std::max<Index>(shape[axis] - 1, 0) * strides[axis];
      span_ += reach;
      if (scrambled && random.one_in(5)) {
        origin += reach;
        strides[axis] = -strides[axis];
      }
    }
    map(span_ * size_of(dtype), random.one_in(2));
    if (site.aligned) first_ -= reinterpret_cast<std::uintptr_t>(first_) % 16;
    view_ = {first_ + origin * size_of(dtype), dtype, shape, strides, site.location};
    clear();
    for_each_index(shape, [&](const Dims& index) { set(index, random.value()); });
  }

  const MutableView& view() const { return view_; }
  const Dims& shape() const { return view_.shape; }

  double operator[](const Dims& index) const { return read(view_.data, offset(index)); }

  /// A 16-bit type takes the value cut short, and needs it to be at least 2^-14 in size.
  void set(const Dims& index, double value) const {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    auto* halves = static_cast<std::uint16_t*>(view_.data);
    if (view_.dtype == DType::float32) {
      static_cast<float*>(view_.data)[offset(index)] = static_cast<float>(value);
    } else if (view_.dtype == DType::float64) {
      static_cast<double*>(view_.data)[offset(index)] = value;
    } else if (view_.dtype != DType::bfloat16 && view_.dtype != DType::float16) {
      const auto whole = static_cast<std::int64_t>(value);
      std::memcpy(element(index), &whole, size_of(view_.dtype));
    } else if (view_.dtype == DType::bfloat16) {
      halves[offset(index)] = bits >> 16;
    } else {
      halves[offset(index)] = std::abs(value) < 0x1p-14
                                  ? 0
                                  : (bits >> 16 & 0x8000) | ((bits >> 13 & 0x3ffff) - (112 << 10));
    }
  }

  /// All bits set is a NaN of every type.
  void clear() const { std::memset(first_, 0xff, span_ * size_of(view_.dtype)); }

  /// Does what clear() does to the elements alone, and returns whether the gaps are still clear.
  bool clear_elements() const {
    const Index size = size_of(view_.dtype);
    for_each_index(shape(), [&](const Dims& index) { std::memset(element(index), 0xff, size); });
    return std::count(first_, first_ + span_ * size, std::byte{0xff}) == span_ * size;
  }

  /// In the order of the indices.
  std::vector<double> values() const {
    std::vector<double> all;
    for_each_index(shape(), [&](const Dims& index) { all.push_back((*this)[index]); });
    return all;
  }

  /// How many numbers its memory holds, the gaps included.
  Index count_numbers() const {
    Index count = 0;
    for (Index at = 0; at < span_; ++at) count += std::isnan(read(first_, at)) ? 0 : 1;
    return count;
  }

 private:
  double read(const void* data, Index at) const {
    if (view_.dtype == DType::float32) return static_cast<const float*>(data)[at];
    if (view_.dtype == DType::float64) return static_cast<const double*>(data)[at];
    if (view_.dtype == DType::uint8) return static_cast<const std::uint8_t*>(data)[at];
    if (view_.dtype == DType::int8) return static_cast<const std::int8_t*>(data)[at];
    if (view_.dtype == DType::int16) return static_cast<const std::int16_t*>(data)[at];
    if (view_.dtype == DType::int32) return static_cast<const std::int32_t*>(data)[at];
    const std::uint32_t bits = static_cast<const std::uint16_t*>(data)[at];
    if (view_.dtype == DType::bfloat16) return std::bit_cast<float>(bits << 16);
    if ((bits & 0x7c00) == 0x7c00) return std::numeric_limits<double>::quiet_NaN();
    return std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112;
  }

  void* element(const Dims& index) const {
    return static_cast<std::byte*>(view_.data) + offset(index) * size_of(view_.dtype);
  }

  Index offset(const Dims& index) const {
    return std::inner_product(index.begin(), index.end(), view_.strides.begin(), Index{0});
  }

  void map(Index bytes, bool against_the_end) {
    const Index page = sysconf(_SC_PAGESIZE);
    const Index usable = (bytes + page - 1) / page * page;
    const Index all = usable + 2 * page;
    void* pages = mmap(nullptr, all, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    mapping_.reset(pages, [all](void* start) { munmap(start, all); });
    first_ = static_cast<std::byte*>(pages) + page;
    if (mprotect(first_, usable, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    if (against_the_end) first_ += usable - bytes;
  }

  std::shared_ptr<void> mapping_;
  std::byte* first_ = nullptr;
  Index span_ = 1;
  MutableView view_;
};

}  // namespace faltung::test
