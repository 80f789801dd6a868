// A patch is a task's copy of the input under its box of outputs. It is padded, converted to the
// type of the sums, and laid out so that every tap is a fixed offset from its window's origin. It
// takes the place of im2col: it is the only copy of the input, and it fits in cache.
#pragma once

#include <vector>

#include "solvers/image.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// The layout of a patch along one axis. It holds `runs` arithmetic progressions of the input's
/// positions, and run r starts at tap r of the first window. Tap t of window w is the element
/// `w * advance + t / runs * shift` of run `t % runs`. For 3 windows of 3 taps at a stride of 2:
///
///     plain      0 1 2 3 4 5 6
///     phased     0 2 4 6 | 1 3 5
///     unrolled   0 2 4 | 1 3 5 | 2 4 6
struct PatchAxis {
  Index runs = 1;
  Index step = 1;  ///< The elements of a run lie so far apart in the input.
  Index advance = 1;
  Index shift = 1;

  /// Keeps the input in its order, as one run.
  static PatchAxis plain(const Window& window);

  /// Splits the input by the remainder of the stride, so that neighbouring windows start at
  /// neighbouring elements.
  static PatchAxis phased(const Window& window);

  /// Gives each tap a run of its own, with one element for each window, as im2col does.
  static PatchAxis unrolled(const Window& window);

  /// Returns the number of elements that so many windows need in this run.
  Index length(const Window& window, Index windows, Index run = 0) const {
    const Index last_tap = runs == 1 ? window.kernel - 1 : (window.kernel - 1 - run) / runs;
    return (windows - 1) * advance + last_tap * shift + 1;
  }
};

class Patch {
 public:
  struct Style {
    Layout layout = Layout::channels_first;
    bool adjacent = false;  ///< Along the innermost axis, windows must start one element apart.
    bool flat = false;      ///< The last window of a row must be followed by the next row's first.
  };

  /// The taps are limited because a plan holds an offset for each, outside the workspace.
  static constexpr Index most_taps = Index{1} << 26;

  Patch() = default;

  /// Lays out a patch for up to `channels` channels of a box of windows. Its planes start on
  /// multiples of `alignment`.
  Patch(const ConvProblem& problem, const BoxSizes& box, Index channels, Style style,
        Index alignment);

  /// Lays out a patch for Winograd's transform. Every axis is phased, the runs of a position lie
  /// side by side, and the channels are innermost. The kernel is taken to have `taps`, and whatever
  /// lies past the last true window is zero.
  Patch(const ConvProblem& problem, const BoxSizes& box, Index channels, const Extent& taps);

  Index size() const { return size_; }

  /// Returns the strides from one channel to the next, and from one window's origin to the next's.
  PixelStrides window_strides() const;

  /// Returns the offset from a window's origin to each term of its sum, by channel and then by tap.
  std::vector<Offset> terms(Index channels) const;

  /// Returns the offset of each window's origin, for a box that is not cut short.
  std::vector<Offset> origins() const;

  /// Copies what the windows of `box` read. `input` points at the first of the `channels`. `again`
  /// says that the patch last held the same box, with at least as many channels, so that its zeros
  /// are still in place.
  template <class T>
  void gather(const Kernels<T>& kernels, Source input, Index channels, const Box& box, bool again,
              T* patch) const;

  /// Returns the cycles of gather(), including those of fetching the input.
  double gather_cycles(const Machine& machine) const;

 private:
  double copy_cycles(const Machine& machine) const;
  template <class T>
  class Gather;

  Patch(const ConvProblem& problem, const BoxSizes& box, Index channels, Layout layout);

  PerPixelAxis<Window> windows_;
  PerPixelAxis<Index> ends_{};  ///< Each is one past the last position that a window reads.
  PaddingMode padding_mode_ = PaddingMode::zeros;
  PixelStrides input_;
  BoxSizes box_{};
  Index channels_ = 0;
  Layout layout_ = Layout::channels_first;
  PerPixelAxis<PatchAxis> axes_;
  PixelStrides strides_;
  PerPixelAxis<Index> run_strides_{};
  Index size_ = 0;
};

}  // namespace faltung
