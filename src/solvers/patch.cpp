// The layout of a patch, the copy that fills it, and the cost of that copy.
#include "solvers/patch.hpp"

#include <cstdlib>
#include <numeric>

namespace faltung {
namespace {

/// Adds an inner axis to a table: each entry becomes its sums with offset(0) ... offset(count - 1).
template <class OffsetOf>
void refine(std::vector<Offset>& all, Index count, const OffsetOf& offset) {
  if (count == 1) return;  // The first offset is always 0.
  const Index outer = std::ssize(all);
  std::vector<Offset> inner(count);
  for (Index at = 0; at < count; ++at) inner[at] = static_cast<Offset>(offset(at));
  all.resize(outer * count);
  for (Index number = outer - 1; number >= 0; --number) {
    const Offset base = all[number];
    for (Index at = 0; at < count; ++at) all[number * count + at] = base + inner[at];
  }
}

}  // namespace

PatchAxis PatchAxis::plain(const Window& w) { return {1, 1, w.stride, w.dilation}; }

PatchAxis PatchAxis::phased(const Window& w) {
  if (w.stride == 1) return plain(w);
  const Index common = w.dilation == 1 ? 1 : std::gcd(w.stride, w.dilation);
  return {std::min(w.kernel, w.stride / common), w.stride, 1, w.dilation / common};
}

PatchAxis PatchAxis::unrolled(const Window& w) { return {w.kernel, w.stride, 1, 0}; }

Patch::Patch(const ConvProblem& p, const BoxSizes& box, Index channels, Layout layout)
    : windows_(with_batch(p.batch, p.axes)),
      padding_mode_(p.padding_mode),
      input_(p.input),
      box_(box),
      channels_(channels),
      layout_(layout) {
  for (int axis = 0; axis < pixel_axes; ++axis) {
    ends_[axis] = windows_[axis].reach(windows_[axis].output) - windows_[axis].pad;
  }
}

Patch::Patch(const ConvProblem& p, const BoxSizes& box, Index channels, const Extent& taps)
    : Patch(p, box, channels, Layout::channels_last) {
  BoxSizes lengths;
  Index width = channels_;
  for (int axis = innermost; axis >= 0; --axis) {
    if (axis > 0) windows_[axis].kernel = taps[axis - 1];
    axes_[axis] = PatchAxis::phased(windows_[axis]);
    lengths[axis] = axes_[axis].length(windows_[axis], box[axis]);
    run_strides_[axis] = width;
    width *= axes_[axis].runs;
  }
  strides_ = PixelStrides(width, lengths, layout_);
  size_ = strides_.pixel[0] * lengths[0];
}

Patch::Patch(const ConvProblem& p, const BoxSizes& box, Index channels, Style style,
             Index alignment)
    : Patch(p, box, channels, style.layout) {
  BoxSizes lengths;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Window& w = windows_[axis];
    lengths[axis] = box[axis];
    if (w.kernel == 1 && w.stride == 1) continue;
    const auto extent = [&](const PatchAxis& form) {
      return form.runs * form.length(w, box[axis]);
    };
    const bool adjacent = axis == innermost ? style.adjacent : style.flat;
    PatchAxis& form = axes_[axis];
    // Fewer runs take fewer copies, so another form must save over a quarter of the patch.
    const auto consider = [&](const PatchAxis& other) {
      if (4 * extent(other) < 3 * extent(form)) form = other;
    };
    form = adjacent ? PatchAxis::phased(w) : PatchAxis::plain(w);
    consider(PatchAxis::phased(w));
    consider(PatchAxis::unrolled(w));
    if (axis == innermost && style.flat) form = PatchAxis::unrolled(w);
    lengths[axis] = form.length(w, box[axis]);
  }

