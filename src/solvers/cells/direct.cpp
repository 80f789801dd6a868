// direct-int8, direct-int16 and direct-bf16, and gemm-int8, gemm-int16 and gemm-bf16 for products:
// a register tile of pixels by output channels takes one dot-product instruction for each cell.
#include "core/text.hpp"
#include "solvers/cells/plan.hpp"
#include "solvers/cells/subnormals.hpp"

namespace faltung {
namespace {

/// A sum of float32 is formed in chunks of so many cells; see longest_chain.
constexpr Index chunk_cells = longest_chain / 2;

/// How the terms of a sum are read: as runs that are contiguous in the patch, or in the input.
struct TermRuns {
  Recoding recoding;
  Index channels;
  bool in_place;
  bool joins_taps;  ///< A run holds a whole row of taps, and else one tap.
  Index count;
  Index cells;  ///< A run has so many.

  TermRuns(const ConvProblem& p, const CellKernel& kernel)
      : recoding(p.types.input, term_bytes(kernel.kind), kernel.signed_bytes),
        channels(p.groups * p.in_channels) {
    const Window& x = p.axes.back();
    const bool whole_cells = channels % cell_terms(kernel.kind) == 0;
    in_place = !recoding.changes() && whole_cells && p.input.channel == 1 &&
               std::ranges::all_of(p.axes, [](const Window& w) {
                 return w.pad == 0 && w.reach(w.output) <= w.input;
               });
    joins_taps = in_place ? x.dilation * p.input.spatial.back() == channels
                          : x.dilation == 1 || !whole_cells;
    const Index taps = joins_taps ? x.kernel : 1;
    count = channels > 0 ? p.taps() / taps : 0;
    cells = ceil_div(taps * channels, cell_terms(kernel.kind));
  }

  CellPatch patch(const ConvProblem& p, const Boxes& boxes) const {
    return {p, channels, boxes.sizes(), recoding, joins_taps};
  }
};

constexpr Index sums_bytes(Index nr) { return CellResult::most_rows * nr * Index{sizeof(Cell)}; }

CellBlocking block_direct(const CellLayer& layer, const CellKernel& kernel, const Machine& machine,
                          const CellLimits& limits) {
  const ConvProblem& p = layer.p;
  const CellSet& set = *machine.resources.kernels->cells;
  const TermRuns runs(p, kernel);
  const Index cells = runs.count * runs.cells;
  CellBlocking b(layer, machine, Boxes(layer.pixels(), limits.pixels, set.mr),
                 Blocks(layer.columns(), limits.columns, set.nr), column_bytes(cells));
  const CellPatch patch = runs.patch(p, b.boxes);
  b.own_bytes = sums_bytes(set.nr) + (runs.in_place ? 0 : patch.bytes());
  const Index pixels = b.boxes.pixels();
  const double vectors = real(pixels) * real(machine.vectors(b.columns.size));
  constexpr double run_cycles = 0.1;  // Starting a run costs each vector of sums so much.
  b.estimate(
      layer, machine,
      kernel.cost * machine.multiply_cycles(pixels, round_up(b.columns.size, set.lanes), cells) +
          vectors *
              (machine.passes * CellResult::vector_cycles(p) + run_cycles * real(runs.count)) +
          (runs.in_place ? 0 : patch.cycles(p, real(4 * set.lanes))),
      real(p.taps() * runs.channels) * CellPanels::term_cycles(kernel.kind,
                                                               p.taps() == 1 ? p.weight.channel : 0,
                                                               p.weight.outer));
  return b;
}

/// Returns where the terms of each group's first column lie in its weight, in the order of the
/// runs.
std::vector<Index> weight_terms(const ConvProblem& p, const TermRuns& runs, CellKind kind) {
  std::vector<Index> terms;
  terms.reserve(p.groups * runs.count * runs.cells * cell_terms(kind));
  const Index rows = runs.count > 0 ? p.axes[0].kernel * p.axes[1].kernel : 0;
  for (Index number = 0; number < p.groups * rows; ++number) {
    const Index before = number / rows * p.in_channels;
    const Index row = number % rows / p.axes[1].kernel * p.weight.spatial[0] +
                      number % p.axes[1].kernel * p.weight.spatial[1];
    for (Index x = 0; x < p.axes[2].kernel; ++x) {
      for (Index channel = -before; channel < runs.channels - before; ++channel) {
        const bool is_own = channel >= 0 && channel < p.in_channels;
        terms.push_back(is_own ? row + x * p.weight.spatial[2] + channel * p.weight.channel
                               : CellPanels::filler);
      }
    }
    terms.resize(round_up(std::ssize(terms), cell_terms(kind)), CellPanels::filler);
  }
  return terms;
}

class DirectCells final : public CellPlan {
 public:
  DirectCells(const CellLayer& layer, const KernelSet& kernels, const CellKernel& kernel,
              const CellBlocking& blocking, int threads)
      : CellPlan(layer, kernels, blocking, threads,
                 concat("cells for ", kernel.name, " by ", layer.p.weight.outer, ' ',
                        layer.p.weight.channel, ' ', layer.p.axes.back().kernel)),
        kernel_(kernel),
        terms_(layer.p, kernel),
        patch_(terms_.patch(layer.p, blocking.boxes)),
        panels_(kernels, kernel, layer.p.types.weight, weight_terms(layer.p, terms_, kernel.kind),
                layer.p.weight.outer,
                {layer.p.groups, layer.p.out_channels, layer.p.weight_group}) {
    // Only the outermost axis of a box is ever cut short, so one list of rows serves all boxes.
    const PerPixelAxis<Window> windows =
        terms_.in_place ? with_batch(layer.p.batch, layer.p.axes) : patch_.windows;
    const PixelStrides strides = terms_.in_place ? layer.p.input : patch_.strides;
    const auto grid = [&](const BoxSizes& sizes, Index Window::*step) {
      std::vector<Index> offsets(pixels_in(sizes));
      for (Index number = 0; number < std::ssize(offsets); ++number) {
        Index digits = number;
        for (int axis = innermost; axis >= 0; digits /= sizes[axis--]) {
          offsets[number] += digits % sizes[axis] * (windows[axis].*step) * strides.pixel[axis] *
                             terms_.recoding.bytes;
        }
      }
      return offsets;
    };
    rows_ = grid(blocking.boxes.sizes(), &Window::stride);
    if (terms_.count == 0) return;
    runs_ =
        grid({1, windows[1].kernel, windows[2].kernel, terms_.joins_taps ? 1 : windows[3].kernel},
             &Window::dilation);
  }

