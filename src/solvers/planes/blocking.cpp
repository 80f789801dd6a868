// The layout of a plane's patch, and the sizes of its bands.
#include "solvers/planes/blocking.hpp"

#include "core/text.hpp"

namespace faltung {
namespace {

constexpr Index tile_rows = PlaneRun<float>::tile_rows;

}  // namespace

std::optional<Refusal> refuse_planes(const ConvProblem& p) {
  const auto& [z, y, x] = p.axes;
  if (p.in_channels != 1) return Refusal{"needs one input channel a group"};
  if (!is_contiguous(x.input, p.input.spatial[2]) || !is_contiguous(x.output, p.output.spatial[2]))
    return Refusal{"needs channels-first arrays"};
  if (p.pooled() || p.epilogue.residual || p.padding_mode != PaddingMode::zeros)
    return Refusal{"can pad only with zeros, and can neither pool nor add a residual"};
  if (!z.is_identity() || y.stride > 2 || x.stride > 2 || y.dilation > 1)
    return Refusal{"needs a flat kernel, strides of at most 2, and no dilation across rows"};
  constexpr Index most_taps = PlaneRun<float>::most_taps;
  constexpr Index widest = 4096;  // The patch has whole rows, and must stay in L2.
  if (p.taps() > most_taps || std::max({x.input, x.output, x.span(), std::abs(x.pad)}) > widest)
    return Refusal{concat("needs at most ", most_taps, " taps, and rows of at most ", widest)};
  return std::nullopt;
}

PlaneBlocking::PlaneBlocking(const ConvProblem& p, const Machine& machine, const Limits& most)
    : rows(p.axes[1].output, most.rows, tile_rows),
      planes(p.groups, most.planes),
      images(p.batch * p.axes[0].output) {
  const Window& x = p.axes[2];
  lead = round_up(ceil_div(std::max<Index>(x.pad, 0), x.stride), machine.lanes);
  const Index read =
      round_up(x.output, machine.lanes) + std::max<Index>(x.span() - x.pad, 0) / x.stride;
  pitch = lead + round_up(std::max(read, ceil_div(x.input, x.stride)), machine.lanes);
  patch_size = p.axes[1].reach(round_up(rows.size, tile_rows)) * x.stride * pitch;
  together = std::clamp<Index>(std::min(machine.l1 / 4, machine.workspace / 2) / patch_size, 1,
                               planes.size);
}

PlaneBlocking::Limits PlaneBlocking::for_one_thread(const ConvProblem& p, const Machine& machine) {
  const Index tile_patch = PlaneBlocking(p, machine, {tile_rows, 1}).patch_size;
  const Index tiles =
      std::max<Index>(1, std::min(machine.l1 * 3 / 4, machine.workspace) / tile_patch);
  const Index rows = std::min(tiles * tile_rows, p.axes[1].output);
  constexpr Index most_terms = 1 << 23;  // A longer task would delay an interrupt.
  const Index terms = rows * p.axes[2].output * p.taps() * p.out_channels;
  return {rows, std::clamp<Index>(most_terms / terms, 1, p.groups)};
}

double PlaneBlocking::padding_cycles(const ConvProblem& p, const Machine& machine) const {
  const Rates& rates = machine.rates;
  const Index width = p.axes[2].input;
  const auto input_rows = real(p.axes[1].reach(rows.size));
  const double row =
      rates.planes_row + rates.planes_copy * real(machine.vectors(width)) * machine.passes;
  return real(machine.vectors(scratch())) * machine.passes +
         real(planes.size) *
             (input_rows * row + machine.read_cycles({input_rows, width, p.input.spatial[1]}));
}

}  // namespace faltung
