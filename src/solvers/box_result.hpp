// The output stage for one task of a convolution, which forms a box of pixels for some channels.
// Its sums lie in the output itself, or in a staging area from which they are pooled and stored.
#pragma once

#include <cmath>

#include "solvers/output_stage.hpp"

namespace faltung {

/// Evenly spaced output channels.
struct Channels {
  Index first = 0;
  Index count = 1;
  Index step = 1;
};

template <class T>
class BoxResult {
 public:
  /// `box` counts pixels after pooling. If `staging.data` is null, the sums are formed in place.
  BoxResult(const ConvProblem& problem, const Kernels<T>& kernels, const Operands& operands,
            Channels channels, const Box& box, const ImageBlock<T*>& staging)
      : p_(problem),
        kernels_(kernels),
        operands_(operands),
        stage_(kernels, problem.epilogue, operands),
        channels_(channels),
        pooled_box_(box),
        box_(box),
        output_{Target(operands.output, p_.types.output) +
                    PixelStrides(p_.output).offset(channels.first, box),
                spaced(p_.output)},
        is_staged_(staging.data != nullptr),
        sums_(is_staged_ ? staging : ImageBlock<T*>{output_.data.as<T>(), output_.strides}) {
    for (int axis = 1; axis < pixel_axes; ++axis)
      box_[axis] = covered(p_.pool[axis - 1], box[axis]);
  }

  /// Returns the box of the sums, before pooling.
  const Box& box() const { return box_; }
  T* data() const { return sums_.data; }
  const PixelStrides& strides() const { return sums_.strides; }

  /// Returns the post-ops for a matrix whose columns are the channels, from this one of the box on.
  PostOps<T> post_ops(Index channel = 0) const {
    const Index step = bias_step_of(p_);
    return stage_.post_ops((channels_.first + channel) * step, {0, step});
  }

  /// Copies the residual, if there is one, to where the sums are to be added to it.
  void load_residual() const { read_residual(&Copies::read); }

  /// Applies post-ops whose columns are the channels to the staged sums; see OutputStage::finish.
  /// It treats the span from the first pixel to the last as one matrix. So if the box has gaps, no
  /// other task may own them.
  void finish(PostOps<T> ops) const {
    const PixelStrides& strides = sums_.strides;
    Box last;
    for (int axis = 0; axis < pixel_axes; ++axis) last[axis].first = box_[axis].size - 1;
    const Index pixels = strides.offset(0, last) / strides.pixel[innermost] + 1;
    const auto add_residual = [&] { read_residual(&Copies::read_adding); };
    if (strides.pixel[innermost] > 1) {
      stage_.finish(ops, {sums_.data, strides.pixel[innermost]}, pixels, channels_.count,
                    add_residual);
    } else {
      std::swap(ops.strides.row, ops.strides.column);
      stage_.finish(ops, {sums_.data, strides.channel}, channels_.count, pixels, add_residual);
    }
  }

  /// Applies all post-ops to staged sums that have had none, and no residual.
  void finish_plain_sums() const {
    if (!p_.epilogue.scales) read_residual(&Copies::read_adding);
    finish(post_ops());
  }

  /// Takes the finished values from the staging area, if there is one, to the output.
  void store() const {
    if (!is_staged_) return;
    if (p_.pooled()) {
      stage_.store_pooled(with_batch(p_.batch, p_.pool), {{sums_.data, dtype_of<T>}, sums_.strides},
                          output_, channels_.count, pooled_box_);
    } else {
      stage_.store(sums_.data, output_.data,
                   copy_axes(sums_.strides, output_.strides, channels_.count, box_));
    }
  }

  /// Returns whether any element of the task's part of the output is NaN.
  bool output_has_nan() const {
    // The maximum keeps a NaN. It has the output's type, which fits in a T and has the same zero.
    T largest = 0;
    transfer(copies_for(kernels_, p_.types.output).move_larger,
             {output_.data.data, output_.strides}, {&largest, {}}, channels_.count, pooled_box_);
    T value = 0;
    copy(kernels_, Source(&largest, p_.types.output), &value, {});
    return std::isnan(value);
  }

 private:
  /// Returns the strides with that of the channels widened to the step between this task's
  /// channels.
  PixelStrides spaced(PixelStrides strides) const {
    strides.channel *= channels_.step;
    return strides;
  }

  void read_residual(Copy Copies::*operation) const {
    if (!p_.epilogue.residual) return;
    const Source residual = Source(operands_.residual, p_.types.residual) +
                            PixelStrides(p_.residual).offset(channels_.first, box_);
    transfer(copies_for(kernels_, residual.dtype).*operation, {residual.data, spaced(p_.residual)},
             {sums_.data, sums_.strides}, channels_.count, box_);
  }

  const ConvProblem& p_;
  const Kernels<T>& kernels_;
  const Operands& operands_;
  OutputStage<T> stage_;
  Channels channels_;
  Box pooled_box_;
  Box box_;
  ImageBlock<Target> output_;
  bool is_staged_;
  ImageBlock<T*> sums_;
};

}  // namespace faltung