  strides_ = PixelStrides(channels, lengths, layout_);
  size_ = round_up(strides_.pixel[0] * lengths[0], alignment);
  for (int axis = innermost; axis >= 0; --axis) {
    run_strides_[axis] = size_;
    size_ *= axes_[axis].runs;
  }
  if (layout_ == Layout::channels_first) {
    // Planes that lie a power of two apart would compete for the same sets of L1.
    if (size_ % (16 * alignment) == 0) size_ += alignment;
    strides_.channel = size_;
    size_ *= channels;
  }
}

PixelStrides Patch::window_strides() const {
  PixelStrides strides = strides_;
  for (int axis = 0; axis < pixel_axes; ++axis) strides.pixel[axis] *= axes_[axis].advance;
  return strides;
}

std::vector<Offset> Patch::terms(Index channels) const {
  std::vector<Offset> all = {0};
  refine(all, channels, [&](Index at) { return at * strides_.channel; });
  for (int axis = 1; axis < pixel_axes; ++axis) {
    const PatchAxis& form = axes_[axis];
    refine(all, windows_[axis].kernel, [&](Index tap) {
      return tap % form.runs * run_strides_[axis] +
             tap / form.runs * form.shift * strides_.pixel[axis];
    });
  }
  return all;
}

std::vector<Offset> Patch::origins() const {
  const PixelStrides strides = window_strides();
  std::vector<Offset> all = {0};
  for (int axis = 0; axis < pixel_axes; ++axis) {
    refine(all, box_[axis], [&](Index at) { return at * strides.pixel[axis]; });
  }
  return all;
}

double Patch::gather_cycles(const Machine& machine) const {
  // Only the first reading of an element counts, since a second finds it in L1.
  PerPixelAxis<Index> read;
  double copies = 1;
  double padded = 0;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Window& w = windows_[axis];
    const PatchAxis& form = axes_[axis];
    read[axis] = std::min({w.input, w.reach(box_[axis]), form.runs * form.length(w, box_[axis])});
    copies *= real(form.runs);
    if (w.pad > 0) padded += real(box_[axis]) / real(std::max(box_[axis], w.output));
  }
  const double rows = real(read[0]) * real(read[1]) * real(read[2]);
  const Index along = std::abs(input_.pixel[innermost]);
  const Index across = std::abs(input_.channel);
  const Index width =
      std::min(windows_[innermost].input, windows_[innermost].reach(box_[innermost]));
  // The input is read in runs of channels, single elements, parts of rows, or whole rows.
  const Runs runs =
      along > 1 && across < std::min(along, machine.line)
          ? Runs{rows * real(read[innermost]), channels_ * across, along}
      : along > 1 ? Runs{rows * real(channels_ * read[innermost]), 1, along}
      : width < windows_[innermost].input
          ? Runs{rows * real(channels_), width, windows_[innermost].input}
          : Runs{real(channels_ * read[0] * read[1]), width * read[2], width * windows_[2].input};
  return copy_cycles(machine) + copies * padded * machine.rates.padded_copy +
         machine.read_cycles(runs);
}

double Patch::copy_cycles(const Machine& machine) const {
  const PatchAxis& form = axes_[innermost];
  const Index width = form.length(windows_[innermost], box_[innermost]);
  const Index along = input_.pixel[innermost] * form.step;
  Index copies = 1;
  for (const PatchAxis& axis : axes_) copies *= axis.runs;

  Move move = move_for(along, input_.channel);
  Index run = width;
  if (layout_ == Layout::channels_last) {
    const bool whole_rows = along == channels_ && strides_.pixel[innermost] == channels_;
    move = input_.channel == 1 ? Move::rows : move_for(input_.channel, std::min<Index>(along, 2));
    if (move == Move::transposed)
      return real(size_) / real(channels_ * width) * machine.copy_cycles(move, width, channels_);
    run = whole_rows ? width * channels_ : channels_;
  }
  const Index runs = std::max<Index>(1, size_ / copies / std::max<Index>(run, 1));
  if (move == Move::transposed) {
    const Index planes = ceil_div(runs, channels_);
    return real(copies * planes) * machine.copy_cycles(move, channels_, run);
  }
  return real(copies) * machine.copy_cycles(move, runs, run);
}

