// The output stage of integer sums, and the conversions between bytes and real numbers.
// core/quantization.hpp gives the formulas.
#pragma once

#include "kernels/activation.hpp"
#include "kernels/cells/instructions.hpp"

namespace faltung::FALTUNG_ISA {

FALTUNG_INLINE Floats to_floats(Words x) { return __builtin_convertvector(as<Ints>(x), Floats); }

/// Applies a Rounding. The bounds are integers, so they may as well apply before the rounding.
class Rounder {
 public:
  explicit Rounder(const Rounding& how)
      : low_(splat(static_cast<float>(how.low - how.zero))),
        high_(splat(static_cast<float>(how.high - how.zero))),
        offset_(Shorts{} + static_cast<std::int16_t>(how.zero - how.low)),
        lowest_(Bytes{} + static_cast<std::uint8_t>(how.low)) {}

  /// Returns the result less its zero point.
  FALTUNG_INLINE Floats centred(Floats x) const {
    return at_most(x > low_ ? x : low_, high_) + shifter - shifter;
  }

  /// Stores the first `count` results.
  template <int Width>
  FALTUNG_INLINE void store(void* to, const Floats (&x)[Width], int count) const {
    const auto at = [&](int v) { return at_most(x[v % Width], high_); };
    store_first<Width>(to, to_bytes(at(0), at(1), at(2), at(3), offset_) + lowest_, count);
  }

 private:
  Floats low_;
  Floats high_;
  Shorts offset_;
  Bytes lowest_;
};

/// A byte in the lowest bits of `shifter` adds its value to that, which spares a conversion.
class Dequantizer {
 public:
  Dequantizer(float scale, int zero, bool is_signed)
      : scale_(splat(scale)),
        pattern_(Words{} + (as<Cell>(shifter) | (is_signed ? 0x80 : 0))),
        zero_(splat(shifter + static_cast<float>(zero + (is_signed ? 0x80 : 0)))) {}

  FALTUNG_INLINE Floats operator()(QuarterBytes x) const {
    return (as<Floats>(to_words(x) ^ pattern_) - zero_) * scale_;
  }

 private:
  Floats scale_;
  Words pattern_;
  Floats zero_;
};

/// The stage for `Width` vectors of columns. Only the last vector may have fewer lanes.
template <int Width>
class StageColumns {
 public:
  FALTUNG_INLINE StageColumns(const IntegerStage& stage, Index column, int count)
      : s_(stage),
        column_(column),
        count_(count),
        last_count_(count - (Width - 1) * cell_lanes),
        last_(last_count_),
        own_(stage.quantization->rounding),
        total_(stage.quantization->sum_rounding),
        other_(stage.quantization->residual_scale, stage.quantization->residual_zero,
               stage.type == DType::int8),
        own_scale_(stage.quantization->own_scale) {
    FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
      const auto coefficient = [&](const void* values) {
        if (values == nullptr) return Words{};
        if (s_.step == 0) return Words{} + load_as<Cell>(values);
        return load(static_cast<const Cell*>(values) + column, v);
      };
      start[v] = coefficient(s_.bias);
      if (s_.weight_sums != nullptr)
        start[v] -= load(s_.weight_sums + column, v) * static_cast<Cell>(s_.zero);
      scale_[v] = as<Floats>(coefficient(s_.scale));
      shift_[v] = as<Floats>(coefficient(s_.shift));
    }
  }

  Words start[Width];  ///< A sum is complete once this is added to it.

  bool adds() const { return s_.residual.data != nullptr; }

  /// Asks for the memory that a row of bytes will need.
  FALTUNG_INLINE void prefetch(Index row) const {
    if (adds()) __builtin_prefetch(residual_at(row, 1));
  }

