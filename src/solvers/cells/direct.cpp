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
  bool in_place;
  bool joins_taps;  ///< A run holds a whole row of taps, and else one tap.
  Index count;
  Index cells;  ///< A run has so many.

  TermRuns(const ConvProblem& p, const CellKernel& kernel)
      : recoding(p.types.input, term_bytes(kernel.kind), kernel.signed_bytes) {
    const Window& x = p.axes.back();
    const bool whole_cells = p.in_channels % cell_terms(kernel.kind) == 0;
    in_place = !recoding.changes() && whole_cells && p.input.channel == 1 &&
               std::ranges::all_of(p.axes, [](const Window& w) {
                 return w.pad == 0 && w.reach(w.output) <= w.input;
               });
    joins_taps = in_place ? x.dilation * p.input.spatial.back() == p.in_channels
                          : x.dilation == 1 || !whole_cells;
    const Index taps = joins_taps ? x.kernel : 1;
    count = p.in_channels > 0 ? p.taps() / taps : 0;
    cells = ceil_div(taps * p.in_channels, cell_terms(kernel.kind));
  }

  CellPatch patch(const ConvProblem& p, const Boxes& boxes) const {
    return {p, p.in_channels, boxes.sizes(), recoding, joins_taps};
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
      real(p.taps() * p.in_channels) *
          Panels::term_cycles(p.taps() == 1 ? p.weight.channel : 0, p.weight.outer));
  return b;
}

/// Returns where the terms of a column lie in the weight, in the order of the runs.
std::vector<Index> weight_terms(const ConvProblem& p, const TermRuns& runs, CellKind kind) {
  std::vector<Index> terms;
  terms.reserve(runs.count * runs.cells * cell_terms(kind));
  const auto& [planes, rows, columns] = p.axes;
  for (Index z = 0; z < planes.kernel; ++z) {
    for (Index y = 0; y < rows.kernel; ++y) {
      for (Index x = 0; x < columns.kernel; ++x) {
        const Index tap =
            z * p.weight.spatial[0] + y * p.weight.spatial[1] + x * p.weight.spatial[2];
        for (Index channel = 0; channel < p.in_channels; ++channel)
          terms.push_back(tap + channel * p.weight.channel);
      }
      terms.resize(round_up(std::ssize(terms), cell_terms(kind)), Panels::filler);
    }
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
                layer.p.weight.outer) {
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
      patch_.fill(p, kernels_, task.operands, {0, p.in_channels}, task.box, patch);
    return patch;
  }

  template <class MayUnderflow>
  void multiply(const Task& task, const MayUnderflow& may_underflow) const {
    const CellResult result(layer_.p, kernels_, task.operands, task.channel,
                            terms_.recoding.zero(task.operands));
    const std::byte* const input = read_input(task);
    const Blocks chunks(pixels_in(sizes_of(task.box)), CellResult::most_rows, set_.mr);
    for (Index done = 0; done < task.columns.size && !task.worker.cancelled(); done += set_.nr) {
      const Range columns = {task.columns.first + done,
                             std::min(set_.nr, task.columns.size - done)};
      const Index width = round_up(columns.size, set_.lanes);
      const std::byte* const panel = task.weights + done * blocking_.column_bytes;
      const auto* const summary = reinterpret_cast<const Cell*>(panel);
      CellProduct product = {.a = input,
                             .rows = nullptr,
                             .row_count = 0,
                             .runs = runs_.data(),
                             .run_count = terms_.count,
                             .run_cells = terms_.cells,
                             .b = summary + width,
                             .vectors = width / set_.lanes,
                             .c = {reinterpret_cast<Cell*>(task.scratch), width}};
      if (task.weights_are_cold) {
        product.prefetch = panel + width * blocking_.column_bytes;
        product.prefetch_lines =
            std::min(set_.nr, task.columns.end() - columns.end()) * blocking_.column_bytes / 64;
      }
      for (Index chunk = 0; chunk < chunks.count; ++chunk, product.prefetch_lines = 0) {
        product.rows = rows_.data() + chunks[chunk].first;
        product.row_count = chunks[chunk].size;
        if (kernel_.kind == CellKind::bfloat16) {
          sum_in_chunks(product,
                        may_underflow(summary) ? kernel_.multiply_gradually : kernel_.multiply);
        } else {
          kernel_.multiply(product);
        }
        result.store(product.c, task.box, chunks[chunk], columns, summary);
      }
    }
  }

  static void sum_in_chunks(const CellProduct& whole, void (*multiply)(const CellProduct&)) {
    const Blocks runs(whole.run_count, std::max<Index>(1, chunk_cells / whole.run_cells));
    const Blocks pieces(whole.run_cells, chunk_cells);
    CellProduct part = whole;
    for (Index number = 0; number < runs.count * pieces.count; ++number, part.accumulate = true) {
      const Range run = runs[number / pieces.count];
      const Range piece = pieces[number % pieces.count];
      part.a = whole.a + piece.first * Index{sizeof(Cell)};
      part.runs = whole.runs + run.first;
      part.run_count = run.size;
      part.run_cells = piece.size;
      multiply(part);
      const Index cells = run.size * piece.size * whole.c.stride;
      const Index lines = std::min(part.prefetch_lines, cells * Index{sizeof(Cell)} / 64);
      part.b += cells;
      part.prefetch += lines * 64;
      part.prefetch_lines -= lines;
    }
  }

  const CellKernel& kernel_;
  TermRuns terms_;
  CellPatch patch_;
  Panels panels_;
  std::vector<Index> rows_;
  std::vector<Index> runs_;
};

Offer offer_cells(const CellLayer& layer, const Resources& resources, CellKind kind) {
  const ConvProblem& p = layer.p;
  const CellKernel* const kernel = find_cell_kernel(*resources.kernels, kind);
  if (kind == CellKind::bfloat16) {
    if (p.types.input != DType::bfloat16) return Refusal{"needs bfloat16"};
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
      p.in_channels * term_bytes(kind) +
      std::min<Index>(p.out_channels, 4 * resources.kernels->cells->nr) * size_of(p.types.output);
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

}  // namespace

Offer offer_int8(const ConvProblem& p, const BidRequest& request) {
  return offer_cells({p, 1}, request.resources, CellKind::int8);
}
Offer offer_int16(const ConvProblem& p, const BidRequest& request) {
  return offer_cells({p, 1}, request.resources, CellKind::int16);
}
Offer offer_bf16(const ConvProblem& p, const BidRequest& request) {
  return offer_cells({p, 1}, request.resources, CellKind::bfloat16);
}

Offer offer_int8(const MatmulProblem& p, const BidRequest& request) {
  return offer_cells(CellLayer(p), request.resources, CellKind::int8);
}
Offer offer_int16(const MatmulProblem& p, const BidRequest& request) {
  return offer_cells(CellLayer(p), request.resources, CellKind::int16);
}
Offer offer_bf16(const MatmulProblem& p, const BidRequest& request) {
  if (p.bias.row != 0 || p.prepared == Factor::a) return Refusal{"needs the weights on the right"};
  return offer_cells(CellLayer(p), request.resources, CellKind::bfloat16);
}

}  // namespace faltung
