// The output stage, through which every solver's sums pass on their way to the caller's array:
//
//     out = alpha * pool(activation(scale * sum + bias + residual)) + beta * out
//
// The first four steps are post-ops, which a kernel applies while the sums are in its registers.
// The pool, the blend and the conversion to the output's type happen in the copy out of a staging
// area. Without those, and if the layout suits, the sums are formed in the output itself.
#pragma once

#include <utility>

#include "solvers/image.hpp"

namespace faltung {

/// Returns whether the sums cannot be formed in the output, whatever its layout.
template <class Problem>
bool must_stage_output(const Problem& p) {
  if constexpr (std::same_as<Problem, ConvProblem>) {
    if (p.pooled()) return true;
  }
  return p.types.output != p.types.sums || p.epilogue.blends;
}

/// Returns whether a product has a residual that a kernel cannot read, since its rows are not
/// contiguous or not of the type of the sums.
inline bool has_foreign_residual(const MatmulProblem& p) {
  return p.epilogue.residual &&
         (p.types.residual != p.types.sums || !is_contiguous(p.n, p.residual.column));
}

/// Returns the post-ops of a block whose scale and bias start so much later.
template <class T>
PostOps<T> moved(PostOps<T> ops, Index offset) {
  ops.scale = moved(ops.scale, offset);
  ops.bias = moved(ops.bias, offset);
  return ops;
}

/// Returns the post-ops for one chunk of a sum that is formed in several. Without a scale the first
/// chunk starts from the bias, which then costs nothing. A scale applies to the whole sum.
template <class T>
PostOps<T> for_chunk(const PostOps<T>& all, bool is_first, bool is_last) {
  const bool shifts = all.scale != nullptr ? is_last : is_first;
  return {shifts ? all.scale : nullptr, shifts ? all.bias : nullptr, all.strides,
          is_last ? all.activation : Activation{}};
}

/// The output stage of one call. It keeps references to its arguments.
template <class T>
class OutputStage {
 public:
  OutputStage(const Kernels<T>& kernels, const Epilogue& epilogue, const Operands& operands)
      : kernels_(kernels), epilogue_(epilogue), operands_(operands) {}

  /// Returns the post-ops for a block whose first element has the scale and the bias at `channel`.
  PostOps<T> post_ops(Index channel, MatrixStrides strides) const {
    return {epilogue_.scales ? static_cast<const T*>(operands_.scale) + channel : nullptr,
            moved(static_cast<const T*>(operands_.bias), channel), strides, epilogue_.activation};
  }

  /// Returns null unless the call blends.
  const Blend* blend() const { return epilogue_.blends ? &operands_.blend : nullptr; }

  /// Applies post-ops to sums in memory. If they scale and the call has a residual, add_residual()
  /// is called between the bias and the activation. Without a scale, the solver must have added the
  /// residual already.
  template <class AddResidual>
  void finish(PostOps<T> ops, Rows<T> sums, Index rows, Index columns,
              const AddResidual& add_residual) const {
    if (ops.scale != nullptr && epilogue_.residual) {
      const Activation activation = std::exchange(ops.activation, {});
      kernels_.apply_post_ops(ops, sums, rows, columns);
      add_residual();
      ops = {.activation = activation};
    }
    kernels_.apply_post_ops(ops, sums, rows, columns);
  }

  /// Blends finished values into the output, in its type.
  void store(const T* values, Target to, std::span<const CopyAxis> axes) const {
    const Copies& copies = copies_for(kernels_, to.dtype);
    const auto rank = static_cast<int>(axes.size());
    if (!epilogue_.blends) return copies.write(values, to.data, axes.data(), rank);
    copies.write_blended(values, to.data, axes.data(), rank, operands_.blend);
  }

  void store(const T* values, Target to, CopyAxes axes) const {
    store(values, to, std::span(axes.begin(), axes.size()));
  }

  /// Pools the block of values that covers `box`, and stores it there. The values have the type of
  /// the sums or, unless the call blends, that of the output.
  void store_pooled(const PerPixelAxis<Window>& pool, const ImageBlock<Source>& values,
                    const ImageBlock<Target>& to, Index channels, const Box& box) const {
    if (!epilogue_.blends) return max_pool(kernels_, pool, values, to, channels, box);

    // The pool writes its result once for each tap, which would destroy the old output. So it pools
    // a piece at a time onto the stack, and that is blended.
    constexpr Index room = 1024;
    alignas(64) T pooled[room];
    const bool by_pixel = to.strides.channel == 1;
    const Blocks runs(channels, by_pixel ? room : 1);
    const Boxes pieces(sizes_of(box), room / runs.size);
    for (Index number = 0; number < runs.count * pieces.count(); ++number) {
      Index digits = number;
      const Range run = runs.take(digits);
      const Box within = pieces.take(digits);
      Box piece = within;
      Box covering;
      for (int axis = 0; axis < pixel_axes; ++axis) {
        piece[axis].first += box[axis].first;
        covering[axis].first =
            covered(pool[axis], piece[axis]).first - covered(pool[axis], box[axis]).first;
      }
      const PixelStrides dense(run.size, sizes_of(piece), Layout::channels_last);
      max_pool(kernels_, pool, values.at(run.first, covering), {{pooled, dtype_of<T>}, dense},
               run.size, piece);
      store(pooled, to.at(run.first, within).data, copy_axes(dense, to.strides, run.size, piece));
    }
  }

 private:
  const Kernels<T>& kernels_;
  const Epilogue& epilogue_;
  const Operands& operands_;
};

/// Applies the post-ops that remain for a block of a product, whose sums are in memory.
template <class T>
void finish_block(const Kernels<T>& kernels, const OutputStage<T>& stage, const PostOps<T>& ops,
                  const MatmulProblem& p, Source residual, Rows<T> sums, Index rows,
                  Index columns) {
  stage.finish(ops, sums, rows, columns, [&] {
    add(kernels, residual, sums.data,
        {{rows, p.residual.row, sums.stride}, {columns, p.residual.column, 1}});
  });
}

}  // namespace faltung
