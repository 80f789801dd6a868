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
        offset_(Words{} + (static_cast<Cell>(how.zero - how.low) - as<Cell>(shifter))),
        lowest_(static_cast<std::uint8_t>(how.low)) {}

  /// Returns the result less its zero point.
  FALTUNG_INLINE Floats centred(Floats x) const { return shifted(x) - shifter; }

  /// Stores the results for a whole vector of bytes, or for the first `count` of a quarter.
  FALTUNG_INLINE void store(void* to, const Floats (&x)[4], int /*count*/) const {
    const Words all[] = {above_low(x[0]), above_low(x[1]), above_low(x[2]), above_low(x[3])};
    store_at(to, to_bytes(all) + lowest_);
  }
  FALTUNG_INLINE void store(void* to, const Floats (&x)[1], int count) const {
    store_first(to, to_bytes(above_low(x[0])) + lowest_, count);
  }

 private:
  /// Adding this rounds to an integer, and leaves it in the lowest bits.
  static constexpr float shifter = 0x1.8p23F;

  FALTUNG_INLINE Floats shifted(Floats x) const {
    return at_most(x > low_ ? x : low_, high_) + shifter;
  }
  FALTUNG_INLINE Words above_low(Floats x) const { return as<Words>(shifted(x)) + offset_; }

  Floats low_;
  Floats high_;
  Words offset_;
  std::uint8_t lowest_;
};

class Dequantizer {
 public:
  Dequantizer(float scale, int zero, bool is_signed)
      : scale_(splat(scale)),
        flip_(is_signed ? 0x80 : 0),
        zero_(Words{} + static_cast<Cell>(zero + flip_)) {}

  FALTUNG_INLINE Floats operator()(QuarterBytes x) const {
    return to_floats(to_words(x ^ flip_) - zero_) * scale_;
  }

 private:
  Floats scale_;
  std::uint8_t flip_;
  Words zero_;
};

/// The stage for `Width` vectors of columns, whose coefficients stay in registers. Only a single
/// vector may have fewer lanes.
template <int Width>
class StageColumns {
 public:
  FALTUNG_INLINE StageColumns(const IntegerStage& stage, Index column, int count)
      : s_(stage), column_(column), count_(count), first_(count) {
    FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
      const auto coefficient = [&](const void* values) {
        if (values == nullptr) return Words{};
        if (s_.step == 0) return Words{} + load_as<Cell>(values);
        return load(static_cast<const Cell*>(values) + column, v);
      };
      start_[v] = coefficient(s_.bias);
      if (s_.weight_sums != nullptr)
        start_[v] -= load(s_.weight_sums + column, v) * static_cast<Cell>(s_.zero);
      scale_[v] = as<Floats>(coefficient(s_.scale));
      shift_[v] = as<Floats>(coefficient(s_.shift));
    }
  }

  FALTUNG_INLINE void finish() const {
    const bool adds = s_.residual.data != nullptr;
    const bool rectifies = s_.activation.kind == Activation::relu;
    if (s_.type == DType::int32) {
      const Ints low = Ints{} + (rectifies ? 0 : INT32_MIN);
      for_each_row(sizeof(Cell), [&](const Cell* sums, const std::byte* residual, std::byte* to) {
        FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
          const auto x = as<Ints>(load(sums, v) + start_[v] + (adds ? load(residual, v) : Words{}));
          store(to, v, as<Floats>(x > low ? x : low));
        }
      });
    } else if (s_.type == DType::float32) {
      const Floats low = splat(is_rectifier(s_.activation) ? 0 : -__builtin_inff());
      const Floats high = splat(s_.activation.kind == Activation::relu6 ? 6 : __builtin_inff());
      for_each_row(sizeof(float), [&](const Cell* sums, const std::byte* residual, std::byte* to) {
        FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
          const Floats x = adds ? real(sums, v) + as<Floats>(load(residual, v)) : real(sums, v);
          store(to, v, at_most(at_least(x, low), high));
        }
      });
    } else if (adds) {
      round_with_residual();
    } else {
      const Rounder rounder(s_.quantization->rounding);
      for_each_row(1, [&](const Cell* sums, const std::byte* /*none*/, std::byte* to) {
        Floats x[Width];
        FALTUNG_UNROLL for (int v = 0; v < Width; ++v) x[v] = real(sums, v);
        rounder.store(to, x, count_);
      });
    }
  }

 private:
  FALTUNG_INLINE void round_with_residual() const {
    const Quantization q = *s_.quantization;
    const Rounder own(q.rounding);
    const Rounder total(q.sum_rounding);
    const Dequantizer other(q.residual_scale, q.residual_zero, s_.type == DType::int8);
    for_each_row(1, [&](const Cell* sums, const std::byte* residual, std::byte* to) {
      Floats x[Width];
      FALTUNG_UNROLL for (int v = 0; v < Width; ++v) {
        const QuarterBytes bytes = Width == 1 ? load_first(residual, count_)
                                              : load_as<QuarterBytes>(residual + v * cell_lanes);
        x[v] = (own.centred(real(sums, v)) * q.own_scale + other(bytes)) / q.sum_scale;
      }
      total.store(to, x, count_);
    });
  }

  template <class Body>
  FALTUNG_INLINE void for_each_row(Index element_bytes, const Body& body) const {
    for (Index row = 0; row < s_.rows; ++row) {
      const Index skipped = column_ * element_bytes;
      const std::byte* const residual = s_.residual.data;
      body(s_.sums.data + row * s_.sums.stride + column_,
           residual != nullptr ? residual + row * s_.residual.stride + skipped : nullptr,
           s_.to.data + row * s_.to.stride + skipped);
    }
  }

  FALTUNG_INLINE Floats real(const Cell* sums, int v) const {
    const Floats scaled = to_floats(load(sums, v) + start_[v]) * scale_[v];
    return s_.shift != nullptr ? scaled + shift_[v] : scaled;
  }

  FALTUNG_INLINE Words load(const void* from, int v) const {
    const auto* const values = static_cast<const float*>(from);
    return Width == 1 ? as<Words>(first_.load(values)) : load_as<Words>(values + v * cell_lanes);
  }

  FALTUNG_INLINE void store(void* to, int v, Floats x) const {
    auto* const values = static_cast<float*>(to);
    Width == 1 ? first_.store(values, x) : store_at(values + v * cell_lanes, x);
  }

  const IntegerStage s_;
  Index column_;
  int count_;
  FirstLanes<float> first_;
  Words start_[Width];
  Floats scale_[Width];
  Floats shift_[Width];
};

[[gnu::flatten]] inline void finish_integers(const IntegerStage& stage) {
  Index column = 0;
  for (; column + vector_bytes <= stage.columns; column += vector_bytes)
    StageColumns<4>(stage, column, cell_lanes).finish();
  for (; column < stage.columns; column += cell_lanes)
    StageColumns<1>(stage, column, static_cast<int>(min(cell_lanes, stage.columns - column)))
        .finish();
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
    rounder.store(to + at, x, cell_lanes);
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
