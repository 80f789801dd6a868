// depthwise, for integers: each channel has a lane. A cell holds one channel's inputs from several
// rows, so one instruction takes a whole column of a 3x3 filter.
#include "core/text.hpp"
#include "solvers/cells/plan.hpp"

namespace faltung {
namespace {

/// Returns the number of cells that a column of the filter takes.
Index column_cells(const ConvProblem& p, CellKind kind) {
  return ceil_div(p.axes[0].kernel * p.axes[1].kernel, cell_terms(kind));
}

/// The scratch of a task: the sums, the interleaved rows for one row of outputs, and the patch.
struct DepthwiseScratch {
  Recoding recoding;
  CellPatch patch;
  Index row_cells;
  Index rows_at;
  Index patch_at;

  DepthwiseScratch(const ConvProblem& p, const CellSet& set, const CellKernel& kernel,
                   const CellBlocking& b)
      : recoding(p.types.input, 1, kernel.signed_bytes),
        patch(p, b.columns.size, b.boxes.sizes(), recoding),
        row_cells(round_up(patch.strides.pixel[2] + set.lanes, 16)),
        rows_at(CellResult::most_rows * set.nr * Index{sizeof(Cell)}),
        patch_at(rows_at + column_cells(p, kernel.kind) * row_cells * Index{sizeof(Cell)}) {}
};

CellBlocking block_depthwise(const CellLayer& layer, const CellKernel& kernel,
                             const Machine& machine, const CellLimits& limits) {
  const ConvProblem& p = layer.p;
  const CellSet& set = *machine.resources.kernels->cells;
  const Blocks columns(p.groups, limits.columns, set.nr);
  // The interleaved rows should stay in L1.
  const Index high = column_cells(p, kernel.kind);
  const Window& x = p.axes.back();
  BoxSizes lengths = layer.pixels();
  const Blocks pieces(
      x.output,
      std::min(limits.pixels, std::max(CellResult::most_rows / 3,
                                       machine.l1 / 2 / (high * columns.size * x.stride))));
  lengths[innermost] = pieces.size;
  Boxes boxes(lengths, limits.pixels);
  boxes[innermost] = pieces;

  CellBlocking b(layer, machine, boxes, columns, column_bytes(high * x.kernel));
  const DepthwiseScratch scratch(p, set, kernel, b);
  b.own_bytes = scratch.patch_at + scratch.patch.bytes();
  // These are the cycles of a row's calls for each panel, and of interleaving a vector of cells.
  constexpr double row = 100;
  constexpr double interleaved = 1.25;
  const double rows = real(boxes.pixels() / pieces.size);
  const double vectors = real(boxes.pixels() * machine.vectors(columns.size));
  b.estimate(
      layer, machine,
      scratch.patch.cycles(p, real(4 * set.lanes)) +
          rows * row * real(ceil_div(columns.size, set.nr)) +
          machine.passes * (rows * interleaved * real(high * machine.vectors(scratch.row_cells)) +
                            vectors * (0.7 * kernel.cost * real(high * x.kernel) +
                                       CellResult::vector_cycles(p))),
      real(p.taps()));
  return b;
}

/// Returns where a channel's taps lie in the weight, column by column.
std::vector<Index> filter_terms(const ConvProblem& p, CellKind kind) {
  std::vector<Index> terms;
  for (Index x = 0; x < p.axes[2].kernel; ++x) {
    for (Index z = 0; z < p.axes[0].kernel; ++z) {
      for (Index y = 0; y < p.axes[1].kernel; ++y)
        terms.push_back(z * p.weight.spatial[0] + y * p.weight.spatial[1] +
                        x * p.weight.spatial[2]);
    }
    terms.resize(round_up(std::ssize(terms), cell_terms(kind)), Panels::filler);
  }
  return terms;
}

class DepthwiseCells final : public CellPlan {
 public:
  DepthwiseCells(const CellLayer& layer, const KernelSet& kernels, const CellKernel& kernel,
                 const CellBlocking& blocking, int threads)
      : CellPlan(layer, kernels, blocking, threads, concat("columns of taps for ", kernel.name)),
        kernel_(kernel),
        scratch_(layer.p, set_, kernel, blocking),
        panels_(kernels, kernel, layer.p.types.weight, filter_terms(layer.p, kernel.kind),
                layer.p.weight_group) {
    const PerPixelAxis<Window>& windows = scratch_.patch.windows;
    const auto tap = [&](int axis, Index number) {
      return number * windows[axis].dilation * scratch_.patch.strides.pixel[axis];
    };
    for (Index z = 0; z < windows[1].kernel; ++z) {
      for (Index y = 0; y < windows[2].kernel; ++y) tap_rows_.push_back(tap(1, z) + tap(2, y));
    }
    for (Index x = 0; x < windows[3].kernel; ++x) {
      for (Index cell = 0; cell < column_cells(layer.p, kernel.kind); ++cell)
        taps_.push_back(cell * scratch_.row_cells + tap(3, x));
    }
  }

