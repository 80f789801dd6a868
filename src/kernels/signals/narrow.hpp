// A product whose columns fit in one vector. The plain tile would load an element of A for each
// multiply-add, and wait for those loads. This one broadcasts two neighbouring terms at once,
// against two vectors in which each column has two lanes, and adds those lanes up at the end.
#pragma once

#include "kernels/copy_loops.hpp"
#include "kernels/post_ops.hpp"

namespace faltung::FALTUNG_ISA {

template <int Height>
[[gnu::flatten]] void fill_narrow(const Product<float>& p, Index first_row) {
  const AllLanes<float> all;
  const float* rows[Height];
  FALTUNG_UNROLL for (int r = 0; r < Height; ++r) rows[r] = p.a.data + p.a.rows[first_row + r];
  Floats sums[Height][2] = {};
  const Offset* const end = p.a.depths + p.depth;
  const Index b_step = 2 * p.b.depth;
  const float* b = p.b.data;
  for (const Offset* term = p.a.depths; term != end; term += 2, b += b_step) {
    const Floats low = in_register(all.load(b));
    const Floats high = in_register(all.load(b + lanes<float>));
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
      std::uint64_t both;
      __builtin_memcpy(&both, rows[r] + *term, sizeof both);
      using Pairs [[gnu::vector_size(vector_bytes)]] = std::uint64_t;
      const Floats pair = in_register(__builtin_bit_cast(Floats, both + Pairs{}));
      sums[r][0] = add_product(sums[r][0], pair, low);
      sums[r][1] = add_product(sums[r][1], pair, high);
    }
  }
  const FirstLanes<float> part(static_cast<int>(p.columns));
  const Rectifier<float> rectify(p.post_ops.activation.kind);
  const PostOps<float> ops = p.post_ops;
  const Rows<const float> residual = p.residual;
  const Rows<float> c = p.c;
  FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
    Floats sum = every_other<0>(sums[r][0], sums[r][1]) + every_other<1>(sums[r][0], sums[r][1]);
    sum = scale_and_shift(ops, sum, 0, 0, part);
    if (residual.data != nullptr)
      sum += part.load(residual.data + (first_row + r) * residual.stride);
    part.store(c.data + (first_row + r) * c.stride, rectify(sum));
  }
}

inline void multiply_narrow(const Product<float>& p) {
  constexpr int height = vector_registers / 4;
  Index row = 0;
  for (; row + height <= p.rows; row += height) fill_narrow<height>(p, row);
  for (; row + 2 <= p.rows; row += 2) fill_narrow<2>(p, row);
  if (row < p.rows) fill_narrow<1>(p, row);
  if (!fits_in_registers(p.post_ops.activation))
    activate<float>(p.post_ops.activation, p.c, p.rows, p.columns);
}

}  // namespace faltung::FALTUNG_ISA
