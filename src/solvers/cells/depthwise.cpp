// depthwise, for integers: each channel has a lane. A cell holds one channel's inputs from several
// rows, so one instruction takes a whole column of a 3x3 filter. If the filter has a single row, a
// cell holds neighbouring taps of that.
#include "core/text.hpp"
#include "solvers/cells/plan.hpp"

namespace faltung {
namespace {

/// How the filter's taps are put into cells.
struct FilterCells {
  Index each;     ///< A cell has so many terms.
  bool is_flat;   ///< The filter has a single row.
  Index layers;   ///< The input is interleaved so many times, for that many cells of a column.
  Index columns;  ///< A sum takes so many cells from each layer.

  FilterCells(const ConvProblem& p, CellKind kind)
      : each(cell_terms(kind)),
        is_flat(p.taps() == p.axes[2].kernel && p.taps() >= each),
        layers(ceil_div(p.axes[0].kernel * p.axes[1].kernel, each)),
        columns(ceil_div(p.axes[2].kernel, is_flat ? each : 1)) {}

  /// Returns where a channel's taps lie in the weight, in the order of the cells.
  std::vector<Index> terms(const ConvProblem& p) const {
    std::vector<Index> all;
    for (Index x = 0; x < p.axes[2].kernel; ++x) {
      for (Index row = 0; row < p.axes[0].kernel * p.axes[1].kernel; ++row) {
        all.push_back(row / p.axes[1].kernel * p.weight.spatial[0] +
                      row % p.axes[1].kernel * p.weight.spatial[1] + x * p.weight.spatial[2]);
      }
      if (!is_flat) all.resize(round_up(std::ssize(all), each), CellPanels::filler);
    }
    all.resize(layers * columns * each, CellPanels::filler);
    return all;
  }
};

/// So many cells should stay in L1.
Index cached_cells() { return static_cast<Index>(cpu().l1_bytes / sizeof(Cell) / 2); }

/// The scratch of a task: the sums, the cells of one panel for a band of rows, and the patch.
struct DepthwiseScratch {
  FilterCells filter;
  Recoding recoding;
  CellPatch patch;
  bool in_place;  ///< The cells are made straight from the input.
  Index pixel_cells;
  Index layer_cells;
  Index band;
  Index cells_at;
  Index patch_at;

  DepthwiseScratch(const ConvProblem& p, const CellSet& set, const CellKernel& kernel,
                   const CellBlocking& b)
      : filter(p, kernel.kind),
        recoding(p.types.input, 1, kernel.signed_bytes),
        patch(p, b.columns.size, b.boxes.sizes(), recoding),
        in_place(p.padding_mode == PaddingMode::zeros && p.input.channel == 1 && !filter.is_flat &&
                 patch.windows[innermost].stride == p.axes[2].stride &&
                 patch.windows[innermost].dilation == p.axes[2].dilation),
        pixel_cells(std::min(set.nr, round_up(b.columns.size, set.lanes))),
        layer_cells(round_up(patch.windows[innermost].input * pixel_cells, 16)),
        band(Blocks(b.boxes.pixels() / b.boxes[innermost].size,
                    std::max<Index>(1, cached_cells() / (filter.layers * layer_cells)))
                 .size),
        cells_at(CellResult::most_rows * set.nr * Index{sizeof(Cell)}),
        patch_at(cells_at + band * filter.layers * layer_cells * Index{sizeof(Cell)}) {}

