// How a window moves over the spatial axes.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "faltung/array.hpp"

namespace faltung {

/// One number for every spatial axis (`2`), or one for each (`{1, 2, 2}`).
struct PerAxis {
  Dims values;

  PerAxis(Index all) : values{all} {}
  PerAxis(std::initializer_list<Index> each) : values(each) {}
  explicit PerAxis(const Dims& each) : values(each) {}

  Index operator[](int axis) const { return values[values.size() == 1 ? 0 : axis]; }
};

/// The padding of the spatial axes, written as `3`, `{1, 2}`, `Padding::sides({2}, {0})` or
/// `Padding::same()`.
struct Padding {
  PerAxis low = 0;
  PerAxis high = 0;
  bool keep_size = false;

  Padding() = default;
  Padding(Index all) : low(all), high(all) {}
  Padding(std::initializer_list<Index> each) : low(each), high(each) {}

  /// Pads by different amounts before and after the data.
  static Padding sides(const PerAxis& before, const PerAxis& after) {
    Padding padding;
    padding.low = before;
    padding.high = after;
    return padding;
  }

  /// Pads so that the output has the input's size. If the total is odd, the end gets one more. It
  /// needs a stride of 1.
  static Padding same() {
    Padding padding;
    padding.keep_size = true;
    return padding;
  }
};

/// The ways to fill the padding, as in torch.nn.Conv2d.
enum class PaddingMode : std::uint8_t { zeros, reflect, replicate, circular };

std::string_view name_of(PaddingMode mode);

}  // namespace faltung
