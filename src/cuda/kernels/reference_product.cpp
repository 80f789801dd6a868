// The reference kernel of a matrix product. A block forms one square tile of the result from square
// tiles of the factors, which it copies into shared memory.
#include <cstdlib>

#include "cuda/kernels/grid.hpp"
#include "cuda/kernels/reference.hpp"
#include "cuda/kernels/strip.hpp"

namespace faltung::cuda {
namespace {

/// A factor, with the axis of the sum as its columns.
template <class T>
struct Panel {
  const T* data;
  Index rows;
  MatrixStrides strides;
  /// If this is set, neighbouring threads load neighbouring terms of the sum.
  bool along_sum = strides.row == 0 || std::abs(strides.column) < std::abs(strides.row);
};

template <class T>
struct Product {
  static constexpr int tile = product_tile;
  static constexpr int pitch = tile + 1;  ///< An odd pitch spreads a column over the banks.
  static constexpr int rows_a_thread = 4;
  static constexpr int threads = tile * tile / rows_a_thread;

  MatmulProblem p;
  Panel<T> a;
  Panel<T> b;
  T* c;
  GpuPostOps<T> post_ops;
  /// The grid's axes are the tiles' columns, their rows, and then the batch.
  Grid<max_rank> grid{};

  /// Copies the square at (row, term), with zeros for what lies past the end of the sum.
  FALTUNG_DEVICE void stage(const Panel<T>& panel, Index start, Index row, Index term, float* to,
                            int thread) const {
    FALTUNG_UNROLL
    for (int at = thread; at < tile * tile; at += threads) {
      const int i = panel.along_sum ? at / tile : at % tile;
      const int j = panel.along_sum ? at % tile : at / tile;
      const Index from = start + (row + i) * panel.strides.row + (term + j) * panel.strides.column;
      to[i * pitch + j] = row + i < panel.rows && term + j < p.k ? widened(panel.data[from]) : 0;
    }
  }

  FALTUNG_DEVICE void operator()(Block& block) const {
    auto* of_a = block.shared<float>();
    float* of_b = of_a + tile * pitch;
    Index row = 0;
    Index column = 0;
    BatchAxis start;
    grid.locate(block.index(), [&](int axis, Index at) {
      if (axis < 2) {
        (axis == 0 ? column : row) = at * tile;
        return;
      }
      const BatchAxis& along = p.batch[axis - 2];
      start.a += at * along.a;
      start.b += at * along.b;
      start.bias += at * along.bias;
      start.residual += at * along.residual;
      start.c += at * along.c;
    });

    PerThread<std::array<LongSum, rows_a_thread>, threads> sums{};
    for (Index term = 0; term < p.k; term += tile) {
      block.step([&](int thread) {
        stage(a, start.a, row, term, of_a, thread);
        stage(b, start.b, column, term, of_b, thread);
      });
      block.step([&](int thread) {
        const int i = thread / tile * rows_a_thread;
        const int j = thread % tile;
        if (row + i >= p.m || column + j >= p.n) return;
        float parts[rows_a_thread] = {};
        FALTUNG_UNROLL
        for (int k = 0; k < tile; ++k) {
          FALTUNG_UNROLL
          for (int r = 0; r < rows_a_thread; ++r)
            parts[r] += of_a[(i + r) * pitch + k] * of_b[j * pitch + k];
        }
        FALTUNG_UNROLL
        for (int r = 0; r < rows_a_thread; ++r) sums[thread][r].add(parts[r]);
      });
    }
    block.step([&](int thread) {
      FALTUNG_UNROLL
      for (int r = 0; r < rows_a_thread; ++r) {
        const Index i = row + thread / tile * rows_a_thread + r;
        const Index j = column + thread % tile;
        if (i >= p.m || j >= p.n) return;
        const auto at = [&](const MatrixStrides& of) { return i * of.row + j * of.column; };
        round_to(c[start.c + at(p.c)], post_ops(sums[thread][r].value(), start.bias + at(p.bias),
                                                start.residual + at(p.residual)));
      }
    });
  }
};

}  // namespace

void launch_reference_product(const MatmulProblem& p, const Operands& operands, GpuStream stream) {
  Grid<max_rank>::Sizes sizes = {blocks_for(p.n, product_tile), blocks_for(p.m, product_tile)};
  for (int axis = 0; axis < p.batch_rank; ++axis) sizes[2 + axis] = p.batch[axis].size;
  with_element(p.types.input, [&]<class T>(T) {
    Product<T> kernel = {p,
                         {static_cast<const T*>(operands.input), p.m, p.a},
                         {static_cast<const T*>(operands.weight), p.n, {p.b.column, p.b.row}},
                         static_cast<T*>(operands.output),
                         GpuPostOps<T>(p.epilogue, operands)};
    Grid<max_rank>::cover(sizes, 2 + p.batch_rank, [&](const Grid<max_rank>& grid) {
      kernel.grid = grid;
      launch(kernel, grid.count(), sizeof(float) * 2 * product_tile * Product<T>::pitch, stream);
    });
  });
}

}  // namespace faltung::cuda