  std::string describe() const override { return concat(kernel_.name, "; ", describe_tasks()); }
  bool can_unpack() const override { return !blocking_.packs; }

  void run(const Operands& operands, const Context& context) const override {
    for_each_task(operands, context, [&](const Task& task) { run_task(task); });
  }

 private:
  void pack_block(const void* weight, Range columns, std::byte* to) const override {
    panels_.pack(weight, columns, to);
  }
  void unpack_block(const std::byte* from, Range columns, void* weight) const override {
    panels_.unpack(from, columns, weight);
  }

  void run_task(const Task& task) const {
    const CellPatch& patch = scratch_.patch;
    std::byte* const input = task.scratch + scratch_.patch_at;
    patch.fill(layer_.p, kernels_, task.operands, task.columns, task.box, input);
    const CellResult result(layer_.p, kernels_, task.operands, task.channel,
                            scratch_.recoding.zero(task.operands));
    const Index rows = pixels_in(sizes_of(task.box)) / task.box[innermost].size;
    for (Index number = 0; number < rows && !task.worker.cancelled(); ++number) {
      Box row = task.box;
      Index offset = 0;
      Index digits = number;
      for (int axis = innermost - 1; axis >= 0; digits /= task.box[axis--].size) {
        const Index at = digits % task.box[axis].size;
        row[axis] = {row[axis].first + at, 1};
        offset += at * patch.windows[axis].stride * patch.strides.pixel[axis];
      }
      filter_row(task, input + offset, row, result);
    }
  }

  void filter_row(const Task& task, const std::byte* input, const Box& row,
                  const CellResult& result) const {
    const Window& x = scratch_.patch.windows[innermost];
    const Index pixel = scratch_.patch.strides.pixel[innermost];
    auto* const cells = reinterpret_cast<Cell*>(task.scratch + scratch_.rows_at);
    // A term of 16 bits is a byte with a zero after it.
    const Index each = cell_terms(kernel_.kind);
    for (Index first = 0; first < std::ssize(tap_rows_); first += each) {
      std::array<const std::byte*, 4> rows{};
      for (Index at = first; at < std::min(first + each, std::ssize(tap_rows_)); ++at)
        rows[(at - first) * term_bytes(kernel_.kind)] = input + tap_rows_[at];
      set_.interleave(rows.data(), cells + first / each * scratch_.row_cells,
                      x.reach(row[innermost].size) * pixel);
    }
    const Blocks chunks(row[innermost].size, CellResult::most_rows);
    for (Index done = 0; done < task.columns.size; done += set_.nr) {
      const Range columns = {task.columns.first + done,
                             std::min(set_.nr, task.columns.size - done)};
      const Index width = round_up(columns.size, set_.lanes);
      const auto* const panel =
          reinterpret_cast<const Cell*>(task.weights + done * blocking_.column_bytes);
      const Rows<Cell> sums = {reinterpret_cast<Cell*>(task.scratch), width};
      for (Index chunk = 0; chunk < chunks.count; ++chunk) {
        kernel_.filter({.a = cells + done + chunks[chunk].first * x.stride * pixel,
                        .outputs = chunks[chunk].size,
                        .output_step = x.stride * pixel,
                        .taps = taps_.data(),
                        .tap_count = std::ssize(taps_),
                        .b = panel + width,
                        .vectors = width / set_.lanes,
                        .c = sums});
        result.store(sums, row, chunks[chunk], columns, panel);
      }
    }
  }

  const CellKernel& kernel_;
  DepthwiseScratch scratch_;
  Panels panels_;
  std::vector<Index> tap_rows_;  ///< The filter's rows lie at these offsets in the patch.
  std::vector<Index> taps_;
};

}  // namespace

Offer offer_integer_depthwise(const ConvProblem& p, const BidRequest& request) {
  if (p.in_channels != 1 || p.out_channels != 1)
    return Refusal{"needs one input and one output channel in each group"};
  const KernelSet* const kernels = request.resources.kernels;
  const CellKernel* const kernel = &integer_kernel(*kernels, p.types.weight);
  const CellLayer layer(p);
  constexpr Index most_pixels = 4096;
  constexpr Index most_columns = 256;
  return bid_on_cells(
      layer, request.resources,
      {std::min(most_pixels, pixels_in(layer.pixels())), std::min(most_columns, p.groups)},
      [=](const Machine& machine, const CellLimits& limits) {
        return block_depthwise(layer, *kernel, machine, limits);
      },
      [=](const CellBlocking& blocking, int threads) {
        return std::make_shared<DepthwiseCells>(layer, *kernels, *kernel, blocking, threads);
      });
}

}  // namespace faltung
