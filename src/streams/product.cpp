// Runs a convolution along time as one product. A frame holds its channels side by side, so the
// micro-kernel reads each window where it lies, through a table. Nothing is copied, and a chunk of
// any length is a single call.
#include "core/text.hpp"
#include "streams/processor.hpp"
#include "streams/sharing.hpp"

namespace faltung::streams {
namespace {

/// The weights as the right factor, whose terms run by tap and then by channel, and the tables of
/// the left one.
template <class T>
struct PackedFilter {
  /// A call of the micro-kernel takes at most so many steps.
  static constexpr Index most_rows = 192;

  /// Longer sums are formed in levels, which bounds their rounding errors.
  static constexpr Index most_terms = 512;

  void (*multiply)(const Product<T>&);
  std::shared_ptr<void> weights;
  Index panel_width;
  std::vector<Offset> rows;
  std::vector<Offset> terms;

  PackedFilter(const Filtering& f, const KernelSet& kernels) {
    const auto& micro = entry_for<MicroKernel<T>>(*kernels.micro_kernels[0], f.output.type);
    multiply = micro.multiply;
    const OwnedView given = f.layer->weight();
    const View& weight = given.view;
    const Index frame = f.input.frames.strides[f.input.frames.axis];
    for (Index row = 0; row < most_rows; ++row)
      rows.push_back(static_cast<Offset>(row * f.input.stride.hop * frame));
    for (Index tap = 0; tap < f.taps; ++tap) {
      for (Index channel = 0; channel < weight.shape[1]; ++channel)
        terms.push_back(static_cast<Offset>(tap * f.dilation * frame + channel));
    }
    const Index nr = micro.shape.nr;
    const Index width = std::min(nr, round_up(weight.shape[0], Index{64 / sizeof(T)}));
    weights = allocate_once(round_up(weight.shape[0], width) * terms.size() * sizeof(T),
                            "packed weights");
    micro.pack_b(
        {.from = weight.data,
         .lines = {weight.shape[0], weight.strides[0]},
         .terms = {{f.taps, weight.strides[f.output.axis]}, {weight.shape[1], weight.strides[1]}},
         .to = static_cast<T*>(weights.get()),
         .width = width,
         .panel = width * std::ssize(terms)});
    panel_width = width;
    if constexpr (std::same_as<T, float>) {
      if (weight.shape[0] <= kernels.kernels.f32.lanes && weight.shape[1] % 2 == 0 &&
          std::ssize(terms) <= most_terms) {
        pair_terms();
        multiply = kernels.operators->signals->multiply_narrow;
      }
    }
  }

  /// Interleaves each two rows of the one panel.
  void pair_terms() const {
    for (Index term = 0; term < std::ssize(terms); term += 2) {
      T* const both = static_cast<T*>(weights.get()) + term * panel_width;
      const std::vector<T> apart(both, both + 2 * panel_width);
      for (Index at = 0; at < 2 * panel_width; ++at)
        both[at] = apart[at % 2 * panel_width + at / 2];
    }
  }
};

template <class T>
class FrameProduct final : public Cloneable<FrameProduct<T>> {
 public:
  FrameProduct(const Filtering& f, const KernelSet& kernels)
      : f_(f),
        map_(std::get<const OperatorKernels<T>&>(
                 std::tie(kernels.operators->f32, kernels.operators->f64))
                 .map),
        packed_(shared_form<PackedFilter<T>>(
            f.layer,
            concat("frames ", kernels.name, ' ', f.input.frames.bytes, ' ', f.input.stride.hop, ' ',
                   f.dilation, ' ', f.output.axis),
            f, kernels)),
        columns_(f.output.shape[1]),
        terms_(std::ssize(packed_->terms), PackedFilter<T>::most_terms) {}

  std::string describe() const override { return "product of frames"; }

  std::optional<double> uniform_work() const override {
    return real(f_.output.shape[0]) * real(columns_ * terms_.total);
  }

