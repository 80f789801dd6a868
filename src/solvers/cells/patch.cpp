// Lays out a patch, and fills it row by row.
#include "solvers/cells/patch.hpp"

namespace faltung {
namespace {

constexpr Index is_padding = -1;

/// Returns the position of the input that a position of the padded axis holds.
Index unpadded(Index at, const Window& w, PaddingMode mode) {
  if (at >= 0 && at < w.input) return at;
  if (mode == PaddingMode::zeros) return is_padding;
  const Stretch side = padding_of(w, mode, at + 1)[at < 0 ? 0 : 1];
  return side.origin + side.direction * at;
}

}  // namespace

CellPatch::CellPatch(const ConvProblem& p, Index channels, const BoxSizes& box,
                     const Recoding& recoding, bool joins_taps)
    : windows(with_batch(p.batch, p.axes)), recoding_(recoding) {
  BoxSizes sizes;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    Window& w = windows[axis];
    unrolled_[axis] = w.reach(box[axis]) > box[axis] * w.kernel ||
                      (joins_taps && axis == innermost && w.dilation > 1);
    if (unrolled_[axis]) w = {.kernel = w.kernel, .stride = w.kernel};
    w.pad = 0;
    w.output = box[axis];
    sizes[axis] = w.input = w.reach(w.output);
  }
  strides = PixelStrides(channels, sizes, Layout::channels_last);
}

double CellPatch::cycles(const ConvProblem& p, double vector_bytes) const {
  // These are the cycles of a row's calls, of a pixel's loop, of a vector, and of an element that
  // is transposed or moved by itself.
  constexpr double row = 60;
  constexpr double pixel = 4;
  constexpr double vector = 2;
  constexpr double transposed = 0.25;
  constexpr double single = 1;
  const Index channels = strides.pixel[innermost];
  const Index width = windows[innermost].input;
  const double rows = real(windows[0].input * windows[1].input * windows[2].input);
  const bool dense = is_contiguous(channels, p.input.channel);
  const bool merges = dense && p.input.spatial.back() == channels && !unrolled_[innermost];
  const double each = merges || (dense && channels >= 16)
                          ? vector * real(recoding_.bytes) / vector_bytes
                      : std::min(channels, width) >= 16 ? transposed
                                                        : single;
  return rows * (row + (dense && !merges ? pixel * real(width) : 0)) + each * real(elements());
}

void CellPatch::fill(const ConvProblem& p, const KernelSet& kernels, const Operands& operands,
                     Range channels, const Box& box, std::byte* to) const {
  const PerPixelAxis<Window> given = with_batch(p.batch, p.axes);
  const PixelStrides from(p.input);
  const Source input = Source(operands.input, recoding_.from) + channels.first * from.channel;
  const auto zero = static_cast<std::uint8_t>(operands.quantization->input_zero);
  const std::array<std::uint8_t, 2> padding = {zero, 0};

  // Copies pixels of a row, or pads them if `source` is null.
  const auto move = [&](const std::byte* source, Index step, Index at, Index to_step, Index count) {
    if (count <= 0) return;
    const bool pads = source == nullptr;
    const void* const first = pads ? static_cast<const void*>(padding.data()) : source;
    const std::array<CopyAxis, 2> axes = {
        {{count, pads ? 0 : step, to_step}, {channels.size, pads ? 0 : from.channel, 1}}};
    std::byte* const target = to + at * recoding_.bytes;
    if (!is_byte(recoding_.from))
      return copies_for(kernels, recoding_.from).move(first, target, axes.data(), axes.size());
    const CellSet& set = *kernels.cells;
    (recoding_.bytes == 1 ? set.copy_bytes : set.widen_bytes)(first, target, axes[0], axes[1],
                                                              recoding_.flip);
  };

  const Window& w = given[innermost];
  const Index pixel = strides.pixel[innermost];
  const Index width = windows[innermost].reach(box[innermost].size);
  // A row is copied in one sweep, or in one for each tap.
  const Index sweeps = unrolled_[innermost] ? w.kernel : 1;
  const Index step = unrolled_[innermost] ? w.stride : 1;
  const auto fill_row = [&](Source row, Index at) {
    if (row.data == nullptr) return move(nullptr, 0, at, pixel, width);
    for (Index tap = 0; tap < sweeps; ++tap, at += pixel) {
      const Index start = box[innermost].first * w.stride + tap * w.dilation - w.pad;
      const Index count = width / sweeps;
      const Index apart = sweeps * pixel;
      Range inside = steps_within(start, step, count, 0, w.input);
      inside.first = std::min(inside.first, count);
      const auto source = [&](Index number) {
        const Index x = unpadded(start + number * step, w, p.padding_mode);
        return x == is_padding ? nullptr : (row + x * from.pixel[innermost]).data;
      };
      if (inside.size > 0) {
        move(source(inside.first), step * from.pixel[innermost], at + inside.first * apart, apart,
             inside.size);
      }
      for (const Range side : {Range{0, inside.first}, Range{inside.end(), count - inside.end()}}) {
        const Index together = p.padding_mode == PaddingMode::zeros ? side.size : 1;
        for (Index number = side.first; number < side.end(); number += together)
          move(source(number), 0, at + number * apart, apart, together);
      }
    }
  };

  // Calls next(source, offset) for each position that the patch has on an outer axis.
  const auto along = [&](int axis, Source source, Index at, const auto& next) {
    const Window& outer = given[axis];
    for (Index n = 0; n < windows[axis].reach(box[axis].size); ++n, at += strides.pixel[axis]) {
      const Index within =
          unrolled_[axis] ? n / outer.kernel * outer.stride + n % outer.kernel * outer.dilation : n;
      const Index found =
          unpadded(box[axis].first * outer.stride + within - outer.pad, outer, p.padding_mode);
      next(found == is_padding ? Source(nullptr, source.dtype) : source + found * from.pixel[axis],
           at);
    }
  };
  along(0, input, 0, [&](Source image, Index first) {
    along(1, image, first, [&](Source plane, Index at) { along(2, plane, at, fill_row); });
  });
}

}  // namespace faltung