  std::string describe() const override {
    return concat(kernel_.name, "; ", describe_tasks(), "; the input is ",
                  terms_.in_place ? "read in place" : "copied");
  }

  bool can_unpack() const override { return !blocking_.packs; }

  void run(const Operands& operands, const Context& context) const override {
    const bool careful = kernel_.kind == CellKind::bfloat16 && !context.flush_subnormals;
    const unsigned least =
        careful ? least_input(layer_, kernels_, operands, context, summary_.threads) : 0;
    for_each_task(operands, context, [&](const Task& task) {
      multiply(task,
               [&](const Cell* summary) { return careful && may_underflow(least, *summary); });
    });
  }

 private:
  void pack_block(const void* weight, Range columns, std::byte* to) const override {
    panels_.pack(weight, columns, to);
  }
  void unpack_block(const std::byte* from, Range columns, void* weight) const override {
    panels_.unpack(from, columns, weight);
  }

  /// Returns the terms of the box's first pixel.
  const std::byte* read_input(const Task& task) const {
    const ConvProblem& p = layer_.p;
    if (terms_.in_place) {
      Box corner = task.box;
      for (int axis = 0; axis < spatial_axes; ++axis) corner[axis + 1].first *= p.axes[axis].stride;
      return (Source(task.operands.input, p.types.input) + PixelStrides(p.input).offset(0, corner))
          .data;
    }
    std::byte* const patch = task.scratch + sums_bytes(set_.nr);
    if (terms_.count > 0)
      patch_.fill(p, kernels_, task.operands, {0, terms_.channels}, task.box, patch);
    return patch;
  }

  template <class MayUnderflow>
  void multiply(const Task& task, const MayUnderflow& may_underflow) const {
    const CellResult result(layer_.p, kernels_, task.operands, task.channel,
                            terms_.recoding.zero(task.operands), task.box);
    const std::byte* const input = read_input(task);
    for (Index done = 0; done < task.columns.size && !task.worker.cancelled(); done += set_.nr) {
      const Range columns = {task.columns.first + done,
                             std::min(set_.nr, task.columns.size - done)};
      const Index width = round_up(columns.size, set_.lanes);
      const std::byte* const panel = task.weights + done * blocking_.column_bytes;
      const auto* const summary = reinterpret_cast<const Cell*>(panel);
      CellProduct product = {.a = input,
                             .rows = rows_.data(),
                             .row_count = pixels_in(sizes_of(task.box)),
                             .runs = runs_.data(),
                             .run_count = terms_.count,
                             .run_cells = terms_.cells,
                             .b = summary + width,
                             .vectors = width / set_.lanes,
                             .c = {reinterpret_cast<Cell*>(task.scratch), width}};
      if (task.weights_are_cold) {
        product.prefetch = panel + width * blocking_.column_bytes;
        product.prefetch_bytes =
            std::min(set_.nr, task.columns.end() - columns.end()) * blocking_.column_bytes;
      }
      const auto kernel = may_underflow(summary) ? kernel_.multiply_gradually : kernel_.multiply;
      const auto form = [&](const CellProduct& part) {
        kernel_.kind == CellKind::bfloat16 ? sum_in_chunks(part, kernel) : kernel(part);
      };
      result.form(product, form, 0, columns);
    }
  }