  /// The last cell of a flat filter may read taps that are not there.
  Index bytes() const {
    const Index beyond = patch.windows[innermost].dilation * patch.strides.pixel[innermost];
    return patch_at +
           (in_place ? 0 : patch.bytes() + (filter.is_flat ? round_up(3 * beyond, 64) : 0));
  }
};

CellBlocking block_depthwise(const CellLayer& layer, const CellKernel& kernel,
                             const Machine& machine, const CellLimits& limits) {
  const ConvProblem& p = layer.p;
  const CellSet& set = *machine.resources.kernels->cells;
  const FilterCells filter(p, kernel.kind);
  const Blocks columns(p.groups, limits.columns, set.nr);
  // A row is cut where its cells would leave L1, but not into pieces that are mostly overlap.
  const Window& x = p.axes.back();
  const Index cached = cached_cells() / (filter.layers * std::min(set.nr, columns.size) * x.stride);
  const Blocks pieces(x.output, std::min(limits.pixels, std::max({cached, x.span(), Index{16}})));
  BoxSizes lengths = layer.pixels();
  lengths[innermost] = pieces.size;
  Boxes boxes(lengths, limits.pixels);
  boxes[innermost] = pieces;

  CellBlocking b(layer, machine, boxes, columns, column_bytes(filter.layers * filter.columns));
  const DepthwiseScratch scratch(p, set, kernel, b);
  b.own_bytes = scratch.bytes();
  // These are the cycles of the calls for a band and for a layer of a row, those of making a vector
  // of cells, and those of multiplying one.
  constexpr double band = 200;
  constexpr double row = 40;
  constexpr double made = 1.5;
  constexpr double multiplied = 0.8;
  const double rows = real(boxes.pixels() / pieces.size);
  const double vectors =
      real(filter.layers * scratch.patch.windows[innermost].input) * made +
      real(pieces.size) * (multiplied * kernel.cost * real(filter.layers * filter.columns) +
                           CellResult::vector_cycles(p));
  const double calls = band / real(scratch.band) + row * real(filter.layers);
  b.estimate(layer, machine,
             (scratch.in_place ? 0 : scratch.patch.cycles(p, real(4 * set.lanes))) +
                 rows * (calls * real(ceil_div(columns.size, set.nr)) +
                         vectors * machine.passes * real(machine.vectors(columns.size))),
             real(p.taps()));
  return b;
}

class DepthwiseCells final : public CellPlan {
 public:
  DepthwiseCells(const CellLayer& layer, const KernelSet& kernels, const CellKernel& kernel,
                 const CellBlocking& blocking, int threads)
      : CellPlan(layer, kernels, blocking, threads, concat("filters for ", kernel.name)),
        kernel_(kernel),
        scratch_(layer.p, set_, kernel, blocking),
        panels_(kernels, kernel, layer.p.types.weight, scratch_.filter.terms(layer.p),
                layer.p.weight_group) {
    const FilterCells& filter = scratch_.filter;
    const Window& x = scratch_.patch.windows[innermost];
    const auto bytes = [&](Index layers, Index pixels) {
      return (layers * scratch_.layer_cells + pixels * scratch_.pixel_cells) * Index{sizeof(Cell)};
    };
    for (Index column = 0; column < filter.columns; ++column) {
      for (Index at = 0; at < filter.layers; ++at)
        taps_.push_back(bytes(at, column * (filter.is_flat ? filter.each : 1) * x.dilation));
    }
    for (Index row = 0; row < scratch_.band; ++row) {
      for (Index at = 0; at < x.output; ++at)
        outputs_.push_back(bytes(row * filter.layers, at * x.stride));
    }
  }

  std::string describe() const override { return concat(kernel_.name, "; ", describe_tasks()); }
  bool can_unpack() const override { return !blocking_.packs; }

  void run(const Operands& operands, const Context& context) const override {
    for_each_task(operands, context, [&](const Task& task) { run_task(task); });
  }

 private:
  /// The bytes from which a task makes its cells: the input, or the patch.
  struct Image {
    const std::byte* data;  ///< It points at the task's first channel.
    PixelStrides strides;
    PerPixelAxis<Window> windows;
    Box box;
    int flip;
  };

  void pack_block(const void* weight, Range columns, std::byte* to) const override {
    panels_.pack(weight, columns, to);
  }
  void unpack_block(const std::byte* from, Range columns, void* weight) const override {
    panels_.unpack(from, columns, weight);
  }

  Image read_input(const Task& task) const {
    const ConvProblem& p = layer_.p;
    if (scratch_.in_place) {
      return {static_cast<const std::byte*>(task.operands.input) + task.columns.first, p.input,
              with_batch(p.batch, p.axes), task.box, scratch_.recoding.flip};
    }
    std::byte* const patch = task.scratch + scratch_.patch_at;
    scratch_.patch.fill(p, kernels_, task.operands, task.columns, task.box, patch);
    Box box = task.box;
    for (Range& range : box) range.first = 0;
    return {patch, scratch_.patch.strides, scratch_.patch.windows, box, 0};
  }

  void run_task(const Task& task) const {
    const Image image = read_input(task);
    const std::int32_t zero = scratch_.recoding.zero(task.operands);
    const CellResult result(layer_.p, kernels_, task.operands, task.channel, zero, task.box);
    const Index width = task.box[innermost].size;
    const Index rows = pixels_in(sizes_of(task.box)) / width;
    // The list of outputs is for rows of the full width.
    const Index band = width == blocking_.boxes[innermost].size ? scratch_.band : 1;

    const Window& x = image.windows[innermost];
    const Index start = image.box[innermost].first * x.stride - x.pad;
    const Index reach = x.reach(width);
    const Index before = std::clamp<Index>(-start, 0, reach);
    const Index inside = std::clamp<Index>(x.input - start, before, reach) - before;
    // A term of 16 bits is a byte with a zero after it.
    const Cell terms = kernel_.kind == CellKind::int8 ? 0x01010101 : 0x00010001;
    Interleaving pattern = {.pixels = inside,
                            .step = image.strides.pixel[innermost],
                            .flip = image.flip,
                            .padding = static_cast<std::uint8_t>(zero) * terms,
                            .before = before,
                            .after = reach - before - inside,
                            .to = {nullptr, scratch_.pixel_cells}};
    auto* const cells = reinterpret_cast<Cell*>(task.scratch + scratch_.cells_at);
    BoxSizes next{};
    for (Index first = 0; first < rows && !task.worker.cancelled(); first += band) {
      const Index count = std::min(band, rows - first);
      const BoxSizes top = next;
      for (Index done = 0; done < task.columns.size; done += set_.nr) {
        pattern.count = std::min(set_.nr, task.columns.size - done);
        pattern.to.data = cells;
        next = top;
        for (Index row = 0; row < count; ++row) {
          interleave(image, next, done + (start + before) * pattern.step, pattern);
          for (int axis = innermost - 1; axis >= 0 && ++next[axis] == task.box[axis].size; --axis)
            next[axis] = 0;
        }
        filter(task, cells, {first * width, count * width}, {done, pattern.count}, result);
      }
    }
  }

