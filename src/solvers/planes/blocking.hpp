// How the depthwise-planes solvers cut channels-first data into bands of single planes, which are
// padded in L1.
#pragma once

#include <optional>

#include "solvers/machine.hpp"
#include "solvers/operands.hpp"

namespace faltung {

/// Returns why the planes of a convolution, or of its weight gradient, cannot be padded, if so.
std::optional<Refusal> refuse_planes(const ConvProblem& problem);

struct PlaneBlocking {
  struct Limits {
    Index rows;
    Index planes;
  };

  Blocks rows;
  Blocks planes;  ///< These are the groups of one image.
  Index images;   ///< The slices of a volume count as images.

  // PlaneRun describes these four.
  Index lead;
  Index pitch;
  Index patch_size;
  Index together;

  PlaneBlocking(const ConvProblem& problem, const Machine& machine, const Limits& most);

  static Limits for_one_thread(const ConvProblem& problem, const Machine& machine);

  Index scratch() const { return together * patch_size; }

  /// Returns the cycles to pad one band of a block of planes.
  double padding_cycles(const ConvProblem& problem, const Machine& machine) const;

  /// Returns the kernels' argument for one band, without weights or post-ops.
  template <class T>
  PlaneRun<T> run_of(const ConvProblem& p, Source input, Target output, Index image, Range groups,
                     Range band, T* scratch) const {
    const Index slice = Blocks(p.axes[0].output, 1).take(image).first;
    const auto start_of = [&](const ImageStrides& s, Index channel) {
      return image * s.outer + channel * s.channel + slice * s.spatial[0];
    };
    return {.rows = p.axes[1],
            .columns = p.axes[2],
            .first_row = band.first,
            .row_count = band.size,
            .planes = groups.size,
            .filters = p.out_channels,
            .input = (input + start_of(p.input, groups.first)).data,
            .input_plane = p.input.channel,
            .input_row = p.input.spatial[1],
            .output = (output + start_of(p.output, groups.first * p.out_channels)).data,
            .output_plane = p.output.channel,
            .output_row = p.output.spatial[1],
            .patch = scratch,
            .pitch = pitch,
            .lead = lead,
            .together = together,
            .patch_size = patch_size};
  }
};

}  // namespace faltung
