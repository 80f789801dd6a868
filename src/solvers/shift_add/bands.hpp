// How shift-add cuts its problem into bands, and what a band costs.
//
//     for each band: one group, a block of its output channels, a box of pixels
//       run a 1x1 convolution of the input under the box     this gives the taps' images
//       for each task: some channels and pixels of the band
//         add each tap's image, shifted, to the sums
//         apply the output stage
#pragma once

#include "solvers/image.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// The cut of the output into bands. The taps' images of one band are held at once.
struct Banding {
  Blocks outs;
  Boxes boxes;

  /// The sizes of the input under a band. They are the same for all bands, so one plan serves all.
  BoxSizes inputs{};

  Banding(const ConvProblem& problem, Index most_outs, Index pixels);

  /// Returns bands whose images fit in `room` elements, or else the smallest. It halves the pixels
  /// while they are many and neighbouring bands share few inputs, and otherwise the output
  /// channels.
  static Banding within(const ConvProblem& problem, Index room);
};

/// A banding, with a layout for the taps' images and with the tasks that add those up.
struct ShiftBands : Banding {
  Layout layout;
  Index columns;             ///< There are so many images: one for each tap of each output channel.
  PixelStrides images;       ///< The images are the channels of one dense block.
  std::size_t weight_bytes;  ///< The weights of one block of output channels take so many bytes.
  bool arranges;             ///< Each call must copy the weights into the order of the images.
  std::size_t shared_bytes;  ///< They hold the images, and then any weights that a call arranges.
  Blocks task_outs;
  Boxes task_boxes;

  ShiftBands(const ConvProblem& problem, const Banding& banding, Layout chosen,
             const Machine& machine);

  Index count(const ConvProblem& problem) const {
    return problem.groups * outs.count * boxes.count();
  }
  Index results() const { return outs.size * boxes.pixels(); }
  Index task_size() const { return task_outs.size * task_boxes.pixels(); }

  /// Cuts a band into tasks of at most `room` sums, and keeps together what is contiguous.
  void cut_tasks(Index room);

  /// Returns the 1x1 convolution that forms a band's images. Its weights are ordered by input
  /// channel, tap and output channel.
  ConvProblem as_pointwise(const ConvProblem& problem) const;

  /// Returns the cycles to add up and store one band.
  double adding_cycles(const ConvProblem& problem, const Machine& machine) const;

  /// Returns the cycles to arrange all of the weights.
  double arranging_cycles(const ConvProblem& problem, const Machine& machine) const;
};

}  // namespace faltung
