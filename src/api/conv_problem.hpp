// Checks a convolution's arguments, and turns them into a problem.
#pragma once

#include "core/problem.hpp"
#include "faltung/conv.hpp"

namespace faltung {

/// Makes the checks that need no input. Throws ValueError or TypeError.
void check_layer(const View& weight, const ConvParams& params);

/// A convolution whose arguments have been checked. It knows its result's shape, and gives the
/// problem once the result's strides are chosen.
class ConvDescription {
 public:
  /// Throws ValueError or TypeError if an argument is invalid. `prepared` says that the weight and
  /// the parameters are a layer's, which check_layer() has passed.
  ConvDescription(const View& input, const View& weight, const ConvParams& params,
                  const ConvArrays& arrays, bool prepared);

  /// Returns the canonical problem. Throws ValueError if it is past the limits of a call.
  ConvProblem problem(const Dims& result_strides) const;

  /// Returns the problem before it is made canonical, and throws as problem() does.
  ConvProblem as_given(const Dims& result_strides) const;

  /// Replaces the weight's strides. A weight gradient needs that, since the weight is its result,
  /// whose memory is found later.
  void set_weight_strides(const Dims& given);

  ImageStrides image_strides(const Dims& given) const;

  /// Returns the strides of a new image of these sizes, which is channels-last if `model` is.
  Dims strides_like(const View& model, const Dims& sizes) const;

  Index outputs() const { return p_.groups * p_.out_channels; }

  /// These are the result's shape, and the strides that a new result gets.
  Dims shape;
  Dims strides;

 private:
  void check_channels(const View& input, const View& weight) const;
  Dims result_shape(const Windows& windows) const;

  int rank_;
  bool batched_;
  ConvProblem p_;
};

}  // namespace faltung