  /// Makes the layers of cells for the box's row `at`, and moves pattern.to on past them. `offset`
  /// leads to the first byte within a row of the image.
  void interleave(const Image& image, const BoxSizes& at, Index offset,
                  Interleaving& pattern) const {
    const auto position = [&](int axis, Index tap) {
      const Window& w = image.windows[axis];
      return (image.box[axis].first + at[axis]) * w.stride + tap * w.dilation - w.pad;
    };
    Index slot = 0;
    const auto add = [&](const std::byte* row) {
      pattern.rows[slot] = row;
      if ((slot += term_bytes(kernel_.kind)) < Index{sizeof(Cell)}) return;
      set_.interleave(pattern);
      pattern.to.data += scratch_.layer_cells;
      slot = 0;
    };
    const auto& [images, planes, rows, columns] = image.windows;
    offset += position(0, 0) * image.strides.pixel[0];
    for (Index plane = 0; plane < planes.kernel; ++plane) {
      for (Index row = 0; row < rows.kernel; ++row) {
        const Index z = position(1, plane);
        const Index y = position(2, row);
        const bool pads =
            pattern.pixels == 0 || z < 0 || z >= planes.input || y < 0 || y >= rows.input;
        add(pads ? nullptr
                 : image.data + (offset + z * image.strides.pixel[1] + y * image.strides.pixel[2]));
      }
    }
    const Index missing = slot == 0 ? 0 : scratch_.filter.each - slot / term_bytes(kernel_.kind);
    for (Index tap = 1; tap <= missing; ++tap) {
      add(scratch_.filter.is_flat ? pattern.rows[0] + tap * columns.dilation * pattern.step
                                  : nullptr);
    }
  }

  /// `columns` counts from the task's first.
  void filter(const Task& task, const Cell* cells, Range pixels, Range columns,
              const CellResult& result) const {
    const Index width = round_up(columns.size, set_.lanes);
    const auto* const panel =
        reinterpret_cast<const Cell*>(task.weights + columns.first * blocking_.column_bytes);
    const CellProduct product = {.a = reinterpret_cast<const std::byte*>(cells),
                                 .rows = outputs_.data(),
                                 .row_count = pixels.size,
                                 .runs = taps_.data(),
                                 .run_count = std::ssize(taps_),
                                 .run_cells = 1,
                                 .b = panel + width,
                                 .vectors = width / set_.lanes,
                                 .c = {reinterpret_cast<Cell*>(task.scratch), width}};
    result.form(product, [&](const CellProduct& part) { kernel_.filter(part); }, pixels.first,
                {task.columns.first + columns.first, columns.size});
  }

  const CellKernel& kernel_;
  DepthwiseScratch scratch_;
  CellPanels panels_;
  std::vector<Index> taps_;
  std::vector<Index> outputs_;  ///< These two lists lead to a band's cells, in bytes.
};

}  // namespace

Offer offer_integer_depthwise(const ConvProblem& p, const BidRequest& request) {
  if (p.in_channels != 1 || p.out_channels != 1)
    return Refusal{"needs one input and one output channel in each group"};
  const KernelSet* const kernels = request.resources.kernels;
  const CellKernel* const kernel = &integer_kernel(*kernels, p.types.weight);
  const CellLayer layer(p);
  constexpr Index most_pixels = 4096;
  return bid_on_cells(
      layer, request.resources, {std::min(most_pixels, pixels_in(layer.pixels())), p.groups},
      [=](const Machine& machine, const CellLimits& limits) {
        return block_depthwise(layer, *kernel, machine, limits);
      },
      [=](const CellBlocking& blocking, int threads) {
        return std::make_shared<DepthwiseCells>(layer, *kernels, *kernel, blocking, threads);
      });
}

}  // namespace faltung
