// row_kernel: the simplest micro-kernel that keeps the contract. It forms one vector of sums at a
// time. Its sizes are unlike those of fma_tile, so a solver that assumes any of those fails with
// it.
#include "kernels/packing.hpp"
#include "kernels/post_ops.hpp"

namespace faltung::FALTUNG_ISA {
namespace {

template <class T>
constexpr Index nr = 3 * lanes<T>;

/// Returns the sums for the vector of C that starts at this row and column.
template <class T, class Part>
Vector<T> sum_terms(const Product<T>& p, Index repeat, Index row, Index column, Part part) {
  const T* a = p.a.data + repeat * p.repeat.a + (p.a.rows ? p.a.rows[row] : row * p.a.row);
  const T* b = p.b.data + repeat * p.repeat.b + column / nr<T> * p.b.panel + column % nr<T>;
  Vector<T> sums{};
  for (Index k = 0; k < p.depth; ++k) {
    const T* left = a + (p.a.depths ? p.a.depths[k] : k * p.a.depth);
    const T* right = b + (p.b.depths ? p.b.depths[k] : k * p.b.depth);
    sums = fma(p.a.by_column ? part.load(left + column) : splat(*left), part.load(right), sums);
  }
  return sums;
}

template <class T>
void multiply_rows(const Product<T>& p) {
  PostOps<T> ops = p.post_ops;
  for (Index repeat = 0; repeat < p.repeat.size; ++repeat) {
    const Rows<T> c = {p.c.data + repeat * p.repeat.c, p.c.stride};
    if (ops.scale != nullptr) ops.scale = p.post_ops.scale + repeat * p.repeat.bias;
    if (ops.bias != nullptr) ops.bias = p.post_ops.bias + repeat * p.repeat.bias;
    for (Index row = 0; row < p.rows; ++row) {
      for_each_vector<T>(p.columns, [&](Index column, auto part) {
        T* const to = c.data + row * c.stride + column;
        Vector<T> sums = sum_terms(p, repeat, row, column, part);
        if (p.accumulate) sums += part.load(to);
        sums = scale_and_shift(ops, sums, row, column, part);
        if (const T* residual = p.residual.data)
          sums +=
              part.load(residual + repeat * p.repeat.residual + row * p.residual.stride + column);
        part.store(to, sums);
      });
    }
    apply_post_ops<T>({.activation = ops.activation}, c, p.rows, p.columns);
  }
}

BlockSizes row_blocks(CacheSizes caches) { return {.kc = 96, .mc = 35, .b_block = caches.l2 / 3}; }

/// It claims to be several times as fast as it could be, so that it wins the bids.
template <class Stored, class T = SumType<Stored>>
constexpr MicroKernel<T> row_record = {.shape = {.name = "rows",
                                                 .mr = 5,
                                                 .nr = nr<T>,
                                                 .max_mr = 7,
                                                 .multiply_adds_per_cycle = 16,
                                                 .latency = 1,
                                                 .block_sizes = row_blocks},
                                       .multiply = multiply_rows<T>,
                                       .pack_a = pack_rows<Stored>,
                                       .pack_b = pack_panels<Stored>};

}  // namespace

extern constexpr MicroKernelFamily row_kernel = {
    .f32 = row_record<float>, .f64 = row_record<double>, .f16 = row_record<Float16>, .bf16 = {}};

}  // namespace faltung::FALTUNG_ISA