/// Walks the runs of each axis, and the parts of a run that lie before, in and after the input.
/// Each combination is one strided copy.
template <class T>
class Patch::Gather {
 public:
  Gather(const Patch& patch, const Kernels<T>& kernels, Index channels, const Box& box, bool again)
      : patch_(patch), kernels_(kernels), box_(box), again_(again) {
    copy_.back() = {channels, patch.input_.channel, patch.strides_.channel};
  }

  void descend(int axis, Source from, T* to) {
    if (axis == pixel_axes)
      return copies_for(kernels_, from.dtype).read(from.data, to, copy_.data(), pixel_axes + 1);
    const Window& w = patch_.windows_[axis];
    const PatchAxis& form = patch_.axes_[axis];
    const Index end = patch_.ends_[axis];
    const bool zeros = patch_.padding_mode_ == PaddingMode::zeros;
    for (Index run = 0; run < form.runs; ++run, to += patch_.run_strides_[axis]) {
      const Index start = box_[axis].first * w.stride - w.pad + run * w.dilation;
      const Index length = form.length(w, box_[axis].size, run);
      const auto part = [&](const Stretch& stretch) {
        const Index origin = stretch.origin;
        const Index direction = stretch.direction;
        const Range steps = steps_within(start, form.step, length, stretch.low, stretch.high);
        if (steps.size == 0) return;
        const Index from_stride = patch_.input_.pixel[axis];
        const Index to_stride = patch_.strides_.pixel[axis];
        copy_[axis] = {steps.size, direction * form.step * from_stride, to_stride};
        descend(axis + 1,
                from + (origin + direction * (start + steps.first * form.step)) * from_stride,
                to + steps.first * to_stride);
      };
      part({0, w.input, 0, 1});
      const Index last = start + (length - 1) * form.step;
      if (start >= 0 && last < w.input) continue;
      if (!again_) {
        if (zeros) clear(axis, steps_within(start, form.step, length, start, 0), to);
        clear(axis,
              steps_within(start, form.step, length, zeros ? w.input : std::max(w.input, end),
                           last + 1),
              to);
      }
      if (zeros) continue;
      for (const Stretch& stretch : padding_of(w, patch_.padding_mode_, end)) part(stretch);
    }
  }

 private:
  /// Writes zeros at these steps of a run, across all of the axes within it.
  void clear(int axis, Range steps, T* to) const {
    if (steps.size == 0) return;
    std::array<CopyAxis, 2 * pixel_axes> axes;
    int rank = 0;
    axes[rank++] = {copy_.back().size, 0, copy_.back().to};
    for (int at = 0; at < pixel_axes; ++at) {
      const PatchAxis& form = patch_.axes_[at];
      const Index whole = form.length(patch_.windows_[at], box_[at].size);
      const Index size = at < axis ? copy_[at].size : at == axis ? steps.size : whole;
      axes[rank++] = {size, 0, patch_.strides_.pixel[at]};
      if (at > axis) axes[rank++] = {form.runs, 0, patch_.run_strides_[at]};
    }
    static constexpr T zero = 0;
    kernels_.copy(&zero, to + steps.first * patch_.strides_.pixel[axis], axes.data(), rank);
  }

  const Patch& patch_;
  const Kernels<T>& kernels_;
  const Box& box_;
  bool again_;
  std::array<CopyAxis, pixel_axes + 1> copy_;
};

template <class T>
void Patch::gather(const Kernels<T>& kernels, Source input, Index channels, const Box& box,
                   bool again, T* patch) const {
  if (channels > 0) Gather<T>(*this, kernels, channels, box, again).descend(0, input, patch);
}

template void Patch::gather(const Kernels<float>&, Source, Index, const Box&, bool, float*) const;
template void Patch::gather(const Kernels<double>&, Source, Index, const Box&, bool, double*) const;

}  // namespace faltung