  void run(const Work& work) override {
    // Waking a thread and handing it the frames takes as long as so many multiply-adds.
    constexpr double least_work_each = 1 << 19;
    const Index images = f_.output.shape[0];
    const double total = real(work.steps * images) * real(columns_ * terms_.total);
    const auto team =
        static_cast<int>(std::clamp<double>(total / least_work_each, 1, work.threads));
    // Threads that share the panels each need all weights, so with few rows they divide those.
    const Index nr = packed_->panel_width;
    const bool by_panel = columns_ >= team * nr && work.steps < columns_;
    const Blocks panels(columns_, by_panel ? nr : columns_, nr);
    const Blocks rows(work.steps, std::min(PackedFilter<T>::most_rows,
                                           by_panel ? work.steps : ceil_div(work.steps, team)));
    parallel_for(work.context, {rows.count * images * panels.count, team},
                 [&](Index task, const Worker&) {
                   const Range steps = rows.take(task);
                   multiply(work, steps, task % images, panels[task / images]);
                 });
  }

 private:
  static Rows<T> rows_of(const Frames& frames, Cursor cursor, Index step, Index image) {
    const Index stride = frames.strides[frames.axis];
    return {reinterpret_cast<T*>(cursor.data) + step * stride + image * frames.strides[0], stride};
  }

  void multiply(const Work& work, Range steps, Index image, Range columns) const {
    const Index width = packed_->panel_width;
    Product<T> p;
    p.rows = steps.size;
    p.columns = columns.size;
    p.a.data =
        rows_of(f_.input.frames, work.inputs[0], steps.first * f_.input.stride.hop, image).data;
    p.a.rows = packed_->rows.data();
    p.c = rows_of(f_.output, work.outputs[0], steps.first, image);
    p.c.data += columns.first;
    Rows<T> residual;
    if (f_.residual) {
      residual = rows_of(*f_.residual, work.inputs[1], steps.first, image);
      residual.data += columns.first;
    }
    const auto per_column = [&](const Tensor& values) {
      return values.data != nullptr ? static_cast<const T*>(values.data) + columns.first : nullptr;
    };
    for (Index block = 0; block < terms_.count; ++block) {
      const Range terms = terms_[block];
      p.depth = terms.size;
      p.a.depths = packed_->terms.data() + terms.first;
      p.b = {static_cast<const T*>(packed_->weights.get()) + columns.first * terms_.total +
                 terms.first * width,
             width, width * terms_.total};
      p.accumulate = block > 0;
      if (block + 1 == terms_.count) {
        p.post_ops = {per_column(f_.scale), per_column(f_.bias), {0, 1}, f_.activation};
        if (!f_.adds_last) p.residual = {residual.data, residual.stride};
      }
      packed_->multiply(p);
    }
    if (!f_.adds_last) return;
    const typename Mapping<T>::Operand sums = {p.c.data, p.c.stride, 1};
    map_({Map::add, {}, {sums, {residual.data, residual.stride, 1}, sums}, p.c, p.rows, p.columns});
  }

  Filtering f_;
  void (*map_)(const Mapping<T>&);
  std::shared_ptr<const PackedFilter<T>> packed_;
  Index columns_;
  Blocks terms_;
};

}  // namespace

ProcessorPtr by_product(const Filtering& f, const Request& request) {
  constexpr Index least_outputs = 8;  // With fewer, the lanes had better run along time.
  constexpr Index most_terms = 1 << 18;
  const Frames& input = f.input.frames;
  const double reach = real(f.input.stride.frames_for(PackedFilter<float>::most_rows)) *
                       real(input.strides[input.axis]);
  const Index terms = f.taps * input.shape[1];
  if (f.groups > 1 || f.output.shape[1] < least_outputs || terms == 0 || terms > most_terms ||
      reach > std::numeric_limits<Offset>::max() ||
      (f.residual && f.residual->shape != f.output.shape))
    return nullptr;
  if (f.output.type == DType::float32)
    return std::make_unique<FrameProduct<float>>(f, *request.resources.kernels);
  return std::make_unique<FrameProduct<double>>(f, *request.resources.kernels);
}

}  // namespace faltung::streams