  /// Rounds a row of complete sums to bytes.
  template <bool Adds, bool Shifts = false>
  FALTUNG_INLINE void round(Index row, const Words (&sums)[Width]) const {
    Floats x[Width];
    FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
      x[v] = real(sums[v], v, Shifts);
      if constexpr (Adds) {
        const std::byte* const from = residual_at(row, 1) + v * cell_lanes;
        const auto bytes =
            v < Width - 1 ? load_as<QuarterBytes>(from) : load_first(from, last_count_);
        x[v] = own_.centred(x[v]) * own_scale_ + other_(bytes);
      }
    }
    (Adds ? total_ : own_).store(output_at(row, 1), x, count_);
  }

  /// Finishes the sums that lie in memory.
  FALTUNG_INLINE void finish() const {
    if (s_.type == DType::int32) {
      const Ints low = Ints{} + (s_.activation.kind == Activation::relu ? 0 : INT32_MIN);
      for_each_row([&](Index row, const Words(&sums)[Width]) {
        FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
          const auto x = as<Ints>(sums[v] + (adds() ? load(residual_at(row, 4), v) : Words{}));
          store(output_at(row, 4), v, as<Floats>(x > low ? x : low));
        }
      });
    } else if (s_.type == DType::float32) {
      const Floats low = splat(is_rectifier(s_.activation) ? 0 : -__builtin_inff());
      const Floats high = splat(s_.activation.kind == Activation::relu6 ? 6 : __builtin_inff());
      for_each_row([&](Index row, const Words(&sums)[Width]) {
        FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
          Floats x = real(sums[v], v, s_.shift != nullptr);
          if (adds()) x += as<Floats>(load(residual_at(row, 4), v));
          store(output_at(row, 4), v, at_most(at_least(x, low), high));
        }
      });
    } else if (adds()) {
      for_each_row([&](Index row, const Words(&sums)[Width]) { round<true, true>(row, sums); });
    } else {
      for_each_row([&](Index row, const Words(&sums)[Width]) { round<false, true>(row, sums); });
    }
  }

 private:
  const std::byte* residual_at(Index row, Index size) const {
    return s_.residual.data + row * s_.residual.stride + column_ * size;
  }
  std::byte* output_at(Index row, Index size) const {
    return s_.to.data + row * s_.to.stride + column_ * size;
  }

  template <class Body>
  FALTUNG_INLINE void for_each_row(const Body& body) const {
    for (Index row = 0; row < s_.rows; ++row) {
      Words sums[Width];
      FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
        const Words sum = load(s_.sums.data + row * s_.sums.stride + column_, v);
        sums[v] =
            start[v] +
            (s_.sums_are_floats ? as<Words>(__builtin_convertvector(as<Floats>(sum), Ints)) : sum);
      }
      body(row, sums);
    }
  }

  FALTUNG_INLINE Floats real(Words sum, int v, bool shifts) const {
    const Floats scaled = to_floats(sum) * scale_[v];
    return shifts ? scaled + shift_[v] : scaled;
  }

  FALTUNG_INLINE Words load(const void* from, int v) const {
    const float* const values = static_cast<const float*>(from) + v * cell_lanes;
    return v < Width - 1 ? load_as<Words>(values) : as<Words>(last_.load(values));
  }

  FALTUNG_INLINE void store(void* to, int v, Floats x) const {
    float* const values = static_cast<float*>(to) + v * cell_lanes;
    v < Width - 1 ? store_at(values, x) : last_.store(values, x);
  }

  const IntegerStage s_;
  Index column_;
  int count_;
  int last_count_;
  FirstLanes<float> last_;
  Rounder own_;
  Rounder total_;
  Dequantizer other_;
  float own_scale_;
  Floats scale_[Width];
  Floats shift_[Width];
};

template <int Width = 4>
[[gnu::flatten]] void finish_columns(const IntegerStage& stage, Index column, int count) {
  if constexpr (Width > 1) {
    if (count <= (Width - 1) * cell_lanes) return finish_columns<Width - 1>(stage, column, count);
  }
  StageColumns<Width>(stage, column, count).finish();
}

inline void finish_integers(const IntegerStage& stage) {
  for (Index column = 0; column < stage.columns; column += vector_bytes)
    finish_columns(stage, column, static_cast<int>(min(vector_bytes, stage.columns - column)));
  if (fits_in_registers(stage.activation)) return;
  activate<float>(stage.activation,
                  {reinterpret_cast<float*>(stage.to.data), stage.to.stride / Index{sizeof(float)}},
                  stage.rows, stage.columns);
}

inline void quantize(const float* from, void* target, Index count, float scale, Rounding rounding) {
  auto* const to = static_cast<std::byte*>(target);
  const Rounder rounder(rounding);
  Index at = 0;
  for (; at + vector_bytes <= count; at += vector_bytes) {
    Floats x[4];
    FALTUNG_UNROLL for (int v = 0; v < 4; ++v) x[v] =
        load_as<Floats>(from + at + v * cell_lanes) / scale;
    rounder.store(to + at, x, vector_bytes);
  }
  for (; at < count; at += cell_lanes) {
    const auto left = static_cast<int>(min(cell_lanes, count - at));
    const Floats x[] = {FirstLanes<float>(left).load(from + at) / scale};
    rounder.store(to + at, x, left);
  }
}

inline void dequantize(const void* source, float* to, Index count, float scale, int zero,
                       bool is_signed) {
  const auto* const from = static_cast<const std::byte*>(source);
  const Dequantizer real(scale, zero, is_signed);
  Index at = 0;
  for (; at + cell_lanes <= count; at += cell_lanes)
    store_at(to + at, real(load_as<QuarterBytes>(from + at)));
  if (const auto left = static_cast<int>(count - at); left > 0)
    FirstLanes<float>(left).store(to + at, real(load_first(from + at, left)));
}

inline Extremes extremes(const float* values, Index count) {
  constexpr int width = 4;
  Floats least[width]{};
  Floats greatest[width]{};
  const auto take = [&](int v, Floats x) {
    least[v] = x < least[v] ? x : least[v];
    greatest[v] = x > greatest[v] ? x : greatest[v];
  };
  Index at = 0;
  for (; at + width * cell_lanes <= count; at += width * cell_lanes) {
    FALTUNG_UNROLL for (int v = 0; v < width; ++v)
        take(v, load_as<Floats>(values + at + v * cell_lanes));
  }
  for (; at < count; at += cell_lanes)
    take(0, FirstLanes<float>(static_cast<int>(min(cell_lanes, count - at))).load(values + at));
  FALTUNG_UNROLL for (int v = 1; v < width; ++v) {
    take(0, least[v]);
    take(0, greatest[v]);
  }
  Extremes found{};
  for (int lane = 0; lane < cell_lanes; ++lane) {
    if (least[0][lane] < found.least) found.least = least[0][lane];
    if (greatest[0][lane] > found.greatest) found.greatest = greatest[0][lane];
  }
  return found;
}

}  // namespace faltung::FALTUNG_ISA
