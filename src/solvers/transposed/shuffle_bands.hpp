// The ordinary convolution behind transposed-shuffle, and the bands in which its result is formed.
#pragma once

#include "solvers/image.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// Position q and phase f of the ordinary convolution is the output q * stride + f - pad.
class ShuffleBands {
 public:
  Index outs;  ///< Of one group of the ordinary convolution, and their order:
  Index out_step;
  Extent phase_steps;
  int cut = 1;  ///< The axis of pixels along which one image is cut into bands.
  PerPixelAxis<Blocks> axes;
  PixelStrides strides;  ///< Of a band.
  Index size;

  // The parts of the workspace, in this order.
  std::size_t bias_bytes;    ///< The scale, if there is one, lies here too.
  std::size_t weight_bytes;  ///< Only if they are not prepared.
  std::size_t band_bytes;

  ShuffleBands(const ConvProblem& problem, const Machine& machine);

  Index count() const { return axes[0].count * axes[cut].count; }

  /// What all bands read.
  std::size_t shared_bytes() const { return bias_bytes + (p_.prepared ? 0 : weight_bytes); }

  /// The positions of the band with the number `rows` along the cut.
  Box box_of(Range images, Index rows) const;

  /// What it reads, along that axis.
  Range inputs_of(Index rows) const;

  /// Its convolution, whose weights lie by group, input, tap and output.
  ConvProblem rewrite(Index images, Index rows) const;

  /// Of the whole problem, if a whole band's convolution takes `band_cycles`.
  double cycles(double band_cycles, const Machine& machine) const;

 private:
  ConvProblem p_;
  bool planar_;
};

}  // namespace faltung
