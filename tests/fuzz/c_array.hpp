// An array of the C interface, in any layout. If it is small it has elements, in a block of just
// their extent, so that the sanitizer sees any access outside it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "choices.hpp"
#include "faltung/faltung.h"

namespace faltung::fuzz {

using Sizes = std::vector<std::int64_t>;

class CArray : public faltung_array {
 public:
  CArray(Choices& choices, std::int32_t type, const Sizes& sizes)
      : faltung_array(FALTUNG_ARRAY_INIT) {
    constexpr double most_elements = 20'000;
    dtype = choices.dare() && choices.one_in(4) ? choices.between(0, 3) : type;
    rank = std::min<int>(sizes.size(), FALTUNG_MAX_RANK);
    std::copy_n(sizes.begin(), rank, shape);
    if (faltung_set_dense_strides(this, choices.between(0, 1)) != FALTUNG_OK) return;
    const auto times = [](double count, std::int64_t size) { return count * std::max(size, 1L); };
    if (std::accumulate(shape, shape + rank, 1.0, times) > most_elements) return;
    if (rank > 0 && choices.one_in(4)) disturb_strides(choices);
    fill();
  }
  CArray(const CArray&) = delete;
  CArray& operator=(const CArray&) = delete;

  /// Gives a field any value. The array then has no elements, since it might not fit them.
  void spoil(Choices& choices) {
    data = nullptr;
    const int axis = choices.between(0, FALTUNG_MAX_RANK - 1) % std::max(rank, 1);
    switch (choices.between(0, 5)) {
      case 0: shape[axis] = choices.wild(); break;
      case 1: rank = choices.between(-1, FALTUNG_MAX_RANK + 1); break;
      case 2: dtype = choices.between(-1, 4); break;
      case 3:
        tag = choices.among<std::size_t>({0, sizeof(faltung_array), tag - 1, SIZE_MAX});
        break;
      default: strides[axis] = choices.wild(); break;
    }
  }

  /// With integers from -2 to 2, the gaps too.
  void fill() {
    std::int64_t first = 0;
    std::int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t reach = std::max<std::int64_t>(shape[axis] - 1, 0) * strides[axis];
      count += std::abs(reach);
      first -= std::min<std::int64_t>(reach, 0);
    }
    memory_.resize(count * width());
    data = memory_.data() + first * width();
    for (std::int64_t at = 0; at < count; ++at) {
      const int which = (at * 7 + at / 11) % 5;
      const double wide = which - 2;
      const auto single = static_cast<float>(wide);
      constexpr std::uint16_t halves[] = {0xc000, 0xbc00, 0, 0x3c00, 0x4000};
      constexpr std::uint16_t brains[] = {0xc000, 0xbf80, 0, 0x3f80, 0x4000};
      const void* const forms[] = {&single, &wide, &halves[which], &brains[which]};
      std::memcpy(&memory_[at * width()], forms[dtype], width());
    }
  }

  /// All that its block holds.
  std::vector<double> values() const {
    std::vector<double> all;
    for (std::size_t at = 0; data != nullptr && at < memory_.size(); at += width())
      all.push_back(read(&memory_[at]));
    return all;
  }

 private:
  int width() const { return dtype == FALTUNG_FLOAT32 ? 4 : dtype == FALTUNG_FLOAT64 ? 8 : 2; }

  void disturb_strides(Choices& choices) {
    const int axis = choices.between(0, rank - 1);
    strides[axis] *= choices.among({-1, 0, 2});
    if (choices.one_in(4)) std::swap(strides[rank - 1], strides[std::max(rank - 2, 0)]);
    if (choices.one_in(2)) std::for_each(strides, strides + rank, [](auto& step) { step *= 2; });
    const auto reach =
        std::inner_product(shape, shape + rank, strides, 0L, std::plus(),
                           [](auto size, auto step) { return size * std::abs(step); });
    if (reach > 200'000) faltung_set_dense_strides(this, 0);
  }

  double read(const std::byte* element) const {
    if (dtype == FALTUNG_FLOAT32) return *reinterpret_cast<const float*>(element);
    if (dtype == FALTUNG_FLOAT64) return *reinterpret_cast<const double*>(element);
    const int bits = *reinterpret_cast<const std::uint16_t*>(element);
    const int digits = dtype == FALTUNG_FLOAT16 ? 10 : 7;
    const int exponent = ((bits & 0x7fff) >> digits) - (dtype == FALTUNG_FLOAT16 ? 15 : 127);
    const double magnitude = std::ldexp(1 + std::ldexp(bits % (1 << digits), -digits), exponent);
    return bits >= 0x8000 ? -magnitude : magnitude;
  }

  std::vector<std::byte> memory_;
};

}  // namespace faltung::fuzz