  static void sum_in_chunks(const CellProduct& whole, void (*multiply)(const CellProduct&)) {
    const Blocks runs(whole.run_count, std::max<Index>(1, chunk_cells / whole.run_cells));
    const Blocks pieces(whole.run_cells, chunk_cells);
    CellProduct part = whole;
    part.prefetch_bytes /= runs.count * pieces.count;
    for (Index number = 0; number < runs.count * pieces.count; ++number, part.accumulate = true) {
      const Range run = runs[number / pieces.count];
      const Range piece = pieces[number % pieces.count];
      part.a = whole.a + piece.first * Index{sizeof(Cell)};
      part.runs = whole.runs + run.first;
      part.run_count = run.size;
      part.run_cells = piece.size;
      multiply(part);
      part.b += run.size * piece.size * whole.c.stride;
      part.prefetch = moved(part.prefetch, part.prefetch_bytes);
    }
  }

  const CellKernel& kernel_;
  TermRuns terms_;
  CellPatch patch_;
  CellPanels panels_;
  std::vector<Index> rows_;
  std::vector<Index> runs_;
};

Offer offer_cells(const CellLayer& layer, const Resources& resources, CellKind kind) {
  const ConvProblem& p = layer.p;
  const CellKernel* const kernel = find_cell_kernel(*resources.kernels, kind);
  if (kind == CellKind::bfloat16) {
    if (kernel == nullptr) return Refusal{"needs the instructions AVX512-BF16 or BFDOT"};
    if (p.pooled()) return Refusal{"cannot pool"};
    // A weight of 0 that fills up a cell could meet an infinity.
    if (p.in_channels == 0 || p.in_channels % 2 != 0)
      return Refusal{"needs an even number of input channels, or of terms"};
    if (p.taps() * p.in_channels > chunk_cells * longest_chain / 2)
      return Refusal{concat("needs sums of at most ", chunk_cells * longest_chain / 2, " terms")};
  } else if (kernel == nullptr) {
    return Refusal{"needs the instructions VNNI or SDOT"};
  } else if (size_of(p.types.weight) > term_bytes(kind)) {
    return Refusal{"needs weights that fit in 8 bits"};
  }
  // The pixels of a box, with their input and output, should stay in L2 from panel to panel.
  constexpr Index box_bytes = 192 << 10;
  constexpr Index most_pixels = 1536;
  const Index pixel_bytes =
      layer.channels() * term_bytes(kind) +
      std::min<Index>(layer.columns(), 4 * resources.kernels->cells->nr) * size_of(p.types.output);
  const Index pixels = std::clamp(box_bytes / pixel_bytes, 2 * CellResult::most_rows, most_pixels);
  return bid_on_cells(
      layer, resources, {std::min(pixels, pixels_in(layer.pixels())), layer.columns()},
      [=](const Machine& machine, const CellLimits& limits) {
        return block_direct(layer, *kernel, machine, limits);
      },
      [=, kernels = resources.kernels](const CellBlocking& blocking, int threads) {
        return std::make_shared<DirectCells>(layer, *kernels, *kernel, blocking, threads);
      });
}

/// Small groups of integers share a vector.
CellLayer in_vectors(const ConvProblem& p, const Resources& resources) {
  constexpr Index most_terms = 4096;  // Each group lists the terms of all.
  const bool is_small = p.taps() * p.in_channels <= most_terms;
  return {p, groups_dividing(p, is_small ? resources.kernels->cells->lanes / p.out_channels : 1)};
}

}  // namespace

Offer offer_int8(const ConvProblem& p, const BidRequest& request) {
  return offer_cells(in_vectors(p, request.resources), request.resources, CellKind::int8);
}
Offer offer_int16(const ConvProblem& p, const BidRequest& request) {
  return offer_cells(in_vectors(p, request.resources), request.resources, CellKind::int16);
}
Offer offer_bf16(const ConvProblem& p, const BidRequest& request) {
  if (p.types.input != DType::bfloat16) return Refusal{"needs bfloat16"};
  return offer_cells({p, 1}, request.resources, CellKind::bfloat16);
}

Offer offer_int8(const MatmulProblem& p, const BidRequest& request) {
  return offer_cells(CellLayer(p), request.resources, CellKind::int8);
}
Offer offer_int16(const MatmulProblem& p, const BidRequest& request) {
  return offer_cells(CellLayer(p), request.resources, CellKind::int16);
}
Offer offer_bf16(const MatmulProblem& p, const BidRequest& request) {
  if (p.types.input != DType::bfloat16) return Refusal{"needs bfloat16"};
  if (p.bias.row != 0 || p.prepared == Factor::a) return Refusal{"needs the weights on the right"};
  constexpr Index few_rows = 4;  // So few are quicker as dot products, which pack nothing.
  if (p.prepared == Factor::neither && p.m <= few_rows && p.b.row == 1)
    return Refusal{"needs more rows, to repay its packing"};
  return offer_cells(CellLayer(p), request.resources, CellKind::bfloat16);
}

}  // namespace faltung
